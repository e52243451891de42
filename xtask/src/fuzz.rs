//! Running the targets of `fuzz/` with cargo-fuzz.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

/// Overflow is checked. There is no sanitizer, so that stable Rust will do: the parsers forbid `unsafe`.
const BUILD: [&str; 8] = [
    "--sanitizer",
    "none",
    "--debug-assertions",
    "--release",
    "--codegen-units",
    "16",
    "--features",
    "libfuzzer",
];

/// The arguments are the seconds for each target, targets, and folders with more seeds.
pub fn run(shell: &Shell, arguments: &[String]) -> Result<()> {
    let seconds: u32 = arguments.iter().find_map(|word| word.parse().ok()).unwrap_or(300);
    let (folders, all) =
        (arguments.iter().filter(|word| word.contains('/')), cmd!(shell, "cargo fuzz list").read()?);
    let is_named = |target: &&str| arguments.iter().any(|word| word == target);
    let (chooses, limit) =
        (all.lines().any(|target| is_named(&target)), format!("-max_total_time={seconds}"));
    cmd!(shell, "cargo run --quiet -p flowmill-fuzz --example sow {folders...}").run()?;
    shell.set_var("CARGO_PROFILE_RELEASE_LTO", "off");
    cmd!(shell, "cargo fuzz build {BUILD...}").run()?;
    let mut failed = Vec::new();
    for target in all.lines().filter(|target| !chooses || is_named(target)) {
        // Building the largest table takes up to 10 s, and ten times that when instrumented.
        let hang: &str = if ["patterns", "lexer"].contains(&target) { "300" } else { "20" };
        let run = cmd!(
            shell,
            "cargo fuzz run {BUILD...} {target} -- {limit} -max_len=8192 -len_control=20 -timeout={hang} -print_final_stats=1"
        );
        let output = run.quiet().ignore_status().output()?;
        let log = String::from_utf8_lossy(&output.stderr);
        if output.status.success() {
            println!("{target}: {}", log.lines().rfind(|line| line.contains("DONE")).unwrap_or_default());
        } else {
            println!(
                "{target} FAILED:\n{}",
                &log[log
                    .rfind("\n#")
                    .filter(|_| !log.contains("panicked"))
                    .or(log.find("panicked"))
                    .unwrap_or(0)..]
            );
            failed.push(target);
        }
    }
    ensure!(failed.is_empty(), "{failed:?} failed; the inputs are in fuzz/artifacts");
    Ok(())
}
