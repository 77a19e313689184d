# Build from the repository's root: docker build --file deploy/Dockerfile --tag grebe .
ARG BUILD_IMAGE=rust:1.94-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends protobuf-compiler libprotobuf-dev
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY proto proto
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target,sharing=locked \
    cargo build --release --locked --bin grebe \
    && cp target/release/grebe /grebe

FROM ${RUNTIME_IMAGE}
# The certificates are for object storage, and curl for health checks.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/grebe grebe
COPY --from=build /grebe /usr/local/bin/grebe
USER 10001
WORKDIR /var/lib/grebe
EXPOSE 50051
ENTRYPOINT ["grebe"]
CMD ["--help"]
