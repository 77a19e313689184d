//! The messages and services of the public gRPC API, generated from `proto/grebe`.

pub mod v1 {
    tonic::include_proto!("grebe.v1");
}

/// Every public service, with its comments, for reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = tonic::include_file_descriptor_set!("descriptors");
