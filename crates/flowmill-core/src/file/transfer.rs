//! How a parser opens, feeds and closes files. They are put in order and hashed here, once for all protocols.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use super::hashes::Hashes;
use super::kind::SAMPLE_LEN;
use super::{File, FilePiece};
use crate::flow::{Direction, Flow};
use crate::parse::Parse;
use crate::parser::Parser;

/// The most bytes of a file's name that are kept. They are the last ones, which have its extension.
const LONGEST_NAME: usize = 4096;
const LONGEST_TYPE: usize = 255;
/// The most bytes of a file that wait for earlier ones. Beyond it, those are taken for lost.
const MOST_WAITING: usize = 16 << 20;
/// What a waiting piece costs besides its bytes.
const PIECE_OVERHEAD: usize = 64;
/// The most closed files whose buffers are kept for the next ones.
const MOST_SPARE: usize = 4096;

#[derive(Default)]
struct Transfer {
    file: File,
    /// Which way it goes by the protocol's roles.
    role: Option<Direction>,
    awaits_answers: bool,
    /// The pieces that have come early, by their offsets, and their memory.
    waiting: BTreeMap<u64, Vec<u8>>,
    waiting_bytes: usize,
}

/// A file that a parser has [opened](Parse::open_file). It keeps that in its state until it closes it.
#[must_use]
pub struct OpenFile(Box<Transfer>);

impl OpenFile {
    /// What modules see of it.
    pub fn file(&self) -> &File {
        &self.0.file
    }

    /// The offset in the original at which its next bytes belong.
    pub fn end(&self) -> u64 {
        self.0.file.end
    }

    /// Says, before its first bytes, where in the original it starts.
    pub fn start_at(&mut self, offset: u64) {
        if self.0.file.size() == 0 {
            self.0.file.start = offset;
            self.0.file.end = offset;
        }
    }

    /// Says how long the original is. A file that ends well before that is [a range](File::range).
    pub fn set_total(&mut self, len: u64) {
        self.0.file.total = Some(len);
    }

    /// Says that its next `len` bytes are lost. With 0, it is not known how many.
    pub fn skip(&mut self, len: u64) {
        let file = &mut self.0.file;
        file.has_gaps = true;
        file.hashes = None;
        file.end = file.end.saturating_add(len);
    }

    /// About how much memory it has, for [`Parser::memory`].
    pub fn memory(&self) -> usize {
        let File { name, declared_type, sample, hashes, .. } = &self.0.file;
        let hashes = hashes.as_ref().map_or(0, |_| size_of::<Hashes>());
        size_of::<Transfer>()
            + name.capacity()
            + declared_type.capacity()
            + sample.capacity()
            + hashes
            + self.0.waiting_bytes
    }
}

impl fmt::Debug for OpenFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file().fmt(f)
    }
}

/// What a pipeline keeps for the files of all flows.
#[derive(Default)]
pub struct FileStore {
    /// By kind, whether a module wants the hash.
    pub hashes: [bool; 3],
    /// By serial, how many files each open flow has had.
    counts: HashMap<u64, u32>,
    spare: Vec<OpenFile>,
}

impl FileStore {
    /// A new file of `flow`, which goes in `direction` on the wire.
    pub fn open(&mut self, flow: &Flow, direction: Direction) -> OpenFile {
        let count = self.counts.entry(flow.serial).or_default();
        *count = count.wrapping_add(1);
        let mut open = self.spare.pop().unwrap_or_else(|| OpenFile(Box::default()));
        let File { mut name, mut declared_type, mut sample, .. } = std::mem::take(&mut open.0.file);
        [&mut name, &mut declared_type, &mut sample].into_iter().for_each(Vec::clear);
        sample.reserve_exact(SAMPLE_LEN);
        let file = File {
            number: *count,
            is_to_client: direction == Direction::ToClient,
            name,
            declared_type,
            sample,
            hashes: self.hashes.contains(&true).then(|| Hashes::new(self.hashes).into()),
            ..File::default()
        };
        *open.0 = Transfer { file, ..Transfer::default() };
        open
    }

    /// Keeps the buffers of a file that has been closed.
    pub fn recycle(&mut self, file: OpenFile) {
        if self.spare.len() < MOST_SPARE {
            self.spare.push(file);
        }
    }

    #[inline]
    pub(crate) fn forget(&mut self, flow: &Flow) {
        if !self.counts.is_empty() {
            self.counts.remove(&flow.serial);
        }
    }
}

/// A parser that calls these must set [`HAS_FILES`](Parser::HAS_FILES). Each takes the `message` that the file
/// crosses in, which its events and rules see with it.
impl<P: Parser + ?Sized> Parse<'_, P> {
    /// Whether any module reads this protocol's files. If none does, open none.
    #[inline]
    pub fn wants_files(&self) -> bool {
        self.wants_files
    }

    /// Starts a file that goes in `direction`. Its `name` and the media type that its sender claims may be empty.
    pub fn open_file(&mut self, direction: Direction, name: &[u8], declared_type: &[u8]) -> OpenFile {
        let mut open = self.host.open_file(direction);
        open.0.role = Some(direction);
        open.0.file.name.extend_from_slice(&name[name.len().saturating_sub(LONGEST_NAME)..]);
        open.0.file.declared_type.extend_from_slice(&declared_type[..declared_type.len().min(LONGEST_TYPE)]);
        self.grew(open.memory() as isize);
        open
    }

    /// Hands a file's next bytes to the modules.
    pub fn file_data(&mut self, open: &mut OpenFile, message: &P::Message, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let file = &mut open.0.file;
        let offset = file.end;
        file.end = offset.saturating_add(bytes.len() as u64);
        if file.start == 0 && !file.has_gaps {
            file.sample.extend_from_slice(&bytes[..bytes.len().min(SAMPLE_LEN - file.sample.len())]);
        }
        if let Some(hashes) = &mut file.hashes {
            hashes.update(bytes);
        }
        self.show(open, message, bytes, offset);
    }

    /// The same for bytes with an `offset` in the original, in a protocol that answers each read or write.
    ///
    /// Those that come early wait for the ones before them, up to 16 MiB for a file. Those that modules have
    /// had are passed over.
    pub fn file_data_at(&mut self, open: &mut OpenFile, message: &P::Message, offset: u64, bytes: &[u8]) {
        open.0.awaits_answers = true;
        if offset <= open.end() {
            self.give_new_part(open, message, offset, bytes);
        } else if !bytes.is_empty() {
            let Transfer { waiting, waiting_bytes, .. } = &mut *open.0;
            let kept = waiting.entry(offset).or_default();
            let added = bytes.get(kept.len()..).unwrap_or_default();
            *waiting_bytes += added.len() + if kept.is_empty() { PIECE_OVERHEAD } else { 0 };
            kept.extend_from_slice(added);
            self.grew(PIECE_OVERHEAD as isize);
        }
        self.give_waiting(open, message, MOST_WAITING);
    }

    /// Ends a file. It `has_ended_well` unless its transfer was cut short, or could not be decoded.
    pub fn close_file(&mut self, mut open: OpenFile, message: &P::Message, has_ended_well: bool) {
        self.give_waiting(&mut open, message, 0);
        open.0.file.has_ended_well = Some(has_ended_well);
        if let Some(hashes) = &mut open.0.file.hashes {
            hashes.finish();
        }
        self.show(&open, message, &[], open.end());
        self.host.recycle_file(open);
    }

    fn give_new_part(&mut self, open: &mut OpenFile, message: &P::Message, offset: u64, bytes: &[u8]) {
        let known = usize::try_from(open.end() - offset).unwrap_or(usize::MAX);
        self.file_data(open, message, bytes.get(known..).unwrap_or_default());
    }

    /// Hands on the waiting pieces whose turn has come, and others until they take at most `room`.
    fn give_waiting(&mut self, open: &mut OpenFile, message: &P::Message, room: usize) {
        while let Some(first) = open.0.waiting.first_entry()
            && (*first.key() <= open.0.file.end || open.0.waiting_bytes > room)
        {
            let (offset, bytes) = first.remove_entry();
            open.0.waiting_bytes -= bytes.len() + PIECE_OVERHEAD;
            match offset.checked_sub(open.end()) {
                Some(1..) if open.file().size() == 0 => open.start_at(offset),
                Some(lost @ 1..) => open.skip(lost),
                _ => {}
            }
            self.give_new_part(open, message, offset, &bytes);
        }
    }

    fn show(&mut self, open: &OpenFile, message: &P::Message, bytes: &[u8], offset: u64) {
        let Transfer { file, role, awaits_answers, .. } = &*open.0;
        let role = role.unwrap_or(self.direction);
        let part = crate::parse::Part { role, ..self.part(message, role) };
        let piece = FilePiece { file, message, bytes, offset, is_last: bytes.is_empty() };
        self.host.emit_file(&piece, part, *awaits_answers);
    }
}
