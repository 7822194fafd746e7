FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
# The certificates are for HTTPS peers, and curl is for the health check.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin legation \
    && install -d -o legation -g legation /var/lib/legation
COPY --from=build /src/target/release/legation /usr/local/bin/legation

USER 10001
WORKDIR /var/lib/legation
VOLUME /var/lib/legation
# Mount the config's folder here. In it, set `listen = "0.0.0.0:8420"`, `public_base_url`, and
# `state.path = "/var/lib/legation/legation.db"`.
ENV LEGATION_CONFIG=/etc/legation/legation.toml
EXPOSE 8420
HEALTHCHECK --interval=15s --timeout=3s --start-period=10s \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:8420/readyz"]
ENTRYPOINT ["legation"]
CMD ["run"]
