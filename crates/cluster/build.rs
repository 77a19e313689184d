fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=etcd.proto");
    let messages = protox::compile(["etcd.proto"], ["."])?;
    Ok(tonic_prost_build::compile_fds(messages)?)
}
