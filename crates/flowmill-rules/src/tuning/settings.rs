//! What rules need of a `suricata.yaml`: its variables, its datasets, its files of reputations and countries,
//! and the rate of elephant flows.

use std::path::{Path, PathBuf};

use foldhash::HashMap;
use yaml_rust2::parser::{Event, Parser};

use crate::feeds::{Definition, KeyType};
use crate::memory::ElephantRate;
use crate::syntax::values::{number, size};

const LONGEST: usize = 4 << 20;
const DEEPEST: usize = 64;

#[derive(Default)]
pub(crate) struct Settings {
    pub variables: Vec<(String, String)>,
    pub datasets: HashMap<String, Definition>,
    pub categories: Option<PathBuf>,
    pub scores: Vec<PathBuf>,
    pub countries: Option<PathBuf>,
    pub elephant_rate: ElephantRate,
    /// The other files that it would have Suricata read.
    pub includes: Vec<String>,
}

/// An open mapping with the key whose value comes next, or an open sequence.
enum Level {
    Mapping(Option<String>),
    Sequence,
}

impl Level {
    fn key(&self) -> Option<&str> {
        match self {
            Self::Mapping(key) => key.as_deref(),
            Self::Sequence => None,
        }
    }
}

/// Calls `take` with the keys that lead to each scalar, and its text. An alias is not followed, and has no text.
fn walk(text: &str, mut take: impl FnMut(&[&str], Option<&str>) -> Result<(), String>) -> Result<(), String> {
    let mut parser = Parser::new_from_str(text);
    let mut levels: Vec<Level> = Vec::new();
    loop {
        let (event, mark) = parser.next_token().map_err(|error| error.to_string())?;
        let at_line = |reason: &str| format!("line {}: {reason}", mark.line());
        let scalar = match event {
            Event::StreamEnd => return Ok(()),
            Event::MappingStart(..) | Event::SequenceStart(..) if levels.len() == DEEPEST => {
                return Err(at_line("it is nested too deeply"));
            }
            Event::MappingStart(..) | Event::SequenceStart(..) => {
                levels.push(if matches!(event, Event::MappingStart(..)) {
                    Level::Mapping(None)
                } else {
                    Level::Sequence
                });
                continue;
            }
            Event::MappingEnd | Event::SequenceEnd => {
                levels.pop();
                None
            }
            // Without quotes, YAML takes `!$HOME_NET` for a tag.
            Event::Scalar(text, _, _, Some(tag)) if text.is_empty() => Some(Some(format!("!{}", tag.suffix))),
            Event::Scalar(text, ..) => Some(Some(text)),
            Event::Alias(_) => Some(None),
            _ => continue,
        };
        if let (Some(scalar), Some(Level::Mapping(key @ None))) = (&scalar, levels.last_mut()) {
            // Text that is pasted from a web page may have a space that YAML does not trim.
            *key = Some(scalar.as_deref().unwrap_or_default().trim().into());
            continue;
        }
        if let Some(scalar) = scalar {
            let keys: Vec<&str> = levels.iter().filter_map(Level::key).collect();
            take(&keys, scalar.as_deref()).map_err(|reason| at_line(&reason))?;
        }
        if let Some(Level::Mapping(key)) = levels.last_mut() {
            *key = None;
        }
    }
}

impl Settings {
    /// Reads a file that lies in `folder`. Its datasets lie in `data_folder`, unless their paths are whole.
    pub(crate) fn read(text: &str, folder: &Path, data_folder: &Path) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("is larger than {} MiB", LONGEST >> 20));
        }
        let mut settings = Self::default();
        let mut reputation_folder: PathBuf = folder.into();
        walk(text.trim_start_matches('\u{FEFF}'), |keys, value| {
            let value = || value.ok_or("an alias is not supported here; write its value out");
            match *keys {
                ["vars", "address-groups" | "port-groups", name] => match settings.variables.last_mut() {
                    // A list without quotes is a sequence.
                    Some((last, list)) if last == name => list.extend([",", value()?]),
                    _ => settings.variables.push((name.into(), value()?.into())),
                },
                ["datasets", "defaults" | "rules" | "limits", ..] => {}
                ["datasets", name, key @ ("type" | "load" | "state" | "save")] => {
                    let definition = settings.datasets.entry(name.into()).or_default();
                    let path = Some(data_folder.join(value()?));
                    match key {
                        "type" => definition.key_type = Some(KeyType::named(value()?)?),
                        "load" => definition.load = path,
                        "save" => definition.save = path,
                        _ => (definition.load, definition.save) = (path.clone(), path),
                    }
                }
                ["reputation-categories-file"] => settings.categories = Some(folder.join(value()?)),
                ["default-reputation-path"] => reputation_folder = folder.join(value()?),
                ["reputation-files"] if !value()?.is_empty() => settings.scores.push(value()?.into()),
                ["flow", "rate-tracking", "bytes"] => settings.elephant_rate.bytes = size(value()?)?,
                ["flow", "rate-tracking", "interval"] => {
                    settings.elephant_rate.seconds = number::<u32>(value()?)?.into()
                }
                ["geoip-database"] => settings.countries = Some(folder.join(value()?)),
                ["include"] => settings.includes.push(value()?.into()),
                _ => {}
            }
            Ok(())
        })?;
        for path in &mut settings.scores {
            *path = reputation_folder.join(&path);
        }
        Ok(settings)
    }
}
