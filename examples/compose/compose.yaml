# Only legation publishes a port, so every call to an agent passes its checks.
services:
  legation:
    build: ../..
    ports: ["127.0.0.1:8420:8420"]
    environment:
      LEGATION_CONFIG: /etc/legation/legation.yaml
      APP_TOKEN: ${APP_TOKEN:?make one with legation token}
    volumes:
      # The folder, not the file: an editor replaces the file, and a file mount would keep the old one.
      - .:/etc/legation:ro
      - state:/var/lib/legation
    # Longer than `drain_secs`.
    stop_grace_period: 35s

  research:
    image: ${RESEARCH_IMAGE:?an A2A agent that listens on port 9000}
  writer:
    image: ${WRITER_IMAGE:?an A2A agent that listens on port 9000}

volumes:
  state:
