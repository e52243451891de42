//! Files that cross in any protocol, as modules see them. Parsers feed them through `transfer`.

mod hashes;
mod kind;
mod transfer;

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::ops::RangeInclusive;

use crate::buffers::Buffers;
use crate::field::{Field, FieldKind, Keyword};
use crate::flow::Direction;
use crate::message::{Fields, Message};
pub use hashes::FileHash;
use hashes::Hashes;
pub use transfer::{FileStore, OpenFile};

const DATA: Field = Field::new("file.data", FieldKind::Files)
    .for_rules()
    .keywords(&[Keyword::Name("file.data"), Keyword::Name("file_data")]);
const NAME: Field = Field::text("file.name")
    .for_rules()
    .keywords(&[Keyword::Name("file.name"), Keyword::CaselessContent("filename")]);
const MAGIC: Field = Field::text("file.magic")
    .for_rules()
    .keywords(&[Keyword::Name("file.magic"), Keyword::CaselessContent("filemagic")]);
const MEDIA_TYPE: Field = Field::text("file.type").for_rules().keywords(&[Keyword::Name("file.type")]);

/// A download, an upload or an attachment, with the encodings of its protocol undone.
///
/// Its name and its declared type are the sender's words. They need not be UTF-8, and are not safe as a path.
#[derive(Default)]
pub struct File {
    number: u32,
    is_to_client: bool,
    name: Vec<u8>,
    declared_type: Vec<u8>,
    /// Its first bytes, up to [`kind::SAMPLE_LEN`].
    sample: Vec<u8>,
    /// The offsets in the original at which it starts, and that it has reached.
    start: u64,
    end: u64,
    /// The length of the original, where the protocol tells it.
    total: Option<u64>,
    has_gaps: bool,
    /// Once it has ended, whether that was where its sender meant it to end.
    has_ended_well: Option<bool>,
    hashes: Option<Box<Hashes>>,
    is_marked: Cell<bool>,
    is_saved: Cell<bool>,
}

impl File {
    /// The buffers that rules have for the files of any protocol.
    #[doc(hidden)]
    pub const FIELDS: &'static [Field] = &[DATA, NAME, MAGIC, MEDIA_TYPE];

    /// Its place among the files of its flow, from 1. Several may be under way at once.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Which way it goes.
    pub fn direction(&self) -> Direction {
        if self.is_to_client { Direction::ToClient } else { Direction::ToServer }
    }

    /// Its name, perhaps with folders. It is empty if the protocol gives none, or that was not seen.
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    /// The media type that its sender claims, without parameters.
    pub fn declared_type(&self) -> Option<&[u8]> {
        Some(&self.declared_type[..]).filter(|claim| !claim.is_empty())
    }

    /// The media type that its first bytes show, such as `application/pdf`. That is known after 1 KiB or at its end.
    pub fn media_type(&self) -> Option<&'static str> {
        self.sample().map(kind::media_type)
    }

    /// The same in the words of `file(1)`, such as `PDF document`, for the common types.
    pub fn magic(&self) -> Option<Cow<'static, str>> {
        self.sample().map(|sample| kind::describe(sample, kind::media_type(sample)))
    }

    fn sample(&self) -> Option<&[u8]> {
        let is_settled = self.sample.len() == kind::SAMPLE_LEN || self.has_gaps || self.has_ended();
        Some(&self.sample[..]).filter(|sample| is_settled && !sample.is_empty())
    }

    /// Its length so far, with the bytes that were lost in gaps.
    pub fn size(&self) -> u64 {
        self.end - self.start
    }

    /// The offsets of its first and last byte, if it is only a part of the original, as after a request for a range.
    pub fn range(&self) -> Option<RangeInclusive<u64>> {
        let lacks_end = self.has_ended_well == Some(true) && self.total.is_some_and(|total| self.end < total);
        (self.end > self.start && (self.start > 0 || lacks_end)).then(|| self.start..=self.end - 1)
    }

    /// Whether any of its bytes were lost.
    pub fn has_gaps(&self) -> bool {
        self.has_gaps
    }

    /// Whether no more of it will come.
    pub fn has_ended(&self) -> bool {
        self.has_ended_well.is_some()
    }

    /// Whether it has ended, and all that was to be sent has been seen. That may be [a range](Self::range).
    pub fn is_complete(&self) -> bool {
        self.has_ended_well == Some(true) && !self.has_gaps
    }

    /// Whether it has ended, and is all of the original.
    pub fn is_whole(&self) -> bool {
        self.is_complete() && self.range().is_none()
    }

    /// A digest of a [complete](Self::is_complete) file, if a module [has asked](crate::Interest::file_hash) for it.
    pub fn hash(&self, kind: FileHash) -> Option<&[u8]> {
        self.hashes.as_ref().filter(|_| self.is_complete())?.digest(kind)
    }

    /// Tells later modules that it is worth keeping, as a rule does with `filestore`.
    pub fn mark(&self) {
        self.is_marked.set(true);
    }

    /// Whether a module has [marked](Self::mark) it.
    pub fn is_marked(&self) -> bool {
        self.is_marked.get()
    }

    /// Tells later modules that it has been saved, which its event then says.
    pub fn note_saved(&self) {
        self.is_saved.set(true);
    }

    /// Lists what its event has, under the names of Suricata's `fileinfo`.
    pub fn fields(&self, out: &mut dyn Fields) {
        out.bytes("filename", &self.name);
        if let Some((sample, media_type)) = self.sample().zip(self.media_type()) {
            out.bytes("magic", kind::describe(sample, media_type).as_bytes());
            out.bytes("mimetype", media_type.as_bytes());
        }
        out.flag("gaps", self.has_gaps);
        let state: &[u8] = match self.has_ended_well {
            None => b"UNKNOWN",
            Some(_) if self.is_complete() => b"CLOSED",
            Some(_) => b"TRUNCATED",
        };
        out.bytes("state", state);
        for kind in FileHash::ALL {
            if let Some(digest) = self.hash(kind) {
                out.bytes(kind.name(), const_hex::encode(digest).as_bytes());
            }
        }
        out.flag("stored", self.is_saved.get());
        out.number("file_id", self.number.into());
        out.number("size", self.size());
        if let Some(range) = self.range() {
            out.number("start", *range.start());
            out.number("end", *range.end());
        }
    }

    pub(crate) fn buffers(&self, out: &mut Buffers<'_>) {
        out.put(&NAME, &self.name);
        if let Some(sample) = self.sample() {
            out.write(&MAGIC, |text| {
                text.extend_from_slice(kind::describe(sample, kind::media_type(sample)).as_bytes())
            });
            out.write(&MEDIA_TYPE, |text| text.extend_from_slice(kind::media_type(sample).as_bytes()));
        }
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "File({} \"{}\", {} bytes)", self.number, self.name.escape_ascii(), self.size())
    }
}

/// The next bytes of a file, or its end.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct FilePiece<'a> {
    /// The file, with these bytes counted.
    pub file: &'a File,
    /// The message that it crosses in, as far as that is known.
    pub message: &'a dyn Message,
    /// The bytes. There are none in the last piece.
    pub bytes: &'a [u8],
    /// Where they start in the original. Pieces come in order, so a jump is a gap.
    pub offset: u64,
    /// Whether this piece ends the file, whole or not.
    pub is_last: bool,
}

impl fmt::Debug for FilePiece<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FilePiece({} bytes at {} of {:?})", self.bytes.len(), self.offset, self.file)
    }
}
