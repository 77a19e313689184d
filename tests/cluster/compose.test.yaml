# Laid over deploy/compose.yaml by both drivers: fault points and spare nodes.
x-node: &node
  restart: "no"
  environment:
    GREBE_FAULT_DIR: /faults
    GREBE_QUERY_SECONDS: ${QUERY_SECONDS:?}
  volumes: ["${FAULTS:?}:/faults"]

x-spare: &spare
  <<: *node
  extends: { file: compose.yaml, service: worker1 }

services:
  etcd:
    restart: "no"
  s3:
    environment:
      MINIO_PROMETHEUS_AUTH_TYPE: public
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
