//! The listing of all that programs may depend on: the crate's public items, and the command's options.
//!
//! The items come from rustdoc's pages, since those show just what users see, through every re-export.
//! `cargo-semver-checks` cannot stand in: it sees no item of another crate, and `flowmill` re-exports nearly all of its own.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use regex::Regex;
use xshell::{Shell, cmd};

const LISTING: &str = "crates/flowmill/public-api.txt";
const COMMANDS: [&str; 7] = ["analyze", "live", "inline", "rules check", "profile", "completions", "man"];

struct Reader {
    declarations: Regex,
    tags: Regex,
}

impl Reader {
    fn text(&self, html: &str) -> String {
        let text = self.tags.replace_all(
            html,
            |found: &regex::Captures<'_>| if found[0].starts_with("<div") { " " } else { "" },
        );
        let text = [("&lt;", "<"), ("&gt;", ">"), ("&#39;", "'"), ("&quot;", "\""), ("&amp;", "&")]
            .iter()
            .fold(text.into_owned(), |text, (from, to)| text.replace(from, to));
        text.split_whitespace().collect::<Vec<_>>().join(" ").replace("( ", "(").replace(", )", ")")
    }

    /// The item's declaration, its own methods, and the traits that it has.
    fn item(&self, path: &str, page: &str, lines: &mut BTreeSet<String>) {
        let ends = ["blanket-implementations", "foreign-impls", "implementors"]
            .map(|section| page.find(&format!("<h2 id=\"{section}\"")));
        for found in
            self.declarations.captures_iter(&page[..ends.into_iter().flatten().min().unwrap_or(page.len())])
        {
            let text = self.text(&found[1]);
            let is_incidental = ["Freeze", "Unpin", "UnwindSafe", "StructuralPartialEq", " !"]
                .iter()
                .any(|name| text.contains(name));
            if text.starts_with("impl") && text.contains(" for ") && !is_incidental
                || text.starts_with("pub ")
                || text.starts_with("#[")
            {
                lines.insert(format!("{path}: {text}"));
            }
        }
    }

    fn folder(&self, shell: &Shell, folder: &Path, module: &str, lines: &mut BTreeSet<String>) -> Result<()> {
        for path in shell.read_dir(folder)? {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            match name.split('.').collect::<Vec<_>>()[..] {
                [inner] => self.folder(shell, &path, &format!("{module}::{inner}"), lines)?,
                [_, item, "html"] => self.item(&format!("{module}::{item}"), &shell.read_file(&path)?, lines),
                _ => {}
            }
        }
        Ok(())
    }
}

fn listing(shell: &Shell) -> Result<BTreeSet<String>> {
    shell.remove_path("target/doc/flowmill")?;
    cmd!(shell, "cargo doc --no-deps -p flowmill --features kafka,pcap,serde")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?;
    let declarations = Regex::new(
        r#"(?s)(?:<pre class="rust item-decl">|<h[34] class="code-header">)(.*?)</(?:pre|h3|h4)>"#,
    )?;
    let (reader, mut lines) =
        (Reader { declarations, tags: Regex::new("(?s)<summary.*?</summary>|<[^>]*>")? }, BTreeSet::new());
    reader.folder(shell, Path::new("target/doc/flowmill"), "flowmill", &mut lines)?;
    let options = Regex::new(r"(?m)^ {2,6}((?:-\w, )?--[\w-]+(?: <\S+>)?)")?;
    crate::build_programs(shell)?;
    for command in COMMANDS {
        let help =
            cmd!(shell, "target/debug/flowmill").args(command.split(' ')).arg("--help").quiet().read()?;
        lines.extend(options.captures_iter(&help).map(|found| format!("flowmill {command} {}", &found[1])));
    }
    Ok(lines)
}

pub fn write(shell: &Shell) -> Result<()> {
    Ok(shell.write_file(LISTING, listing(shell)?.into_iter().map(|line| line + "\n").collect::<String>())?)
}

pub fn check(shell: &Shell) -> Result<()> {
    let (now, listed): (_, BTreeSet<String>) =
        (listing(shell)?, shell.read_file(LISTING)?.lines().map(String::from).collect());
    listed.difference(&now).for_each(|line| eprintln!("- {line}"));
    now.difference(&listed).for_each(|line| eprintln!("+ {line}"));
    ensure!(
        now == listed,
        "the public API differs from {LISTING}; if no program breaks by that, run `cargo xtask api`"
    );
    Ok(())
}
