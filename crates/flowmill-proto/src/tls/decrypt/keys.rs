//! The secrets of TLS sessions, from key logs (RFC 9850).

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek};
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use arrayvec::ArrayVec;

/// The largest key log that is read at once. It holds a million sessions of TLS 1.3.
const MAX_FILE: u64 = 1 << 30;
/// A line with a secret has at most 193 bytes.
const MAX_LINE: u64 = 4096;
/// Of a log that is followed, at least so many of the latest secrets are kept, and at most twice as many.
const GENERATION: usize = 500_000;

pub(super) type Random = [u8; 32];
pub(super) type Secret = ArrayVec<u8, 48>;

/// What a secret is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Label {
    Master,
    ClientEarly,
    ClientHandshake,
    ServerHandshake,
    ClientTraffic,
    ServerTraffic,
}

const LABELS: [(&str, Label); 6] = [
    ("CLIENT_RANDOM", Label::Master),
    ("CLIENT_EARLY_TRAFFIC_SECRET", Label::ClientEarly),
    ("CLIENT_HANDSHAKE_TRAFFIC_SECRET", Label::ClientHandshake),
    ("SERVER_HANDSHAKE_TRAFFIC_SECRET", Label::ServerHandshake),
    ("CLIENT_TRAFFIC_SECRET_0", Label::ClientTraffic),
    ("SERVER_TRAFFIC_SECRET_0", Label::ServerTraffic),
];

/// The secrets of TLS sessions, as programs write them to the file that `SSLKEYLOGFILE` names. Clones share them.
///
/// [`DecryptingTls`](super::DecryptingTls) uses them. Comments and secrets of other kinds are ignored.
#[derive(Clone, Default)]
pub struct TlsKeys(Arc<Shared>);

#[derive(Default)]
struct Shared {
    table: RwLock<Table>,
    followed: Option<FollowedLog>,
}

#[derive(Default)]
struct Table {
    latest: HashMap<(Random, Label), Secret>,
    earlier: HashMap<(Random, Label), Secret>,
    damaged_lines: u64,
}

struct FollowedLog {
    file: File,
    /// Its length when it was last read. While that stands, no pipeline takes the lock.
    known_len: AtomicU64,
    /// The start of a line that is still being written. Whoever reads the file holds this.
    unfinished: Mutex<Vec<u8>>,
}

impl TlsKeys {
    /// No secrets yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a key log of up to 1 GiB. A file of another kind, such as a private key, is refused.
    pub fn from_file(path: impl AsRef<Path>) -> io::Result<Self> {
        let mut file = BufReader::new(File::open(path)?).take(MAX_FILE + 1);
        let keys = Self::new();
        let mut last_line: Vec<u8> = Vec::new();
        keys.add_whole_lines(&mut file, &mut last_line)?;
        if file.limit() == 0 {
            return Err(io::Error::new(ErrorKind::InvalidData, "is larger than 1 GiB"));
        }
        keys.add(&last_line);
        keys.checked()
    }

    /// The same for a log that is still being written. Whenever a secret is missing, the new lines are read.
    pub fn following(path: impl AsRef<Path>) -> io::Result<Self> {
        if !path.as_ref().metadata()?.is_file() {
            return Err(io::Error::new(ErrorKind::InvalidInput, "is not a regular file"));
        }
        let log = FollowedLog {
            file: File::open(path)?,
            known_len: AtomicU64::new(0),
            unfinished: Mutex::default(),
        };
        let keys = Self(Arc::new(Shared { table: RwLock::default(), followed: Some(log) }));
        keys.catch_up()?;
        keys.checked()
    }

    /// Adds the lines of a key log, such as those that a capture holds (`PcapFile::tls_secrets`).
    pub fn add(&self, lines: &[u8]) {
        let mut table = self.0.table.write().unwrap_or_else(PoisonError::into_inner);
        for line in String::from_utf8_lossy(lines).split(['\n', '\r']) {
            if table.add_line(line).is_none() {
                table.damaged_lines += 1;
            }
            if self.is_followed() && table.latest.len() >= GENERATION {
                table.earlier = std::mem::take(&mut table.latest);
            }
        }
    }

    /// Whether there is no secret.
    pub fn is_empty(&self) -> bool {
        self.read(|table| table.latest.is_empty() && table.earlier.is_empty())
    }

    /// How many lines were left out because they are not those of a key log.
    pub fn damaged_lines(&self) -> u64 {
        self.read(|table| table.damaged_lines)
    }

    fn checked(self) -> io::Result<Self> {
        if self.is_empty() && self.damaged_lines() > 0 {
            let reason = "is not a key log in ASCII, with lines such as `CLIENT_RANDOM <random> <secret>`";
            return Err(io::Error::new(ErrorKind::InvalidData, reason));
        }
        Ok(self)
    }

    fn read<T>(&self, look: impl FnOnce(&Table) -> T) -> T {
        look(&self.0.table.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Adds the lines up to the end of `log`, and leaves one that has no ending in `line`.
    fn add_whole_lines(&self, log: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<()> {
        while log.take(MAX_LINE).read_until(b'\n', line)? > 0 {
            if line.ends_with(b"\n") || line.len() as u64 >= MAX_LINE {
                self.add(line);
                line.clear();
            }
        }
        Ok(())
    }

    fn catch_up(&self) -> io::Result<()> {
        let Some(FollowedLog { file, known_len, unfinished }) = &self.0.followed else { return Ok(()) };
        if file.metadata()?.len() == known_len.load(Acquire) {
            return Ok(());
        }
        let mut unfinished = unfinished.lock().unwrap_or_else(PoisonError::into_inner);
        let mut reader = BufReader::new(file);
        // A log that has been emptied starts again.
        if file.metadata()?.len() < reader.stream_position()? {
            reader.rewind()?;
            unfinished.clear();
        }
        self.add_whole_lines(&mut reader, &mut unfinished)?;
        known_len.store(reader.stream_position()?, Release);
        Ok(())
    }

    /// Whether a secret that is missing may yet be written.
    pub(super) fn is_followed(&self) -> bool {
        self.0.followed.is_some()
    }

    pub(super) fn find(&self, random: &Random, label: Label) -> Option<Secret> {
        let key = (*random, label);
        let look = || self.read(|table| table.latest.get(&key).or_else(|| table.earlier.get(&key)).cloned());
        look().or_else(|| self.catch_up().ok().and_then(|()| look()))
    }

    /// Whether there is any secret of the session with this random of its client.
    pub(super) fn knows(&self, random: &Random) -> bool {
        LABELS.iter().any(|&(_, label)| self.find(random, label).is_some())
    }
}

impl Table {
    /// Returns nothing if the line is damaged.
    fn add_line(&mut self, line: &str) -> Option<()> {
        let text = line.split('#').next()?.trim_matches(|letter| letter == '\u{FEFF}' || letter == '\0');
        let words: Vec<&str> = text.split_whitespace().collect();
        let (name, random, secret) = match words[..] {
            [] => return Some(()),
            [name, random, secret] => (name, random, secret),
            _ => return None,
        };
        let secret: Vec<u8> = const_hex::decode(secret).ok()?;
        if let Some(&(_, label)) = LABELS.iter().find(|known| known.0.eq_ignore_ascii_case(name)) {
            let secret =
                Secret::try_from(&secret[..]).ok().filter(|secret| matches!(secret.len(), 32 | 48))?;
            self.latest.insert((const_hex::decode_to_array(random).ok()?, label), secret);
        }
        Some(())
    }
}

/// It shows no secret.
impl fmt::Debug for TlsKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TlsKeys({} secrets)", self.read(|table| table.latest.len() + table.earlier.len()))
    }
}
