//! Taking flowmill as its users do: as packages, from a git URL, and as a dependency.

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

const UNPUBLISHED: [&str; 7] = [
    "flowmill-benches",
    "flowmill-examples",
    "flowmill-fuzz",
    "flowmill-gpu-bundle",
    "flowmill-tests",
    "flowmill-traffic",
    "xtask",
];

/// It works on a copy of the tree, and builds without optimisation.
pub fn test(shell: &Shell) -> Result<()> {
    let (root, folder) = (shell.current_dir().canonicalize()?, shell.create_temp_dir()?);
    let (copy, user) =
        (shell.create_dir(folder.path().join("flowmill"))?, shell.create_dir(folder.path().join("user"))?);
    cmd!(shell, "sh -ec 'tar -c --exclude=./target --exclude=./.git --exclude=./fuzz/corpus . | tar -x -C \"$0\"' {copy}").run()?;
    // In a folder that is kept, `cargo install` would reuse the crates that it has built from an earlier checkout.
    shell.set_var("CARGO_TARGET_DIR", folder.path().join("target"));
    shell.set_var("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
    shell.set_var("CARGO_PROFILE_DEV_DEBUG", "false");

    shell.change_dir(&copy);
    cmd!(shell, "git init --quiet").run()?;
    cmd!(shell, "git add .").run()?;
    cmd!(shell, "git -c user.name=test -c user.email=test@example.org commit --quiet --message copy")
        .run()?;
    let excluded = UNPUBLISHED.iter().flat_map(|name| ["--exclude", name]);
    // Cargo takes a packaged version for unchanged, so it would check against what an earlier run has packaged.
    // It keeps that in its home under the name of this folder, which must therefore change with the sources.
    let tree = cmd!(shell, "git write-tree").quiet().read()?;
    let packaging = folder.path().join(format!("packaging-{tree}"));
    cmd!(shell, "cargo package --quiet --workspace {excluded...} --target-dir {packaging}").run()?;
    for package in shell
        .read_dir(packaging.join("package"))?
        .iter()
        .filter(|path| path.extension() == Some("crate".as_ref()))
    {
        let files = cmd!(shell, "tar -tf {package}").quiet().read()?;
        ensure!(
            files.contains("LICENSE-MIT") && files.contains("LICENSE-APACHE"),
            "{} lacks a licence",
            package.display()
        );
    }

    shell.change_dir(&user);
    let url = format!("file://{}", copy.display());
    shell.copy_file(root.join("examples/captures/sample.pcap"), "web.pcap")?;
    cmd!(shell, "cargo install --quiet --debug --locked --git {url} flowmill-cli --root .").run()?;
    let events = cmd!(shell, "bin/flowmill analyze web.pcap --output - --events http").read()?;
    ensure!(events.lines().count() == 3, "the installed command printed {events}");

    let readme = shell.read_file(root.join("README.md"))?;
    let example = readme.split("```").find_map(|block| Some(block.strip_prefix("rust")?.split_once('\n')?.1));
    cmd!(shell, "cargo init --quiet --vcs none").run()?;
    cmd!(shell, "cargo add --quiet flowmill --git {url}").run()?;
    shell.write_file("src/main.rs", example.context("the README has no example")?)?;
    let printed = cmd!(shell, "cargo run --quiet").read()?;
    ensure!(printed.contains("GET www.example.org / 200"), "the README's example printed {printed}");

    shell.copy_file(root.join("examples/binary_parser.rs"), "src/main.rs")?;
    let capture = root.join("tests/captures/modbus.pcap");
    let printed = cmd!(shell, "cargo run --quiet -- {capture}").read()?;
    let has = |event_type: &str| printed.contains(&format!(r#""event_type":"{event_type}""#));
    ensure!(has("modbus") && has("alert"), "the example of a protocol printed {printed}");
    Ok(())
}
