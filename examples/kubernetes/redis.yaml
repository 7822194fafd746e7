apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: legation-redis
spec:
  serviceName: legation-redis
  selector:
    matchLabels: { app: legation-redis }
  template:
    metadata:
      labels: { app: legation-redis }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: redis
          image: redis:7
          # docs/reference/redis.md gives the reason for each setting.
          args:
            [--requirepass, $(REDIS_PASSWORD), --appendonly, "yes", --appendfsync, always,
             --maxmemory, 1gb, --maxmemory-policy, noeviction]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: legation, key: redis-password }
          readinessProbe:
            tcpSocket: { port: 6379 }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 5Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: legation-redis
spec:
  selector: { app: legation-redis }
  ports:
    - port: 6379
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: legation-redis
spec:
  podSelector:
    matchLabels: { app: legation-redis }
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: legation }
