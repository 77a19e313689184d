#!/bin/sh
# Makes the package grebev1 from proto/, with the plugins that go.mod pins.
set -eu
cd "$(dirname "$0")"
"${PROTOC:-protoc}" -I ../../proto \
    --plugin=protoc-gen-go="$(go tool -n protoc-gen-go)" --go_out=module=grebe:. \
    --plugin=protoc-gen-go-grpc="$(go tool -n protoc-gen-go-grpc)" --go-grpc_out=module=grebe:. \
    ../../proto/grebe/v1/*.proto
