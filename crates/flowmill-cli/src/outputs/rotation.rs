//! The dump of a sensor on the wire, which outlasts restarts and goes on in new files.

use std::io::{self, IoSlice, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use same_file::Handle;

use super::{DumpFile, is_standard_stream, name};
use crate::warn;

/// The size and the age at which a new file is started.
#[derive(Clone, Copy)]
pub struct Rotation {
    pub bytes: Option<u64>,
    pub age: Option<Duration>,
}

/// A writer for which each slice is a record, and the first the header that every file starts with.
#[derive(Clone)]
pub struct RotatingDump(Arc<Mutex<Dump>>);

struct Dump {
    path: PathBuf,
    rotation: Rotation,
    /// Whether the run must go on whatever becomes of the packets.
    is_lenient: bool,
    header: Option<Vec<u8>>,
    present: Part,
    is_failing: bool,
    /// The packets that could not be written.
    lost: u64,
}

/// One file.
struct Part {
    file: DumpFile,
    /// There is none for a pipe or a device, which is never rotated.
    identity: Option<Handle>,
    len: u64,
    opened: Instant,
}

impl Part {
    /// Starts an empty file, after moving aside one that has the name and any content.
    fn open(path: &Path) -> Result<Self> {
        let is_own_file = || path.is_file() && !is_standard_stream(path);
        if is_own_file() && path.metadata().context(name(path))?.len() > 0 {
            move_aside(path).context(name(path))?;
        }
        let file = DumpFile::open(path)?;
        let identity = is_own_file().then(|| Handle::from_path(path)).transpose().context(name(path))?;
        Ok(Self { file, identity, len: 0, opened: Instant::now() })
    }

    /// Writes the records, and takes those that were written whole out of the list.
    fn write_all(&mut self, records: &mut &mut [IoSlice<'_>]) -> io::Result<()> {
        while !records.is_empty() {
            match self.file.write_vectored(records) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    self.len += written as u64;
                    IoSlice::advance_slices(records, written);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Renames `dump.pcap` to such as `dump-20260102T030405.678901Z.pcap`, by the time of its last change.
fn move_aside(path: &Path) -> io::Result<()> {
    let path = path.canonicalize()?;
    let mut time = jiff::Timestamp::try_from(path.metadata()?.modified()?).map_err(io::Error::other)?;
    loop {
        let mut new_name = path.file_stem().unwrap_or_default().to_owned();
        new_name.push(time.strftime("-%Y%m%dT%H%M%S%.6fZ").to_string());
        let new = path.with_file_name(new_name).with_added_extension(path.extension().unwrap_or_default());
        if !new.try_exists()? {
            return std::fs::rename(&path, new);
        }
        time += Duration::from_micros(1);
    }
}

impl Dump {
    /// How many of `records` go into the present file. An empty file takes at least one.
    fn room_for(&self, records: &[IoSlice<'_>], header_len: u64) -> usize {
        let Part { identity: Some(_), len, opened, .. } = self.present else { return records.len() };
        let is_empty = len <= header_len;
        if !is_empty && self.rotation.age.is_some_and(|age| opened.elapsed() >= age) {
            return 0;
        }
        let mut len = len.max(header_len);
        let fits = |record: &&IoSlice<'_>| {
            len += record.len() as u64;
            self.rotation.bytes.is_none_or(|most| len <= most)
        };
        records.iter().take_while(fits).count().max(is_empty.into())
    }

    /// Takes the records that were written out of the list.
    fn write_all(&mut self, header: &[u8], records: &mut &mut [IoSlice<'_>]) -> io::Result<()> {
        loop {
            self.write_header(header)?;
            if records.is_empty() {
                return Ok(());
            }
            let count = self.room_for(records, header.len() as u64);
            if count == 0 {
                self.present = Part::open(&self.path).map_err(io::Error::other)?;
                continue;
            }
            let mut part = &mut records[..count];
            let written = self.present.write_all(&mut part);
            let done = count - part.len();
            *records = &mut std::mem::take(records)[done..];
            written?;
        }
    }

    fn write_header(&mut self, header: &[u8]) -> io::Result<()> {
        if self.present.len < header.len() as u64 {
            self.present.len = 0;
            self.present.write_all(&mut &mut [IoSlice::new(header)][..])?;
        }
        Ok(())
    }
}

impl RotatingDump {
    pub fn open(path: &Path, rotation: Rotation, is_lenient: bool) -> Result<Self> {
        let present = Part::open(path)?;
        let dump = Dump {
            path: path.into(),
            rotation,
            is_lenient,
            header: None,
            present,
            is_failing: false,
            lost: 0,
        };
        Ok(Self(Arc::new(Mutex::new(dump))))
    }

    fn lock(&self) -> MutexGuard<'_, Dump> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a new file if the present one no longer has the name, as after `logrotate`.
    pub fn reopen(&self) -> Result<()> {
        let mut dump = self.lock();
        if dump.present.identity.is_some() && Handle::from_path(&dump.path).ok() != dump.present.identity {
            dump.present = Part::open(&dump.path)?;
            if let Some(header) = dump.header.clone() {
                dump.write_header(&header).context(name(&dump.path))?;
            }
        }
        Ok(())
    }

    /// The counter that it adds to a report's.
    pub fn counter(&self) -> Option<(&'static str, u64)> {
        Some(("dump.unwritten", self.lock().lost)).filter(|&(_, lost)| lost > 0)
    }
}

impl Write for RotatingDump {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(record)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut dump = self.lock();
        let mut records = &mut slices.to_vec()[..];
        let Some(header) = dump.header.take().or_else(|| Some(records.split_off_first_mut()?.to_vec()))
        else {
            return Ok(0);
        };
        let written = dump.write_all(&header, &mut records);
        dump.header = Some(header);
        match written {
            Ok(()) => dump.is_failing = false,
            Err(error) if !dump.is_lenient || error.kind() == io::ErrorKind::BrokenPipe => return Err(error),
            Err(error) => {
                dump.lost += records.len() as u64;
                if !std::mem::replace(&mut dump.is_failing, true) {
                    warn(format_args!(
                        "{}: {error}; packets are not dumped until that is mended",
                        name(&dump.path)
                    ));
                }
            }
        }
        Ok(slices.iter().map(|slice| slice.len()).sum())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
