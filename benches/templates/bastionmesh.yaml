listen: 127.0.0.1:@{port}
peers:
  @{agent}: { url: "http://127.0.0.1:@{upstream_port}/rpc" }
callers:
  caller0: { key_env: KEY, peers: [@{agent}] }
# Checked on every call, and never reached.
limits:
  max_requests_per_minute: 60000000
  max_inflight_per_caller: 1000
