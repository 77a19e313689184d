fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=../../proto/internal");
    tonic_prost_build::configure().bytes(".").compile_protos(
        &["../../proto/internal/worker.proto"],
        &["../../proto/internal"],
    )
}
