//! `cargo xtask VERB`: the chores of the workspace.
#![forbid(unsafe_code)]

mod api;
mod chart;
mod compare;
mod cuda;
mod fuzz;
mod net;
mod package;
mod sample;

use anyhow::{Result, bail};
use xshell::{Shell, cmd};

const USAGE: &str = "usage: cargo xtask VERB
  api          list the public items and the options in crates/flowmill/public-api.txt
  api-check    check that listing, and that every item is documented
  package-test package every crate, install the command from a git URL, and run the README's example outside
  chart        draw docs/speed.svg from docs/performance.md
  cross-check  check the command for Arm Linux, macOS and Windows, and the library with few features
  loom         model-check the ring
  avx512-test  test the sieve's AVX-512 path on any processor, under nightly Miri
  neon-test    test the sieve's NEON path on any processor, under qemu-aarch64
  ptx          compile kernels/*.cu with nvcc, or with the program that $NVCC names
  ptx-check    check that the PTX is what that gives, and that it assembles for sm_90 without spills
  cuda-test    lint the CUDA code and compare its results with the CPU's, through a stand-in driver
  gpu-bundle   build one program that checks and measures a real GPU
  net-test     test live capture, inline verdicts and Kafka in network namespaces, as root; more words go to the tests
  fuzz         run each target of fuzz/ for 300 s; more words are the seconds, targets, and folders of more seeds
  compare      compare events with Suricata's, field by field; more words are a folder of captures and a file of rules
  soak         abuse the engine under a memory cap; more words choose scenarios
  sample       write examples/captures/sample.pcap
  record       record tests/captures with Debian's clients and servers; see xtask/record.sh
  examples     run the command that each example's first lines give";

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    match std::env::args().nth(1).as_deref() {
        Some("api") => api::write(&shell),
        Some("api-check") => api::check(&shell),
        Some("chart") => chart::draw(&shell),
        Some("package-test") => package::test(&shell),
        Some("cross-check") => cross_check(&shell),
        Some("loom") => loom(&shell),
        Some("avx512-test") => avx512(&shell),
        Some("neon-test") => neon(&shell),
        Some("ptx") => cuda::ptx(&shell),
        Some("ptx-check") => cuda::check_ptx(&shell),
        Some("gpu-bundle") => cuda::bundle(&shell),
        Some("cuda-test") => cuda::test(&shell),
        Some("fuzz") => fuzz::run(&shell, &std::env::args().skip(2).collect::<Vec<String>>()),
        Some("compare") => compare::run(&shell, &std::env::args().skip(2).collect::<Vec<String>>()),
        Some("soak") => {
            Ok(cmd!(shell, "cargo test --workspace --test soak --").args(std::env::args().skip(2)).run()?)
        }
        Some("net-test") => net::test(&shell),
        Some("sample") => Ok(shell.write_file("examples/captures/sample.pcap", sample::capture()?.pcap())?),
        Some("record") => Ok(cmd!(shell, "bash xtask/record.sh").args(std::env::args().skip(2)).run()?),
        Some("examples") => examples(&shell),
        _ => bail!("{USAGE}"),
    }
}

fn loom(shell: &Shell) -> Result<()> {
    let test = cmd!(shell, "cargo test --release -p flowmill-ring --test loom --target-dir target/loom");
    Ok(test.env("RUSTFLAGS", "--cfg loom").run()?)
}

fn cross_check(shell: &Shell) -> Result<()> {
    shell.set_var("CARGO_TARGET_DIR", "target/cross");
    for target in ["aarch64-unknown-linux-musl", "aarch64-apple-darwin", "x86_64-pc-windows-msvc"] {
        cmd!(shell, "cargo clippy --quiet -p flowmill-cli --target {target} -- -D warnings").run()?;
    }
    for features in ["", "http", "quic,serde", "dns,ftp,rules,tls-keys"] {
        cmd!(
            shell,
            "cargo clippy --quiet -p flowmill --no-default-features --features {features} -- -D warnings"
        )
        .run()?;
    }
    Ok(())
}

/// Miri interprets the vector instructions, so it shows that the results are right, and nothing of speed.
fn avx512(shell: &Shell) -> Result<()> {
    let test =
        cmd!(shell, "rustup run nightly cargo miri test -p flowmill-match --lib --target-dir target/miri");
    let test = test.args(["--", "every_path", "which_paths"]).env(
        "MIRIFLAGS",
        "-Zmiri-disable-isolation -Zmiri-disable-stacked-borrows -Zmiri-disable-validation",
    );
    Ok(test.env("RUSTFLAGS", "-C target-feature=+avx2,+avx512f,+avx512bw,+bmi1,+popcnt").run()?)
}

/// The target is one that Rust links by itself, so no C toolchain for Arm is needed.
fn neon(shell: &Shell) -> Result<()> {
    let options = ["-p", "flowmill-match", "--lib", "--target", "aarch64-unknown-linux-musl"];
    shell.set_var("CARGO_TARGET_DIR", "target/neon");
    shell.set_var("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_LINKER", "rust-lld");
    shell.set_var("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_RUNNER", "qemu-aarch64");
    cmd!(shell, "cargo clippy {options...} -- -D warnings").run()?;
    Ok(cmd!(shell, "cargo test {options...} -- every_path which_paths").run()?)
}

/// With the features of `cargo test --workspace`. Those of `cargo run` differ, and would compile everything again.
fn build_programs(shell: &Shell) -> Result<()> {
    Ok(cmd!(shell, "cargo build --quiet --workspace --bins --examples").run()?)
}

fn examples(shell: &Shell) -> Result<()> {
    build_programs(shell)?;
    for path in shell.read_dir("examples")?.iter().filter(|path| path.extension() == Some("rs".as_ref())) {
        let source = shell.read_file(path)?;
        // `net-test` runs those.
        if source.contains("It needs Linux and root") {
            continue;
        }
        let Some(command) = source.split('`').find(|text| text.starts_with("cargo run")) else {
            bail!("{} does not say how to run it", path.display())
        };
        let direct =
            command.replace("cargo run --example ", "target/debug/examples/").replacen(" -- ", " ", 1);
        let printed = cmd!(shell, "sh -c {direct}").read()?;
        if printed.is_empty() {
            bail!("`{command}` printed nothing");
        }
        println!("$ {command}\n{printed}\n");
    }
    Ok(())
}
