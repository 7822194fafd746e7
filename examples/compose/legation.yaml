server:
  listen: 0.0.0.0:8420
  admin_listen: 0.0.0.0:8421
  # Where callers reach the published port.
  public_base_url: http://localhost:8420

# On the volume: the config's own folder is read-only.
state:
  path: /var/lib/legation/legation.db

# Where the agents post notifications: to them, localhost is their own container.
webhooks:
  callback_base_url: http://legation:8420

# A local agent's address is trusted as written, so service names need no allowlist.
agents:
  research:
    base_url: http://research:9000
    published: true
    exposed_skills: ["*"]
  writer:
    base_url: http://writer:9000
    published: true
    exposed_skills: ["*"]

callers:
  app:
    tokens: ["${APP_TOKEN}"]
    agents: ["*"]
