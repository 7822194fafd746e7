# Two proxies on one Redis. Build the image from the Dockerfile, set its name below, replace the
# Secret's values, and run `kubectl apply -f examples/kubernetes`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: legation
data:
  legation.toml: |
    [server]
    listen = "0.0.0.0:8420"
    admin_listen = "0.0.0.0:8421"
    public_base_url = "https://agents.example.com"
    threads = 2
    # Above the time for which the ingress keeps an idle connection.
    header_timeout_secs = 75
    # The ingress's addresses, or all clients share one limit.
    trusted_proxies = ["10.0.0.0/8"]

    [state]
    redis_url = "redis://:${REDIS_PASSWORD}@legation-redis:6379"
    # No more than Redis's maxmemory.
    max_bytes = 1073741824

    [log]
    format = "json"

    [webhooks]
    callback_base_url = "http://legation:8420"

    [agents.notes]
    base_url = "http://notes:9000"
    published = true
    exposed_skills = ["*"]

    [callers.ci]
    tokens = [{ file = "/run/legation/ci-tokens" }]
    agents = ["notes"]
---
apiVersion: v1
kind: Secret
metadata:
  name: legation
stringData:
  # From `openssl rand -hex 32`. While it is empty, the proxy does not start.
  redis-password: ""
  # From `legation token`, one to a line. An edit holds once the kubelet has updated the file.
  ci-tokens: ""
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: legation
spec:
  replicas: 2
  selector:
    matchLabels: { app: legation }
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  template:
    metadata:
      labels: { app: legation }
    spec:
      automountServiceAccountToken: false
      # The pause before SIGTERM, and then drain_secs.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: legation
          image: legation:0.1.0
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: legation, key: redis-password }
          ports:
            - { name: public, containerPort: 8420 }
            - { name: admin, containerPort: 8421 }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
          lifecycle:
            # Calls keep arriving until the Service has forgotten this pod.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          # Whole volumes: a subPath mount never sees an edit.
          volumeMounts:
            - { name: config, mountPath: /etc/legation, readOnly: true }
            - { name: secrets, mountPath: /run/legation, readOnly: true }
      volumes:
        - name: config
          configMap: { name: legation }
        - name: secrets
          secret:
            secretName: legation
            items: [{ key: ci-tokens, path: ci-tokens }]
---
apiVersion: v1
kind: Service
metadata:
  name: legation
spec:
  selector: { app: legation }
  ports:
    - { name: http, port: 8420, targetPort: public }
