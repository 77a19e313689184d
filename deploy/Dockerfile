# Build from the repository's root: docker build --file deploy/Dockerfile --tag grebe .
#
# A Linux binary that is already built can be used instead. Its folder is then the context:
#     docker build --file deploy/Dockerfile --tag grebe --build-arg BINARY=prebuilt target/release
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim
ARG BINARY=build

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY proto proto
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target,sharing=locked \
    cargo build --release --locked --bin grebe \
    && cp target/release/grebe /grebe

FROM scratch AS prebuilt
COPY grebe /grebe

FROM ${BINARY} AS binary

FROM ${RUNTIME_IMAGE}
# The certificates are for object storage, and curl for health checks.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/grebe grebe
COPY --from=binary /grebe /usr/local/bin/grebe
USER 10001
WORKDIR /var/lib/grebe
EXPOSE 50051
ENTRYPOINT ["grebe"]
CMD ["--help"]
