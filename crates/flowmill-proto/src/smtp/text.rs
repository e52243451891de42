//! The text of the mail that a client is sending, after `DATA` or in the chunks of `BDAT` (RFC 3030).

use flowmill_core::{Direction, Parse};

use super::{Smtp, SmtpEnvelope};
use crate::mail::{Carrier, MailReader};

#[derive(Default)]
pub(super) struct MailText {
    reader: Option<Box<MailReader>>,
    /// The lines of the present call. They are read together, so that modules get a file in few pieces.
    lines: Vec<u8>,
    is_within_line: bool,
    /// The bytes that are still to come of a chunk, and whether that is the last.
    pub chunk_left: u64,
    pub is_last_chunk: bool,
}

fn carrier(envelope: &mut SmtpEnvelope) -> Carrier<'_, SmtpEnvelope> {
    Carrier {
        message: envelope,
        mail: |envelope| envelope.mail.get_or_insert_default(),
        direction: Direction::ToServer,
    }
}

impl MailText {
    pub(super) fn memory(&self) -> usize {
        self.lines.capacity() + self.reader.as_ref().map_or(0, |reader| reader.memory())
    }

    /// Takes a line after `DATA`, or a piece of a long one. A dot at its start is not a part of it (RFC 5321, 4.5.2).
    pub(super) fn add_line(&mut self, line: &[u8]) {
        self.lines
            .extend_from_slice(line.strip_prefix(b".").filter(|_| !self.is_within_line).unwrap_or(line));
        self.is_within_line = !line.ends_with(b"\n");
    }

    pub(super) fn add_to_chunk(&mut self, bytes: &[u8]) {
        self.lines.extend_from_slice(bytes);
        self.chunk_left = self.chunk_left.saturating_sub(bytes.len() as u64);
    }

    pub(super) fn flush(&mut self, envelope: &mut SmtpEnvelope, cx: &mut Parse<'_, Smtp>) {
        if !self.lines.is_empty() {
            self.reader.get_or_insert_default().read(&self.lines, carrier(envelope), cx);
            self.lines.clear();
        }
    }

    pub(super) fn gap(&mut self, envelope: &mut SmtpEnvelope, cx: &mut Parse<'_, Smtp>) {
        if let Some(reader) = &mut self.reader {
            reader.gap(carrier(envelope), cx);
        }
    }

    pub(super) fn finish(
        &mut self,
        has_ended_well: bool,
        envelope: &mut SmtpEnvelope,
        cx: &mut Parse<'_, Smtp>,
    ) {
        self.flush(envelope, cx);
        if let Some(reader) = std::mem::take(self).reader {
            reader.finish(has_ended_well, carrier(envelope), cx);
        }
    }
}
