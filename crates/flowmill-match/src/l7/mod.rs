//! The pattern files of the L7-filter project.

mod combine;
mod syntax;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::PatternError;
use crate::flat::Table;
use crate::source::{doubt, lines, read_text};
pub(crate) use combine::Machine;
use combine::NO_MATCH;

/// The bytes of a flow that patterns see, not counting NULs.
const WINDOW: u16 = 2048;
const MAX_PATTERNS: usize = 2048;
const SINGLE_BYTES: usize = 32 << 20;
const MAX_NAME: usize = 64;
/// The states of a table that holds several patterns.
const STATE_BUDGET: usize = 8192;

/// L7-filter patterns, compiled into a few tables and shared by all pipelines.
///
/// A pattern sees a flow's first 10 packets or 2,048 bytes: both directions in order of arrival, without
/// NUL bytes, and in any letter case. After each packet, the first pattern that matches labels the flow.
#[derive(Clone)]
pub struct L7Patterns {
    names: Arc<[String]>,
    machines: Arc<[Machine]>,
    tables: Arc<OnceLock<Vec<Arc<Table>>>>,
    warnings: Arc<[String]>,
}

impl L7Patterns {
    /// Compiles pairs of a protocol's name and its expression, which are tried in this order.
    pub fn new(
        patterns: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self, PatternError> {
        let mut set = Set::default();
        for (index, (name, expression)) in (0..).zip(patterns) {
            let fault = |reason: String| PatternError::new(Some(index), reason);
            set.add(&checked_name(name.as_ref()).map_err(fault)?, expression.as_ref()).map_err(fault)?;
        }
        Ok(set.finish())
    }

    /// Compiles `.pat` files. A folder stands for those directly in it, in the order of their names.
    pub fn from_paths(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, PatternError> {
        let mut set = Set::default();
        for path in paths {
            let path = path.as_ref();
            let files =
                if path.is_dir() { list(path).map_err(|error| error.of(path))? } else { vec![path.into()] };
            files.iter().try_for_each(|file| set.add_file(file).map_err(|error| error.of(file)))?;
        }
        Ok(set.finish())
    }

    /// The patterns' names, in the order in which they are tried.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    /// Lines of the files that may not mean what their authors thought.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The length of a flow's state.
    #[doc(hidden)]
    pub fn state_len(&self) -> usize {
        self.machines.len() + 1
    }

    /// The tables for a device, whose states are twice those of a flow, each with the first pattern that
    /// matches in each state, or `u16::MAX`.
    #[doc(hidden)]
    pub fn tables(&self) -> impl Iterator<Item = (&Arc<Table>, &[u16])> {
        let tables = self
            .tables
            .get_or_init(|| self.machines.iter().map(|machine| machine.lay(true).into()).collect());
        tables.iter().zip(self.machines.iter().map(|machine| &machine.first[..]))
    }

    /// The index of the first pattern that matches in a flow's `state`.
    #[doc(hidden)]
    pub fn first_match(&self, state: &[u16]) -> Option<usize> {
        let firsts =
            self.machines.iter().zip(&state[1..]).map(|(machine, &state)| machine.first[usize::from(state)]);
        firsts.min().filter(|&first| first != NO_MATCH).map(usize::from)
    }

    /// Sets the state for a new flow.
    #[doc(hidden)]
    pub fn start(&self, state: &mut [u16]) {
        state[0] = WINDOW;
        state[1..].iter_mut().zip(&*self.machines).for_each(|(state, machine)| *state = machine.start);
    }

    /// Takes a packet's payload, and returns the index of the first pattern that matches all so far.
    #[doc(hidden)]
    pub fn advance(&self, state: &mut [u16], bytes: &[u8]) -> Option<usize> {
        let (room, states) = state.split_first_mut()?;
        let (mut text, mut len) = ([0; WINDOW as usize], 0);
        for (place, &byte) in
            text[..usize::from(*room)].iter_mut().zip(bytes.iter().filter(|&&byte| byte != 0))
        {
            (*place, len) = (byte, len + 1);
        }
        *room -= len as u16;
        let first =
            self.machines.iter().zip(states).map(|(machine, state)| machine.walk(state, &text[..len])).min();
        first.filter(|&first| first != NO_MATCH && len > 0).map(usize::from)
    }
}

impl fmt::Debug for L7Patterns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let states: Vec<usize> = self.machines.iter().map(Machine::len).collect();
        f.debug_struct("L7Patterns").field("patterns", &self.names.len()).field("states", &states).finish()
    }
}

fn list(folder: &Path) -> Result<Vec<PathBuf>, PatternError> {
    let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(|error: std::io::Error| PatternError::new(None, error))?;
    // Hidden files are editors' and file managers' own.
    let is_hidden =
        |file: &Path| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    files.retain(|file| {
        file.extension().is_some_and(|end| end.eq_ignore_ascii_case("pat")) && !is_hidden(file)
    });
    files.sort();
    if files.is_empty() { Err(PatternError::new(None, "holds no .pat file")) } else { Ok(files) }
}

fn checked_name(name: &str) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_+".contains(c);
    match (1..=MAX_NAME).contains(&name.len()) && name.chars().all(is_allowed) {
        true => Ok(name.to_ascii_lowercase()),
        false => Err(format!(
            "must be the protocol's name: up to {MAX_NAME} letters, digits, hyphens and underscores"
        )),
    }
}

#[derive(Default)]
struct Set {
    names: Vec<String>,
    machines: Vec<Machine>,
    warnings: Vec<String>,
}

impl Set {
    fn add_file(&mut self, path: &Path) -> Result<(), PatternError> {
        let text = read_text(path)?;
        // The `userspace` lines restate the pattern for another regular expression library.
        let lines: Vec<(u32, &str)> =
            lines(&text)?.filter(|(_, line)| !line.starts_with("userspace ")).collect();
        match lines[..] {
            [(first, name), (second, expression)] => {
                let name = name.split('#').next().unwrap_or_default().trim();
                let name = checked_name(name).map_err(|reason| PatternError::new(Some(first), reason))?;
                self.warnings.extend(doubt(path, second, expression));
                self.add(&name, expression).map_err(|reason| PatternError::new(Some(second), reason))
            }
            [_, _, (third, _), ..] => {
                Err(PatternError::new(Some(third), "a file holds one name and one pattern, and this is more"))
            }
            _ => Err(PatternError::new(
                None,
                "needs a line with the protocol's name, and then one with its pattern",
            )),
        }
    }

    fn add(&mut self, name: &str, expression: &str) -> Result<(), String> {
        if self.names.len() == MAX_PATTERNS {
            return Err(format!("there are more than {MAX_PATTERNS} patterns"));
        }
        // L7-filter keeps these two names for flows that no pattern has matched, and ignores their patterns.
        if name != "unknown" && name != "unset" {
            let machine = Machine::new(&syntax::parse(expression)?, self.names.len() as u16, SINGLE_BYTES);
            self.machines.push(
                machine.ok_or("needs too large a table; a long run of `.?` after `.*` is the usual cause")?,
            );
        }
        self.names.push(name.into());
        Ok(())
    }

    fn finish(self) -> L7Patterns {
        L7Patterns {
            names: self.names.into(),
            tables: Arc::default(),
            warnings: self.warnings.into(),
            machines: combine::combine(self.machines, STATE_BUDGET).into(),
        }
    }
}
