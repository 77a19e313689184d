# Laid over deploy/compose.yaml by both drivers: fault points, spare nodes, and free ports.
x-node: &node
  restart: "no"
  environment:
    GREBE_FAULT_DIR: /faults
    GREBE_QUERY_SECONDS: ${QUERY_SECONDS:?}
  volumes: ["${FAULTS:?}:/faults"]
  ports: !override ["127.0.0.1::50051"]

x-spare: &spare
  <<: *node
  extends: { file: compose.yaml, service: worker1 }

services:
  etcd:
    restart: "no"
    ports: ["127.0.0.1::2379"]
  s3:
    environment:
      MINIO_PROMETHEUS_AUTH_TYPE: public
    ports: !override ["127.0.0.1::9000"]
  coordinator1: *node
  coordinator2: *node
  worker1: *node
  worker2: *node
  worker3: *node
  worker4:
    <<: *spare
    command: [worker, "--advertise=worker4:50051"]
  serve1: &serve
    <<: *spare
    command: [serve, "--warehouse=s3://lake/warehouse"]
  serve2: *serve
