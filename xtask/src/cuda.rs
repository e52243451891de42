//! Compiling the kernels, testing them without a GPU, and packing what tests them with one.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

const KERNELS: [&str; 6] =
    ["match", "pipeline", "modules", "examples/quota", "examples/ciphers", "examples/barrier"];
const BUNDLE: [&str; 4] = ["-p", "flowmill-gpu-bundle", "--features", "flowmill-gpu-bundle/cuda"];
const MOST_BUNDLE_BYTES: u64 = 30_000_000;

/// PTX for the oldest architecture runs on all later ones.
fn compile(shell: &Shell, kernel: &str) -> Result<String> {
    let _folder = shell.push_dir("kernels");
    let (nvcc, out) = (shell.var("NVCC").unwrap_or("nvcc".into()), shell.create_temp_dir()?);
    let out = out.path().join("out.ptx");
    cmd!(shell, "{nvcc} -ptx -arch=compute_50 -Werror all-warnings {kernel}.cu -o {out}").run()?;
    Ok(shell.read_file(out)?)
}

pub fn ptx(shell: &Shell) -> Result<()> {
    KERNELS.iter().try_for_each(|kernel| {
        Ok(shell.write_file(format!("kernels/{kernel}.ptx"), compile(shell, kernel)?)?)
    })
}

pub fn check_ptx(shell: &Shell) -> Result<()> {
    let (ptxas, out) = (
        PathBuf::from(shell.var("NVCC").unwrap_or("nvcc".into())).with_file_name("ptxas"),
        shell.create_temp_dir()?,
    );
    for kernel in KERNELS {
        let (ptx, out) = (format!("kernels/{kernel}.ptx"), out.path().join("out.cubin"));
        ensure!(
            shell.read_file(&ptx)? == compile(shell, kernel)?,
            "{ptx} is out of date; run `cargo xtask ptx` with CUDA 12.0"
        );
        cmd!(shell, "{ptxas} -arch=sm_90 --warn-on-spills --warning-as-error {ptx} -o {out}").run()?;
    }
    Ok(())
}

/// Builds the stand-in driver in a folder of `target/stand-in`, and returns that.
fn stand_in(shell: &Shell, name: &str, more: &[&str]) -> Result<PathBuf> {
    let libraries = shell.create_dir(format!("target/stand-in/{name}"))?.canonicalize()?;
    let flags = [
        "-std=c++17",
        "-O2",
        "-Wall",
        "-Werror",
        "-fno-strict-aliasing",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcuda.so.1",
    ];
    cmd!(shell, "c++ {flags...} {more...} xtask/stand_in_driver.cpp -o {libraries}/libcuda.so.1").run()?;
    shell.copy_file(libraries.join("libcuda.so.1"), libraries.join("libcuda.so"))?;
    shell.set_var("CUDA_LIBRARY_PATH", libraries.join(".."));
    Ok(libraries)
}

/// It needs Linux and GCC's C++ compiler, and no CUDA toolkit.
pub fn test(shell: &Shell) -> Result<()> {
    let sanitized =
        stand_in(shell, "sanitized", &["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"])?;
    let threaded = stand_in(shell, "threaded", &["-g", "-fsanitize=thread"])?;
    let racing = stand_in(shell, "racing", &["-g", "-fsanitize=thread", "-DPLANTED_RACE"])?;
    let (plain, runtime) =
        (stand_in(shell, "lib64", &[])?, cmd!(shell, "c++ -print-file-name=libasan.so").read()?);
    let features = &[
        &BUNDLE[..],
        &[
            "-p",
            "flowmill-tests",
            "-p",
            "flowmill-device",
            "-p",
            "flowmill-cuda",
            "--features",
            "flowmill-tests/cuda",
        ],
    ]
    .concat();
    cmd!(shell, "cargo clippy {features...} --all-targets -- -D warnings").run()?;
    cmd!(shell, "cargo doc {features...} -p flowmill --no-deps --lib")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?;
    let [plain, sanitized] = [plain, sanitized].map(|folder| format!("LD_LIBRARY_PATH={}", folder.display()));
    let two = format!("{plain} STAND_IN_DEVICES=2");
    let sanitized = format!(
        "{sanitized} STAND_IN_DEVICES=2 STAND_IN_SHUFFLE=1 LD_PRELOAD={runtime} ASAN_OPTIONS=detect_leaks=0"
    );
    let [early, late] =
        [2, 400].map(|launches| format!("{two} STAND_IN_SHUFFLE=2 STAND_IN_FAIL_AFTER={launches}"));
    let runner = |settings: &str| format!("target.'cfg(all())'.runner = 'env {settings}'");
    for runner in [&two, &sanitized, &early].map(|settings| runner(settings)) {
        cmd!(shell, "cargo test --config {runner} {features...} --test scenarios --lib -- matching:: rules:: l7_patterns:: host:: pipeline::tests watch::").run()?;
    }
    cmd!(shell, "env {plain} cargo test {features...} --doc Gpu").run()?;
    // With a test among the targets, the dependencies keep the features that they have just been built with.
    cmd!(shell, "cargo build {features...} --bins --test scenarios").run()?;
    let [no_files, no_memory, small] =
        ["REFUSE=1", "REFUSE=2", "MEMORY=2"].map(|setting| format!("{two} STAND_IN_{setting}"));
    let bundle = |settings: &str, mode: &str| {
        let settings = settings.split(' ');
        cmd!(shell, "env {settings...} target/debug/flowmill-gpu-bundle {mode}")
    };
    for settings in [&two, &sanitized, &no_files, &no_memory] {
        bundle(settings, "--check").run()?;
    }
    for settings in [&early, &late] {
        bundle(settings, "--check-failing").run()?;
    }
    for (settings, gap) in
        [(&two, ""), (&no_memory, "does not register"), (&small, "OutOfMemory"), (&early, "LaunchFailed")]
    {
        let tables = bundle(settings, "--brief").read()?;
        println!("{tables}");
        ensure!(tables.contains(gap), "with {settings}, the bundle does not mark what it could not measure");
    }
    let runtime = cmd!(shell, "c++ -print-file-name=libtsan.so").read()?;
    let [threaded, racing] = [threaded, racing].map(|folder| {
        let sanitizer =
            format!("LD_PRELOAD={runtime} TSAN_OPTIONS=ignore_noninstrumented_modules=1,halt_on_error=1");
        format!("LD_LIBRARY_PATH={} STAND_IN_DEVICES=2 STAND_IN_LANES=3 {sanitizer}", folder.display())
    });
    bundle(&threaded, "--check-less").run()?;
    let report = bundle(&racing, "--check-less").ignore_status().read_stderr()?;
    ensure!(report.contains("ThreadSanitizer: data race"), "ThreadSanitizer has missed a planted race");
    println!("The stand-in ran the kernels' source on the CPU. It says nothing of the PTX, warps or speed.");
    Ok(())
}

/// The stand-in only gives the linker the driver's names. Where the program runs, it loads the real one.
pub fn bundle(shell: &Shell) -> Result<()> {
    stand_in(shell, "lib64", &[])?;
    cmd!(shell, "cargo build --release {BUNDLE...}").run()?;
    let path = shell.current_dir().join("target/release/flowmill-gpu-bundle").canonicalize()?;
    let len = path.metadata()?.len();
    ensure!(len < MOST_BUNDLE_BYTES, "the bundle has {len} bytes");
    println!(
        "Copy {} ({:.1} MB) to a machine with an NVIDIA driver, and run it.",
        path.display(),
        len as f64 / 1e6
    );
    Ok(())
}
