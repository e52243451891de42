//! The manual page and the shells' completions, made from the options.

use std::io::{Write, stdout};

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::args::Arguments;

const EXIT_STATUS: &str =
    ".SH EXIT STATUS\n0 on success, 2 for a wrong command line, and 1 for any other failure.\n";

pub fn completions(shell: Shell) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "flowmill", &mut script);
    Ok(stdout().write_all(&script)?)
}

/// Appends a section for each command under `parent`, with its own headings one level down.
fn sections(parent: &Command, page: &mut String) -> Result<()> {
    for command in parent.get_subcommands() {
        if command.has_subcommands() {
            sections(command, page)?;
            continue;
        }
        let (man, mut text) = (Man::new(command.clone()), Vec::new());
        man.render_synopsis_section(&mut text)?;
        man.render_description_section(&mut text)?;
        man.render_options_section(&mut text)?;
        let name = command.get_bin_name().unwrap_or_default().to_uppercase();
        *page += &format!(".SH {name}\n{}", String::from_utf8(text)?.replace("\n.SH ", "\n.SS "));
    }
    Ok(())
}

/// One page for all commands.
pub fn page() -> Result<()> {
    let (mut command, mut text) = (Arguments::command().disable_help_subcommand(true), Vec::new());
    command.build();
    let man = Man::new(command.clone());
    man.render_title(&mut text)?;
    man.render_name_section(&mut text)?;
    man.render_synopsis_section(&mut text)?;
    let mut page = String::from_utf8(text)?;
    sections(&command, &mut page)?;
    Ok(stdout().write_all((page + EXIT_STATUS).as_bytes())?)
}
