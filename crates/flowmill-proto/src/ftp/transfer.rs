//! The data connection of FTP, and the file that it carries.
//!
//! A client may open it before it says what for. So the control connection leaves a note with its announcement, and
//! fills that in when the command comes. Both are on one pipeline, so its lock is never contended.

use std::sync::{Arc, Mutex, PoisonError};

use flowmill_core::Keyword::Name;
use flowmill_core::{Direction, Field, OpenFile, Parse, Parser, Signature, Yields, fields};

use crate::common::text::decimal;

/// The commands that use a data connection. The first four carry files.
const COMMANDS: [&str; 7] = ["RETR", "STOR", "APPE", "STOU", "LIST", "NLST", "MLSD"];

/// What a data connection of FTP is for.
#[derive(Clone, Debug, Default)]
pub struct FtpTransfer {
    command: Option<usize>,
    path: Vec<u8>,
    /// Where the transfer starts in its file, after a `REST`.
    offset: u64,
    /// Whether a `MODE` has put its bytes in blocks, or compressed them.
    is_encoded: bool,
}

impl FtpTransfer {
    /// The command, such as `RETR` or `LIST`, if it was seen.
    pub fn command(&self) -> Option<&'static str> {
        self.command.map(|place| COMMANDS[place])
    }

    /// The file or folder that the command names.
    pub fn path(&self) -> Option<&[u8]> {
        Some(&self.path[..]).filter(|path| !path.is_empty())
    }
}

fields! {
    FtpTransfer as transfer {
        filename: text.to_client() = transfer.path(),
        command: text.to_client() = transfer.command(),
        command_number: number.for_rules().to_client().keywords(&[Name("ftpdata_command")])
            .names(&[("retr", 0), ("stor", 1), ("appe", 2), ("stou", 3), ("list", 4), ("nlst", 5), ("mlsd", 6)])
            = transfer.command,
    }
}

pub(super) type Note = Mutex<FtpTransfer>;

/// What a control connection knows of its next transfer.
#[derive(Default)]
pub(super) struct NextTransfer {
    note: Option<Arc<Note>>,
    offset: u64,
    is_encoded: bool,
}

impl NextTransfer {
    pub(super) fn is_idle(&self) -> bool {
        self.note.is_none() && self.offset == 0 && !self.is_encoded
    }

    /// The note for a data connection that is announced now. A client may have sent its command already.
    pub(super) fn announce(&mut self) -> Arc<Note> {
        match self.note.take() {
            Some(note) if Arc::strong_count(&note) == 1 && lock(&note).command.is_some() => note,
            _ => self.note.insert(Arc::default()).clone(),
        }
    }

    /// Takes a command of the control connection.
    pub(super) fn take(&mut self, command: &str, argument: &[u8]) {
        if command == "REST" {
            self.offset = decimal(argument.trim_ascii()).unwrap_or(0);
        } else if command == "MODE" {
            self.is_encoded = !argument.trim_ascii().eq_ignore_ascii_case(b"S");
        } else if let Some(place) = COMMANDS.iter().position(|known| *known == command) {
            let offset = std::mem::take(&mut self.offset);
            *lock(self.note.get_or_insert_default()) = FtpTransfer {
                command: Some(place),
                path: argument.into(),
                offset,
                is_encoded: self.is_encoded,
            };
        } else if matches!(command, "PASV" | "EPSV" | "PORT" | "EPRT") {
            self.note = None;
        }
    }
}

fn lock(note: &Note) -> std::sync::MutexGuard<'_, FtpTransfer> {
    note.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The parser of FTP's data connections.
pub struct FtpData;

/// What it keeps for a flow.
#[derive(Default)]
pub struct FtpDataState {
    /// It is there from the first bytes on, with their direction.
    transfer: Option<(FtpTransfer, Direction)>,
    file: Option<OpenFile>,
    has_emitted: bool,
}

impl FtpDataState {
    fn begin(&mut self, cx: &mut Parse<'_, FtpData>) {
        if self.transfer.is_some() {
            return;
        }
        let transfer = cx.announcement::<Note>().map(|note| lock(&note).clone()).unwrap_or_default();
        cx.emit_head_of(&transfer, Direction::ToClient, || false);
        if cx.wants_files() && transfer.command.is_none_or(|place| place < 4) {
            self.file.insert(cx.open_file(cx.direction(), &transfer.path, b"")).start_at(transfer.offset);
        }
        self.transfer = Some((transfer, cx.direction()));
    }

    fn close(&mut self, has_ended_well: bool, cx: &mut Parse<'_, FtpData>) {
        if let Some((transfer, _)) = self.transfer.as_ref().filter(|_| !self.has_emitted) {
            if let Some(file) = self.file.take() {
                cx.close_file(file, transfer, has_ended_well && !transfer.is_encoded);
            }
            cx.emit(transfer);
            self.has_emitted = true;
        }
    }
}

#[doc(hidden)]
impl Parser for FtpData {
    const PROTOCOL: &'static str = "ftp-data";
    const EVENT: &'static str = "ftp_data";
    const FIELDS: &'static [Field] = FtpTransfer::FIELDS;
    const YIELDS: Yields = Yields::Heads;
    const HAS_FILES: bool = true;
    type Message = FtpTransfer;
    type State = FtpDataState;

    /// A data connection is known only by its announcement.
    fn signatures(&self) -> Vec<Signature> {
        Vec::new()
    }

    fn parse(&mut self, state: &mut FtpDataState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.begin(cx);
        if let (Some((transfer, direction)), Some(file)) = (&state.transfer, &mut state.file)
            && *direction == cx.direction()
        {
            cx.file_data(file, transfer, bytes);
        }
    }

    fn gap(&mut self, state: &mut FtpDataState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.begin(cx);
        if let Some(file) = &mut state.file {
            file.skip(len.unwrap_or(0));
        }
    }

    fn end(&mut self, state: &mut FtpDataState, cx: &mut Parse<'_, Self>) {
        if state.transfer.as_ref().is_some_and(|(_, direction)| *direction == cx.direction()) {
            state.close(true, cx);
        }
    }

    fn finish(&mut self, state: &mut FtpDataState, cx: &mut Parse<'_, Self>) {
        state.close(false, cx);
    }

    fn memory(&self, state: &FtpDataState) -> usize {
        state.file.as_ref().map_or(0, OpenFile::memory)
            + state.transfer.as_ref().map_or(0, |(transfer, _)| transfer.path.capacity())
    }
}
