#!/usr/bin/env bash
# Grebe's tasks. Each fetches what it can, and names the Debian package for what it cannot.
set -euo pipefail
cd "$(dirname "$0")"

cache=${XDG_CACHE_HOME:-$HOME/.cache}/grebe
hudi_bundle=org.apache.hudi:hudi-spark3.5-bundle_2.12:1.2.0
jdbc_driver=org.apache.arrow:flight-sql-jdbc-driver:18.3.0
# Debian with only gcc and the oldest Rust that Cargo.toml allows. `./x bare` adds make and Perl.
bare_image=rust:1.94-slim-bookworm
cargo_fuzz=0.13.2
wheel_tools=(wheel==0.48.0 auditwheel==6.8.2 patchelf==0.19.3.0)
lint_tools=(ruff==0.17.8 mypy==2.5.0 types-docker==7.2.0.20261102
    pyarrow-stubs==20.0.0.20260819 types-grpcio==1.85.0.20261028 types-protobuf==7.37.0.20261218)

usage() {
    cat <<EOF
usage: ./x TASK [ARGUMENT...]

  demo      build Grebe and play its demo
  test      run the Rust tests that need no other program; arguments go to cargo test
  wheel [BINARY [FOLDER]]
            build into dist/ a wheel of the grebe command, optimized, and the Python SDK
  bare [[DOCKER_OPTION...] IMAGE]
            run demo and test on the last commit, in a container with only the tools to build
  interop   test against Spark, the stock drivers, the SDKs, PostgreSQL, Kafka, etcd, MinIO, HDFS
            and a browser. Arguments go to pytest, and leave out the Rust tests
  interop rust
            only the Rust tests that need etcd, MinIO or HDFS; arguments filter them
  cluster   test a cluster of local processes under faults; arguments go to pytest
  cluster compose [--private] [--from-source]
            the same in containers, and with a cut network. Uses your Docker engine or, as root, its own
  chaos     test a cluster in network namespaces under partitions and a full disk; arguments go to pytest
  simulate [FIRST..END]
            run the simulation, optimized, on these seeds (0..10000)
  differential [FIRST..END]
            compare 100 random statements for each of these seeds (0..1000) with DuckDB, optimized
  sources [postgres] [kafka] [requests]
            time the sources beside clients that only read, optimized
  fuzz [TARGET] [SECONDS]
            search one parser in fuzz/fuzz_targets, or all, for input that breaks it (60 s each)
  lint      check formatting, lints and types in Rust and Python

Tests of real Hudi and Hive tables are skipped unless GREBE_SAMPLE_TABLES names their folder.
Python environments, jars and test servers are kept in $cache.
EOF
}

# need WHAT HOW CHECK...: stops with advice unless the check passes.
need() {
    "${@:3}" >/dev/null 2>&1 && return
    echo "./x needs $1: $2" >&2
    exit 1
}

need_rust() {
    need "Rust" "see https://rustup.rs" cargo --version
    need "a C compiler" "sudo apt-get install gcc libc6-dev" cc --version
    need "make, for Kafka's client" "sudo apt-get install make" make --version
    need "Perl, for Kafka's client" "sudo apt-get install perl" perl -MFindBin -MIPC::Cmd -e 1
}

# use_program PROGRAM PACKAGE: puts the program on the PATH, from conda-forge if it is not there.
use_program() {
    local folder=$cache/conda-$2
    PATH=$PATH:$folder/bin
    command -v "$1" >/dev/null && return
    need "$1" "put it on the PATH, or install micromamba, which fetches conda-forge's $2" \
        micromamba --version
    micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$2"
}

use_test_servers() {
    need "openssl to make certificates" "sudo apt-get install openssl" openssl version
    use_program minio minio-server
    use_program etcd etcd
    use_program etcdctl etcd
}

has_jdk_17() {
    "${JAVA_HOME:+$JAVA_HOME/bin/}javac" -version 2>&1 | grep '^javac 17'
}

need_java() {
    need "JDK 17, for Spark 3.5 and Hadoop" \
        "sudo apt-get install openjdk-17-jdk-headless, or point JAVA_HOME at one" has_jdk_17
    need "Maven to fetch jars" "sudo apt-get install maven" mvn --version
}

# Downloads are moved into place whole, so that an interrupted one is never taken for done.
maven() {
    mvn --batch-mode --quiet -Dmdep.overWriteReleases=true "$@" >&2
}

# use_jar VARIABLE GROUP:ARTIFACT:VERSION: exports the jar's path.
use_jar() {
    local name=${2#*:}
    name=${name/:/-}.jar
    if [[ ! -f $cache/$name ]]; then
        maven dependency:copy -Dartifact="$2" -DoutputDirectory="$cache/download"
        mv "$cache/download/$name" "$cache/$name"
    fi
    export "$1=$cache/$name"
}

# use_jars VARIABLE NAME POM: exports the folder of all that the POM depends on.
use_jars() {
    need_java
    export "$1=$cache/$2"
    [[ -d $cache/$2 ]] && return
    maven --file "$3" dependency:copy-dependencies -DoutputDirectory="$cache/download/$2"
    mv "$cache/download/$2" "$cache/$2"
}

use_hadoop() {
    use_jars HADOOP_JARS hadoop-3.5.0 tests/hdfs/pom.xml
}

use_sources() {
    compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null ||
        need "PostgreSQL" "sudo apt-get install postgresql" initdb --version
    use_jars KAFKA_JARS kafka-4.4.0 tests/kafka/pom.xml
}

# use_python NAME PIP_ARGUMENT...: puts an environment with these packages first on the PATH.
use_python() {
    local venv=$cache/venv-$1
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        need "Python with venv" "sudo apt-get install python3-venv" python3 -c 'import ensurepip'
        python3 -m venv --clear "$venv"
    fi
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "${@:2}"
    PATH=$venv/bin:$PATH
}

build_grebe() {
    # Naming a test turns on the crate features that tests use, so DataFusion is built only once.
    cargo build --locked --workspace --bin grebe --test engine "$@"
    GREBE=$(realpath "${CARGO_TARGET_DIR:-target}/debug/grebe")
    export GREBE
}

build_optimized() {
    cargo build --locked --release --package grebe
    GREBE=$(realpath "${CARGO_TARGET_DIR:-target}/release/grebe")
    export GREBE
}

task_demo() {
    need_rust
    build_grebe
    "$GREBE" demo "$@"
}

task_test() {
    need_rust
    cargo test --locked --workspace "$@"
}

task_wheel() {
    need "Linux" "elsewhere, use cargo install and pip install ./sdk/python" test "$(uname)" = Linux
    need "strip" "sudo apt-get install binutils" strip --version
    use_python wheel "${wheel_tools[@]}"
    if (($# == 0)); then
        need_rust
        build_optimized
    fi
    # An earlier version's wheel would make `pip install dist/*.whl` ambiguous.
    (($# == 2)) || rm -f dist/grebe-*.whl
    sdk/python/build-wheel "${1:-$GREBE}" "${2:-dist}"
}

task_bare() {
    need "a running Docker engine" "see https://docs.docker.com/engine/install" docker info
    need "git" "sudo apt-get install git" git --version
    (($#)) || set -- "$bare_image"
    local tools='apt-get update; apt-get install --yes --no-install-recommends make perl'
    git archive HEAD | docker run --rm --interactive --init --workdir /grebe "$@" \
        sh -ec "tar -x; command -v make || { $tools; }; ./x demo; ./x test"
}

# The tests that `./x test` lists as ignored.
test_rust_with_servers() {
    need_rust
    use_test_servers
    use_hadoop
    cargo test --locked --workspace --tests -- --ignored "$@"
}

task_interop() {
    if [[ ${1:-} == rust ]]; then
        test_rust_with_servers "${@:2}"
        return
    fi
    need_rust
    need "Go for the example client" "see https://go.dev/dl" go version
    need "protoc for the example client" "sudo apt-get install protobuf-compiler" protoc --version
    need "Chromium for the console" "sudo apt-get install chromium" chromium --version
    need "git to install the SDK from a URL" "sudo apt-get install git" git --version
    use_test_servers
    use_program grpcurl grpcurl
    use_sources
    use_hadoop
    use_jar HUDI_JAR "$hudi_bundle"
    use_jar JDBC_JAR "$jdbc_driver"
    use_python interop --requirement tests/interop/requirements.txt ./sdk/python
    build_grebe --examples
    (($#)) || test_rust_with_servers
    pytest tests/interop "$@"
}

task_cluster() {
    need_rust
    need "curl" "sudo apt-get install curl" curl --version
    use_test_servers
    use_program docker-compose docker-compose
    build_grebe
    use_python interop --requirement tests/cluster/requirements.txt
    if [[ ${1:-} == compose ]]; then
        tests/cluster/containers/scenarios "${@:2}"
    else
        pytest tests/cluster "$@"
    fi
}

task_chaos() {
    need_rust
    need "iproute2" "sudo apt-get install iproute2" ip -Version
    local own_namespaces=(unshare --map-root-user --net --mount)
    need "user namespaces" "allow them, or run it as root" "${own_namespaces[@]}" true
    need_java
    use_test_servers
    use_jar HUDI_JAR "$hudi_bundle"
    use_python interop --requirement tests/interop/requirements.txt
    build_grebe
    "${own_namespaces[@]}" pytest tests/chaos "$@"
}

task_simulate() {
    need_rust
    GREBE_TEST_SEEDS=${1:-0..10000} cargo test --locked --release --workspace \
        --test engine simulation::the_promises -- --nocapture
}

task_differential() {
    need_rust
    use_test_servers
    use_python interop --requirement tests/interop/requirements.txt
    build_optimized
    RANDOM_SQL_SEEDS=${1:-0..1000} pytest --capture=no tests/interop/test_random_sql.py
}

task_sources() {
    need_rust
    use_test_servers
    use_sources
    use_python interop --requirement tests/interop/requirements.txt
    build_optimized
    python tests/interop/time_sources.py "$@"
}

task_fuzz() {
    local targets=() seconds=60 argument target
    for argument; do
        if [[ $argument =~ ^[0-9]+$ ]]; then seconds=$argument; else targets+=("$argument"); fi
    done
    need_rust
    need "a C++ compiler for libFuzzer" "sudo apt-get install build-essential" c++ --version
    PATH=$PATH:$cache/cargo-fuzz/bin
    command -v cargo-fuzz >/dev/null ||
        cargo install --debug --locked --root "$cache/cargo-fuzz" "cargo-fuzz@$cargo_fuzz"
    # The libraries under test must be those that Grebe is built with.
    cp Cargo.lock fuzz/
    ((${#targets[@]})) || read -r -d '' -a targets < <(cargo fuzz list) || true
    for target in "${targets[@]}"; do
        local options=(--dev --sanitizer none) allocation_mb=512
        case $target in
            statement | token | arrow_stream) options+=(--features sql) ;;
            # orc-rust reserves up to 2 GiB for a batch of text, and touches only what it finds.
            hive_table) allocation_mb=2048 ;;
        esac
        cargo fuzz run "${options[@]}" "$target" -- -max_total_time="$seconds" -timeout=10 \
            -malloc_limit_mb="$allocation_mb" -rss_limit_mb=1024 -max_len=16384 -print_final_stats=1
    done
}

task_lint() {
    need_rust
    need "rustfmt" "rustup component add rustfmt" cargo fmt --version
    need "clippy" "rustup component add clippy" cargo clippy --version
    use_python lint "${lint_tools[@]}"
    cargo fmt --all --check
    rustfmt --check --edition 2024 fuzz/src/*.rs fuzz/fuzz_targets/*.rs
    ruff check
    ruff format --check
    git ls-files -z '*.py' ':!tests/' ':!sdk/' | xargs -0 --no-run-if-empty mypy --strict
    (cd sdk/python && mypy --strict --cache-dir "$cache/mypy" src)
    mypy --strict --cache-dir "$cache/mypy" tests/cluster/*driver.py
    mypy --strict --cache-dir "$cache/mypy" --ignore-missing-imports tests/bench
    cargo clippy --locked --workspace --all-targets -- -D warnings
}

case ${1:-} in
    demo | test | wheel | bare | interop | cluster | chaos | simulate | differential | sources | fuzz | lint)
        "task_$1" "${@:2}"
        ;;
    help | -h | --help) usage ;;
    *) usage >&2 && exit 2 ;;
esac
