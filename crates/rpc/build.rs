fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/internal");
    let descriptors = protox::compile(["worker.proto"], ["../../proto/internal"])?;
    let generator = tonic_prost_build::configure().bytes(".");
    Ok(generator.compile_fds(descriptors)?)
}
