//! Datasets: their kinds of key, and their files.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashMap;
use serde_json::Value;

use super::lines;
use super::table::Table;
use crate::memory::Name;
use crate::ranges::number_of;
use crate::transform::hex;

/// The most bytes of a file that is one JSON document, all of which is in memory at once.
const LONGEST_DOCUMENT: u64 = 256 << 20;

/// What rules have added to a dataset, as `true`, and taken from it.
pub(crate) type Changes = HashMap<Box<[u8]>, bool>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyType {
    String,
    Md5,
    Sha256,
    Ipv4,
    Ip,
}

impl KeyType {
    pub(crate) fn named(name: &str) -> Result<Self, String> {
        Ok(match &*name.to_ascii_lowercase() {
            "string" => Self::String,
            "md5" => Self::Md5,
            "sha256" => Self::Sha256,
            "ipv4" => Self::Ipv4,
            "ip" | "ipv6" => Self::Ip,
            _ => return Err("the type must be string, md5, sha256, ipv4 or ip".into()),
        })
    }

    /// The key for what a rule has in its buffer, unless that cannot be one.
    #[inline]
    pub(crate) fn key_of(self, bytes: &[u8]) -> Option<Cow<'_, [u8]>> {
        match (self, bytes) {
            (Self::Ip, &[a, b, c, d]) => {
                Some(Ipv4Addr::new(a, b, c, d).to_ipv6_mapped().octets().to_vec().into())
            }
            _ => match (self, bytes.len()) {
                (Self::String, 1..) | (Self::Md5 | Self::Ip, 16) | (Self::Sha256, 32) | (Self::Ipv4, 4) => {
                    Some(bytes.into())
                }
                _ => None,
            },
        }
    }

    /// Reads a key as a list has it. In JSON, a string is not in base64.
    fn parse(self, text: &str, is_json: bool) -> Result<Vec<u8>, String> {
        let digest = |len: usize| {
            let bytes = text.as_bytes().chunks(2).map(|pair| hex(pair).map(|byte| byte as u8));
            bytes.collect::<Option<Vec<u8>>>().filter(|_| text.len() == 2 * len)
        };
        let (key, expected): (Option<Vec<u8>>, &str) = match self {
            Self::String if is_json => return Ok(text.into()),
            Self::String => {
                (BASE64_STANDARD.decode(text).ok(), "base64, in which a dataset's strings are written")
            }
            Self::Md5 => (digest(16), "32 hexadecimal digits"),
            Self::Sha256 => (digest(32), "64 hexadecimal digits"),
            Self::Ipv4 => {
                (text.parse().ok().map(|address: Ipv4Addr| address.octets().into()), "an IPv4 address")
            }
            Self::Ip => (
                text.parse().ok().map(|address: IpAddr| number_of(address).to_be_bytes().into()),
                "an IP address",
            ),
        };
        key.ok_or_else(|| format!("it is not {expected}"))
    }

    fn format(self, key: &[u8]) -> String {
        match (self, key.try_into(), key.try_into()) {
            (Self::String, ..) => BASE64_STANDARD.encode(key),
            (Self::Ipv4, Ok(octets), _) => Ipv4Addr::from_octets(octets).to_string(),
            (Self::Ip, _, Ok(octets)) => Ipv6Addr::from_octets(octets).to_canonical().to_string(),
            _ => const_hex::encode(key),
        }
    }
}

/// How a dataset's file is laid out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    /// For JSON, whether each line is an object, or else the file has an array of them.
    pub has_json_lines: bool,
    /// The paths to an object's key, which only JSON has, and to the array.
    pub value_key: Option<String>,
    pub array_key: Option<String>,
    /// Whether an object is kept without its key.
    pub removes_key: bool,
}

fn pointer(dotted: &str) -> String {
    dotted.split('.').flat_map(|name| ["/".into(), name.replace('~', "~0").replace('/', "~1")]).collect()
}

pub(crate) struct Dataset {
    pub name: Name,
    pub key_type: KeyType,
    /// What its file had. A value is nothing, a reputation in two bytes, or a JSON object.
    pub loaded: Table,
    pub is_json: bool,
    /// Where it is written at the end of a run.
    pub save_to: Option<PathBuf>,
    /// Whether some rule adds to it or takes from it. That is known once all rules are read.
    pub is_changed_by_rules: AtomicBool,
}

impl Dataset {
    #[inline]
    pub(crate) fn is_changing(&self) -> bool {
        self.is_changed_by_rules.load(Relaxed)
    }

    /// Writes it with the `changes` of a run, in place of the old file and only once it is whole.
    pub(crate) fn save(&self, path: &Path, changes: &Changes) -> io::Result<()> {
        let kept = self.loaded.keys().filter(|key| !changes.contains_key(*key));
        let added = changes.iter().filter(|(_, is_set)| **is_set).map(|(key, _)| &**key);
        let mut keys: Vec<&[u8]> = kept.chain(added).collect();
        keys.sort_unstable();
        let file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        let mut out = BufWriter::new(file.as_file());
        for key in keys {
            match self.loaded.get(key) {
                Some(&[high, low]) => {
                    writeln!(out, "{},{}", self.key_type.format(key), u16::from_be_bytes([high, low]))?
                }
                _ => writeln!(out, "{}", self.key_type.format(key))?,
            }
        }
        out.into_inner()?.sync_all()?;
        file.persist(path).map(drop).map_err(Into::into)
    }
}

/// Reads a dataset's file.
pub(super) fn read(path: &Path, key_type: KeyType, layout: &Layout) -> Result<Table, String> {
    let file = File::open(path).map_err(|error| error.to_string())?;
    let mut table = Table::default();
    // A feed may mix objects of several kinds.
    let mut has_keyless = false;
    match layout.value_key.as_deref().map(pointer) {
        None => lines::each(file, |line| {
            let line = lines::uncommented(line);
            let Some((key, reputation)) = line.split_once(',') else {
                return table.push(&key_type.parse(line, false)?, &[]);
            };
            let reputation: u16 =
                reputation.trim().parse().map_err(|_| "a reputation must be from 0 to 65535")?;
            table.push(&key_type.parse(key.trim(), false)?, &reputation.to_be_bytes())
        })?,
        Some(key_at) => each_object(file, layout, |mut object| {
            let Some(key) = object.pointer(&key_at).and_then(Value::as_str) else {
                has_keyless = true;
                return Ok(());
            };
            let key = key_type.parse(key, true)?;
            if let Some((parent, name)) = key_at.rsplit_once('/').filter(|_| layout.removes_key)
                && let Some(Value::Object(members)) = object.pointer_mut(parent)
            {
                members.remove(name);
            }
            table.push(&key, object.to_string().as_bytes())
        })?,
    }
    table.seal();
    if has_keyless && table.keys().next().is_none() {
        return Err("no object has the text that `value_key` names".into());
    }
    Ok(table)
}

fn each_object(
    file: File,
    layout: &Layout,
    mut take: impl FnMut(Value) -> Result<(), String>,
) -> Result<(), String> {
    let parse =
        |text: &str| serde_json::from_str::<Value>(text).map_err(|error| format!("it is not JSON: {error}"));
    if layout.has_json_lines {
        return lines::each(file, |line| take(parse(line)?));
    }
    let text = io::read_to_string(file.take(LONGEST_DOCUMENT + 1)).map_err(|error| error.to_string())?;
    if text.len() as u64 > LONGEST_DOCUMENT {
        return Err(format!("it is larger than {} MiB; use `format ndjson`", LONGEST_DOCUMENT >> 20));
    }
    let mut document = parse(text.trim_start_matches('\u{FEFF}'))?;
    match document.pointer_mut(&layout.array_key.as_deref().map(pointer).unwrap_or_default()).map(Value::take)
    {
        Some(Value::Array(objects)) => objects.into_iter().try_for_each(take),
        _ => Err("it has no array at its top, or where `array_key` says".into()),
    }
}
