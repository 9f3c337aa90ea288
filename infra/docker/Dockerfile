# From the repository's root: docker build -f infra/docker/Dockerfile -t belay .
# RocksDB is compiled from source, which is most of the time that the first build takes.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY infra/setup infra/setup
RUN infra/setup build
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked && cp target/release/belay /belay

FROM debian:bookworm-slim
# Python is for agents of your own, curl for the health check, and tini reaps what agents leave.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates curl git libcurl4 libssl3 python3 tini tzdata zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /data --create-home belay
COPY --from=build /belay /usr/local/bin/belay
# The sample project. Mount your own in its place, or build an image with it from this one.
RUN belay init /project
USER 10001
WORKDIR /project
EXPOSE 7700
HEALTHCHECK --interval=10s --start-period=5m CMD ["curl", "-fsS", "http://127.0.0.1:7700/readyz"]
ENV BELAY_DATA=/data
ENTRYPOINT ["tini", "--", "belay"]
# It refuses to start without BELAY_TOKEN or BELAY_TOKENS_FILE.
CMD ["serve", "--listen", "0.0.0.0:7700"]
