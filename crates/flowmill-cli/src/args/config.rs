//! `--config`: a TOML file that stands for options.

use std::ffi::OsString;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, CommandFactory, Parser};
use toml::{Table, Value};

use super::Arguments;

const MAX_FILE: u64 = 1 << 20;

/// Reads the command line and the file that it names. For a wrong command line, the process exits.
pub fn parse() -> Result<Arguments> {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let loose = Arguments::command().ignore_errors(true).try_get_matches_from(&words).unwrap_or_default();
    if let Some((command, given)) = loose.subcommand()
        && let Ok(Some(path)) = given.try_get_one::<PathBuf>("config")
    {
        let read = || -> Result<Vec<OsString>> {
            let text = std::io::read_to_string(std::fs::File::open(path)?.take(MAX_FILE + 1))?;
            if text.len() as u64 > MAX_FILE {
                bail!("is larger than {MAX_FILE} bytes");
            }
            options(&text, command, given)
        };
        words.splice(2..2, read().context(path.display().to_string())?);
    }
    Ok(Arguments::parse_from(words))
}

/// The words for the file's keys, but for the options and names that the command line has `given`.
fn options(text: &str, command: &str, given: &ArgMatches) -> Result<Vec<OsString>> {
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let line = 1 + text
            .bytes()
            .take(error.span().map_or(0, |span| span.start))
            .filter(|&byte| byte == b'\n')
            .count();
        anyhow!("line {line}: {}", error.message())
    })?;
    let (all, mut words, mut seen) = (Arguments::command(), Vec::new(), Vec::new());
    let known = || all.find_subcommand(command).into_iter().flat_map(|command| command.get_arguments());
    for (key, value) in &table {
        let name = key.to_ascii_lowercase().replace('_', "-");
        let option = known()
            .find(|option| option.get_long().unwrap_or(option.get_id().as_str()) == name && name != "config");
        let option = option.ok_or_else(|| anyhow!("`{key}` is no option of `flowmill {command}`"))?;
        if seen.contains(&name) {
            bail!("`{name}` is set twice");
        }
        seen.push(name);
        let own = spell(option, value).context(format!("`{key}`"))?;
        if let Err(error) = all
            .clone()
            .try_get_matches_from(["flowmill", command].into_iter().chain(own.iter().map(String::as_str)))
            && !matches!(
                error.kind(),
                ErrorKind::MissingRequiredArgument | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
            )
        {
            let text = error.to_string();
            let reason: Vec<&str> = text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
            bail!("`{key}`: {}", reason.join(" ").trim_start_matches("error: "));
        }
        if given.value_source(option.get_id().as_str()) != Some(ValueSource::CommandLine) {
            words.extend(own.into_iter().map(OsString::from));
        } else if is_list_of_pairs(option) {
            let given_pairs = given.get_raw(option.get_id().as_str()).into_iter().flatten();
            let given_names: Vec<String> = given_pairs.map(|pair| name_of(&pair.to_string_lossy())).collect();
            let is_kept = |word: &String| {
                word.split_once('=').is_some_and(|(_, pair)| !given_names.contains(&name_of(pair)))
            };
            words.extend(own.into_iter().filter(is_kept).map(OsString::from));
        }
    }
    Ok(words)
}

/// Whether an option sets one name each time that it is given, as `--var NAME=VALUE` does.
fn is_list_of_pairs(option: &Arg) -> bool {
    option.get_value_names().is_some_and(|names| names.iter().any(|name| name.contains('=')))
}

/// The name in `NAME=VALUE`, as it is compared.
fn name_of(pair: &str) -> String {
    pair.split('=').next().unwrap_or_default().trim().trim_start_matches('$').to_ascii_lowercase()
}

/// An array repeats its option, and a table gives `NAME=VALUE` for each entry.
fn spell(option: &Arg, value: &Value) -> Result<Vec<String>> {
    let text = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Boolean(flag) => Ok(flag.to_string()),
        Value::Table(_) => Err(anyhow!("put a name that has dots in quotes")),
        _ => Err(anyhow!("a value must be text or a whole number")),
    };
    let values: Vec<String> = match (option.get_action(), value) {
        (ArgAction::SetTrue, &Value::Boolean(is_set)) => {
            return Ok(option
                .get_long()
                .filter(|_| is_set)
                .map(|name| format!("--{name}"))
                .into_iter()
                .collect());
        }
        (ArgAction::SetTrue, _) => bail!("it must be true or false"),
        (_, Value::Boolean(_)) => bail!("it takes a value, not true or false"),
        (_, Value::Array(values)) => values.iter().map(text).collect::<Result<_>>()?,
        (_, Value::Table(entries)) => entries
            .iter()
            .map(|(name, value)| Ok(format!("{name}={}", text(value)?)))
            .collect::<Result<_>>()?,
        _ => vec![text(value)?],
    };
    Ok(values
        .into_iter()
        .map(|value| option.get_long().map_or(value.clone(), |name| format!("--{name}={value}")))
        .collect())
}
