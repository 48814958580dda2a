# From the root of the repository: docker build -f deploy/Dockerfile -t broodline .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked

# Add the programs that your agents' commands need.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 broodline \
    && install -d -o broodline -g broodline /workspace /var/lib/broodline
COPY --from=build /source/target/dist/broodline /usr/local/bin/
USER broodline
WORKDIR /workspace
VOLUME /var/lib/broodline
EXPOSE 7433
HEALTHCHECK --interval=10s CMD ["curl", "-fsS", "http://127.0.0.1:7433/health"]
ENTRYPOINT ["broodline", "--state", "/var/lib/broodline"]
CMD ["serve", "--listen", "0.0.0.0:7433"]
