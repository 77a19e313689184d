# Stand-ins for the public images, for an engine that cannot pull. See local-images.
FROM grebe-test-debian AS base
# With no sources, apt-get asks nobody and accepts the packages that are installed.
RUN rm -rf /etc/apt/sources.list /etc/apt/sources.list.d

FROM base AS servers
COPY etcd etcdctl minio /usr/local/bin/

FROM base AS rust
COPY bin /usr/local/bin
COPY lib /usr/local/lib
COPY crates /crates
RUN mkdir /.cargo \
    && echo 'source.crates-io.replace-with = "local"' > /.cargo/config.toml \
    && echo 'source.local.directory = "/crates"' >> /.cargo/config.toml
