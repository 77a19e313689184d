use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use protox::prost::Message;

const FILES: [&str; 6] = [
    "cluster",
    "maintenance",
    "sql",
    "subscribe",
    "tables",
    "write",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../proto/grebe");
    let files = FILES.map(|name| format!("grebe/v1/{name}.proto"));
    let descriptors = protox::compile(files, ["../../proto"])?;
    let for_reflection = PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin");
    fs::write(for_reflection, descriptors.encode_to_vec())?;
    let generator = tonic_prost_build::configure().bytes(".");
    Ok(generator.compile_fds(descriptors)?)
}
