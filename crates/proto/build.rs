use std::path::PathBuf;

const FILES: [&str; 6] = [
    "cluster",
    "maintenance",
    "sql",
    "subscribe",
    "tables",
    "write",
];

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=../../proto/grebe");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").unwrap_or_default());
    let files = FILES.map(|name| format!("../../proto/grebe/v1/{name}.proto"));
    tonic_prost_build::configure()
        .bytes(".")
        .file_descriptor_set_path(out.join("descriptors.bin"))
        .compile_protos(&files, &["../../proto".to_owned()])
}
