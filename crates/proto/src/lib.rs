//! The messages and services of the public gRPC API.
