//! The `flowmill` command.
#![forbid(unsafe_code)]
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod analyze;
mod args;
mod log;
mod manual;
mod outputs;
mod profile;
mod progress;
mod report;
mod rules;
mod sensor;
mod signals;
mod summary;
#[cfg(target_os = "linux")]
mod wire;

use std::io::{self, Write};
use std::process::ExitCode;

use args::{Command, RulesCommand};
use flowmill::ExitingAllocator;

#[global_allocator]
static ALLOCATOR: ExitingAllocator = ExitingAllocator {
    message: "flowmill: out of memory; try a lower --max-flows, --max-memory or --pipelines\n",
};

/// A fault in a filter, which makes the command line wrong.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
struct BadFilter {
    filter: String,
    error: flowmill::FilterError,
}

/// A wrong command line that only shows once its options are taken together.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadUsage(String);

fn run() -> anyhow::Result<()> {
    match args::parse()?.command {
        Command::Analyze(options) => analyze::run(&options),
        #[cfg(target_os = "linux")]
        Command::Live(options) => wire::live(&options),
        #[cfg(target_os = "linux")]
        Command::Inline(options) => wire::inline(&options),
        #[cfg(not(target_os = "linux"))]
        Command::Live(_) | Command::Inline(_) => Err(BadUsage("this command needs Linux".into()).into()),
        Command::Rules(RulesCommand::Check(options)) => rules::check(&options),
        Command::Profile(options) => profile::run(&options),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man => manual::page(),
    }
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            tell(format_args!("flowmill: {error:#}"));
            if error.is::<BadUsage>()
                || matches!(error.downcast_ref(), Some(flowmill::rules::RuleError::Variable { .. }))
            {
                return ExitCode::from(2);
            }
            let Some(BadFilter { filter, error }) = error.downcast_ref() else { return ExitCode::FAILURE };
            tell(format_args!("  {}", filter.replace(char::is_whitespace, " ")));
            tell(format_args!("  {}^", " ".repeat(error.column() - 1)));
            ExitCode::from(2)
        }
    }
}

/// A reader such as `head` has had enough.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// File names and rules can hold anything, so control characters are escaped. So are Unicode's direction
/// marks, which would turn the text after them round.
fn printable(text: impl ToString) -> String {
    let is_direction_mark = |c: char| matches!(c, '\u{61C}' | '\u{200E}' | '\u{200F}' | '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    let safe = |c: char| {
        if c.is_control() || is_direction_mark(c) { c.escape_default().collect() } else { c.to_string() }
    };
    text.to_string().chars().map(safe).collect()
}

/// Writes a line to standard error, which may be closed.
fn tell(line: impl ToString) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

fn warn(text: impl std::fmt::Display) {
    tell(format_args!("flowmill: warning: {text}"));
}
