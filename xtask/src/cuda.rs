//! Compiling the kernels, and testing the backend without a GPU.

use anyhow::Result;
use xshell::{Shell, cmd};

pub fn ptx(shell: &Shell) -> Result<()> {
    let nvcc = shell.var("NVCC").unwrap_or("nvcc".into());
    shell.change_dir("kernels");
    // PTX for the oldest architecture runs on all later ones.
    Ok(cmd!(shell, "{nvcc} -ptx -arch=compute_50 dfa.cu -o dfa.ptx").run()?)
}

/// It needs Linux and a C++ compiler, and no CUDA toolkit.
pub fn test(shell: &Shell) -> Result<()> {
    let root = shell.create_dir("target/stand-in")?.canonicalize()?;
    let libraries = shell.create_dir(root.join("lib64"))?;
    let driver = libraries.join("libcuda.so.1");
    let flags = ["-std=c++17", "-O2", "-Wall", "-Werror", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"];
    cmd!(shell, "c++ {flags...} xtask/stand_in_driver.cpp -o {driver}").run()?;
    shell.copy_file(&driver, libraries.join("libcuda.so"))?;

    shell.set_var("CUDA_LIBRARY_PATH", &root);
    shell.set_var("LD_LIBRARY_PATH", &libraries);
    let features = ["-p", "flowmill-tests", "--features", "flowmill-tests/cuda"];
    cmd!(shell, "cargo clippy {features...} -p flowmill-cuda --all-targets -- -D warnings").run()?;
    cmd!(shell, "cargo test {features...} --test scenarios -- matching:: rules::").run()?;
    println!("The stand-in ran the kernels' source on the CPU. It says nothing of the PTX, races or speed.");
    Ok(())
}
