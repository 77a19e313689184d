# A cluster on one machine: docker compose --file deploy/compose.yaml up --build --wait
# Nothing checks a client's credentials, so ports are published on loopback only.
name: grebe

x-environment: &environment
  GREBE_LISTEN: 0.0.0.0:50051
  GREBE_INSECURE: "true"
  GREBE_ETCD: http://etcd:2379
  GREBE_LEASE_SECONDS: ${GREBE_LEASE_SECONDS:-5}
  GREBE_MEMORY: ${GREBE_MEMORY:-1GiB}
  GREBE_S3_ENDPOINT: http://s3:9000
  GREBE_S3_ACCESS_KEY_ID: &s3-user ${S3_USER:-grebe}
  GREBE_S3_SECRET_ACCESS_KEY: &s3-password ${S3_PASSWORD:-grebe-secret}
  GREBE_ALLOW_HTTP: "true"
  GREBE_SECRET_BANK: &postgres-password ${POSTGRES_PASSWORD:-bank-secret}

x-health: &health
  interval: 2s
  timeout: 5s
  retries: 5
  start_period: 60s

x-node: &node
  image: ${GREBE_IMAGE:-grebe}
  pull_policy: ${GREBE_PULL_POLICY:-never}
  init: true
  restart: unless-stopped
  # Time to drain.
  stop_grace_period: 60s
  environment: *environment
  healthcheck:
    <<: *health
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:50051/readyz"]
  depends_on:
    etcd: { condition: service_healthy }
    s3: { condition: service_healthy }

services:
  etcd:
    image: ${ETCD_IMAGE:-quay.io/coreos/etcd:v3.5.21}
    restart: unless-stopped
    command:
      - etcd
      - --data-dir=/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --listen-peer-urls=http://127.0.0.1:2380
    volumes: ["etcd:/data"]
    healthcheck:
      <<: *health
      test: [CMD, etcdctl, "--endpoints=http://127.0.0.1:2379", endpoint, health]

  s3:
    image: ${S3_IMAGE:-quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z}
    restart: unless-stopped
    # MinIO takes a folder for a bucket.
    entrypoint: [sh, -c]
    command: ["mkdir -p /data/lake && exec minio server /data --address 0.0.0.0:9000"]
    environment:
      MINIO_ROOT_USER: *s3-user
      MINIO_ROOT_PASSWORD: *s3-password
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["s3:/data"]
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9000/minio/health/cluster"]

  coordinator1:
    <<: *node
    # For all nodes: several builds of one tag would collide.
    pull_policy: ${GREBE_PULL_POLICY:-build}
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        BUILD_IMAGE: ${BUILD_IMAGE:-rust:1.95-bookworm}
        RUNTIME_IMAGE: ${RUNTIME_IMAGE:-debian:bookworm-slim}
    command: [coordinator, "--warehouse=s3://lake/warehouse", "--advertise=coordinator1:50051"]
    ports: ["127.0.0.1:50051:50051"]

  coordinator2:
    <<: *node
    command: [coordinator, "--warehouse=s3://lake/warehouse", "--advertise=coordinator2:50051"]
    ports: ["127.0.0.1:50052:50051"]

  worker1:
    <<: *node
    command: [worker, "--advertise=worker1:50051"]

  worker2:
    <<: *node
    command: [worker, "--advertise=worker2:50051"]

  worker3:
    <<: *node
    command: [worker, "--advertise=worker3:50051"]

  # With --profile postgres, pgbench keeps changing a database that the cluster mirrors.
  postgres:
    profiles: [postgres]
    image: ${POSTGRES_IMAGE:-postgres:17}
    restart: unless-stopped
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=2GB]
    environment:
      POSTGRES_PASSWORD: *postgres-password
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host=127.0.0.1]

  pgbench:
    profiles: [postgres]
    image: ${POSTGRES_IMAGE:-postgres:17}
    init: true
    restart: unless-stopped
    environment:
      PGHOST: postgres
      PGUSER: postgres
      PGPASSWORD: *postgres-password
    entrypoint: [sh, -ec]
    command:
      - |
        psql -c "SELECT 'pgbench_accounts_pkey'::regclass" || pgbench --initialize --scale=5
        exec pgbench --no-vacuum --rate=100 --time=86400
    healthcheck:
      <<: *health
      test: [CMD, psql, -c, "SELECT 'pgbench_accounts_pkey'::regclass"]
    depends_on:
      postgres: { condition: service_healthy }

  create-source:
    profiles: [postgres]
    image: ${GREBE_IMAGE:-grebe}
    pull_policy: ${GREBE_PULL_POLICY:-never}
    restart: on-failure:10
    command:
      - sql
      - --server=grpc://coordinator1:50051,grpc://coordinator2:50051
      - --command=CREATE SOURCE IF NOT EXISTS bank
        FROM POSTGRES 'postgres://postgres@postgres/postgres?sslmode=disable'
        WITH (secret = 'bank', tables = 'pgbench_accounts,pgbench_branches,pgbench_tellers')
    depends_on:
      coordinator1: { condition: service_healthy }
      pgbench: { condition: service_healthy }

volumes:
  etcd:
  postgres:
  s3:
