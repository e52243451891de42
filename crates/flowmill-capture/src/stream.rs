//! Reading a capture that arrives as a stream: a pipe or a compressed file.
//!
//! A thread of its own waits and decompresses, so the engine can flush and stop while a pipe is silent.

use std::io::{self, BufReader, Cursor, Read as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use crate::compression::{Compression, MAGIC_LEN};
use crate::format::{Format, HEADER};
use crate::source::Storage;
use crate::{BATCH, Block, CaptureFault, Notes, Read, Record};

const READ_SIZE: usize = 256 << 10;
/// The blocks that wait to be read, and the same for a file that is decompressed while others are read.
const BLOCKS_AHEAD: usize = 4;
const BLOCKS_FAR_AHEAD: usize = (64 << 20) / READ_SIZE;
/// How long a read waits before it reports that the stream is idle.
const PATIENCE: Duration = Duration::from_millis(20);

pub(crate) type Bytes = Box<dyn io::Read + Send>;

enum Message {
    Packets(Arc<Block>, Vec<Record>),
    End(Result<Notes, CaptureFault>),
}

pub(crate) struct StreamReader {
    messages: Receiver<Message>,
    current: Option<(Arc<Block>, std::vec::IntoIter<Record>)>,
    consumed: Arc<AtomicU64>,
    notes: Notes,
    /// Whether the last read found packets, so that the next reports a pause at once.
    busy: bool,
}

impl StreamReader {
    pub(crate) fn spawn(path: &Path, input: Bytes, is_early: bool) -> io::Result<Self> {
        let (sender, messages) = sync_channel(if is_early { BLOCKS_FAR_AHEAD } else { BLOCKS_AHEAD });
        let consumed = Arc::new(AtomicU64::new(0));
        let (path, input) = (path.to_owned(), Counted { input, consumed: consumed.clone() });
        std::thread::Builder::new().name("flowmill-read".into()).spawn(move || {
            leave_inherited_core();
            let _ = sender.send(Message::End(pump(path, Box::new(input), &sender)));
        })?;
        Ok(Self { messages, current: None, consumed, notes: Notes::default(), busy: false })
    }

    pub(crate) fn read(&mut self, records: &mut Vec<Record>) -> Result<Read, CaptureFault> {
        loop {
            if let Some((block, rest)) = &mut self.current
                && rest.len() > 0
            {
                records.extend(rest.take(BATCH));
                self.busy = true;
                return Ok(Read::Batch(block.clone()));
            }
            let patience = if std::mem::take(&mut self.busy) { PATIENCE / 20 } else { PATIENCE };
            match self.messages.recv_timeout(patience) {
                Ok(Message::Packets(block, records)) => self.current = Some((block, records.into_iter())),
                Ok(Message::End(notes)) => {
                    self.notes = notes?;
                    return Ok(Read::End);
                }
                Err(RecvTimeoutError::Timeout) => return Ok(Read::Idle),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(io::Error::other("the reader panicked").into());
                }
            }
        }
    }

    /// The bytes taken from the input, before decompression.
    pub(crate) fn position(&self) -> u64 {
        self.consumed.load(Relaxed)
    }

    pub(crate) fn finish(&mut self, notes: &mut Notes) {
        notes.warnings.append(&mut self.notes.warnings);
        notes.damaged += self.notes.damaged;
        notes.has_tls_secrets = self.notes.has_tls_secrets;
    }
}

/// A pinned pipeline may have started this thread, which is to run beside it and not on its core.
fn leave_inherited_core() {
    #[cfg(target_os = "linux")]
    if let Ok(allowed) = rustix::thread::sched_getaffinity(Some(rustix::process::getpid())) {
        let _ = rustix::thread::sched_setaffinity(None, &allowed);
    }
}

struct Counted {
    input: Bytes,
    consumed: Arc<AtomicU64>,
}

impl io::Read for Counted {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.input.read(out).inspect(|&count| _ = self.consumed.fetch_add(count as u64, Relaxed))
    }
}

/// Up to `count` bytes from the start of `input`.
pub(crate) fn read_start(input: impl io::Read, count: usize) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(count as u64).read_to_end(&mut start)?;
    Ok(start)
}

/// Sends the stream's records until it ends or nobody listens.
fn pump(path: PathBuf, mut input: Bytes, sender: &SyncSender<Message>) -> Result<Notes, CaptureFault> {
    let magic = read_start(&mut input, MAGIC_LEN)?;
    let compression = Compression::of(&magic);
    let input = Cursor::new(magic).chain(input);
    let mut input: Box<dyn io::Read> = match compression {
        Some(compression) => Box::new(compression.decompress(BufReader::with_capacity(READ_SIZE, input))),
        None => Box::new(input),
    };
    let mut buffer = read_start(&mut input, HEADER)?;
    let (mut format, mut at) = Format::detect(&buffer)?;
    let mut filled = buffer.len();
    let mut notes = Notes::default();
    loop {
        if buffer.len() < filled + READ_SIZE {
            buffer.resize(filled + READ_SIZE, 0);
        }
        match input.read(&mut buffer[filled..filled + READ_SIZE]) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            // The decompressor's own errors: the archive is cut or damaged, and what came before stands.
            Err(error) if compression.is_some() && error.raw_os_error().is_none() => {
                notes
                    .warnings
                    .push(format!("{}: {error}, so packets may be wrong or missing", path.display()));
                break;
            }
            Err(error) => return Err(error.into()),
        }
        let mut records = Vec::new();
        at = format.parse(&buffer[..filled], at..filled, &mut records, usize::MAX);
        if !records.is_empty() {
            let block = Arc::new(Block(Storage::Owned(buffer[..at].to_vec())));
            if sender.send(Message::Packets(block, records)).is_err() {
                break;
            }
        }
        if at > 0 {
            buffer.copy_within(at..filled, 0);
            (filled, at) = (filled - at, 0);
        }
    }
    format.finish(&path, at < filled, &mut notes);
    Ok(notes)
}
