//! TFTP (RFC 1350, 2347 and 2348). A transfer is mostly a flow of its own, which its request announces.

mod fields;
mod message;
mod probe;

use std::sync::Arc;

use flowmill_core::{Field, OpenFile, Parse, Parser, Probe, Sample, Signature, Yields};
use flowmill_packet::Transport;

use crate::common::text::decimal;
use crate::common::wire::{Reader, Short};
use crate::detect::settle;
pub use message::TftpRequest;

const READ: u16 = 1;
const WRITE: u16 = 2;
const DATA: u16 = 3;
const ERROR: u16 = 5;
const OPTIONS_ACCEPTED: u16 = 6;
const DEFAULT_BLOCK_LEN: usize = 512;

/// The TFTP parser.
#[derive(Default)]
pub struct Tftp;

/// What the TFTP parser keeps for a flow.
#[derive(Default)]
pub struct TftpState {
    request: Option<Arc<TftpRequest>>,
    file: Option<OpenFile>,
    block_len: Option<usize>,
    /// The highest block so far, counted on where the numbers on the wire wrap around.
    highest: u64,
    /// The file's length, once its short last block has come.
    len: Option<u64>,
    has_ended: bool,
}

impl TftpState {
    fn take(&mut self, mut packet: Reader<'_>, cx: &mut Parse<'_, Tftp>) -> Result<(), Short> {
        match packet.u16()? {
            code @ (READ | WRITE) => {
                let file = packet.until(0)?.into();
                let request = Arc::new(TftpRequest {
                    is_write: code == WRITE,
                    file,
                    mode: packet.until(0)?.to_ascii_lowercase(),
                });
                self.close(false, cx);
                cx.emit(&request);
                let port = cx.flow().sender(cx.direction()).port();
                cx.expect_flow_with(
                    Tftp::PROTOCOL,
                    Transport::UDP,
                    cx.direction().reverse(),
                    port,
                    request.clone(),
                );
                *self = Self { request: Some(request), ..Self::default() };
            }
            OPTIONS_ACCEPTED => {
                while !packet.is_empty() {
                    let (name, value) = (packet.until(0)?, packet.until(0)?);
                    if name.eq_ignore_ascii_case(b"blksize") && self.highest == 0 {
                        self.block_len =
                            decimal(value).filter(|len| (8..=65_464).contains(len)).map(|len| len as usize);
                    }
                }
            }
            DATA if cx.wants_files() && !self.has_ended => self.take_block(packet.u16()?, packet.0, cx),
            ERROR => self.close(false, cx),
            _ => {}
        }
        Ok(())
    }

    fn take_block(&mut self, number: u16, bytes: &[u8], cx: &mut Parse<'_, Tftp>) {
        let step = number.wrapping_sub(self.highest as u16) as i16;
        let Some(block @ 1..) = self.highest.checked_add_signed(step.into()) else { return };
        self.highest = self.highest.max(block);
        // Without the options, a longer block shows the length that was agreed on.
        let block_len = *self.block_len.get_or_insert(bytes.len().max(DEFAULT_BLOCK_LEN));
        let offset = (block - 1) * block_len as u64;
        let request = self.request.get_or_insert_with(|| cx.announcement().unwrap_or_default());
        let file = self.file.get_or_insert_with(|| cx.open_file(cx.direction(), &request.file, b""));
        cx.file_data_at(file, request, offset, bytes);
        if bytes.len() < block_len {
            self.len = Some(offset + bytes.len() as u64);
        }
        if self.len.is_some_and(|len| file.end() >= len) {
            self.close(true, cx);
        }
    }

    fn close(&mut self, has_ended_well: bool, cx: &mut Parse<'_, Tftp>) {
        if let Some((file, request)) = self.file.take().zip(self.request.as_ref()) {
            cx.close_file(file, request, has_ended_well);
            self.has_ended = true;
        }
    }
}

#[doc(hidden)]
impl Parser for Tftp {
    const PROTOCOL: &'static str = "tftp";
    const HOME_PORT: Option<u16> = Some(69);
    const FIELDS: &'static [Field] = TftpRequest::FIELDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] = &[("tftp.malformed", &[])];
    const YIELDS: Yields = Yields::Messages;
    const HAS_FILES: bool = true;
    const EXPECTS_FLOWS: bool = true;
    type Message = TftpRequest;
    type State = TftpState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut TftpState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        if state.take(Reader(bytes), cx).is_err() {
            cx.count("tftp.malformed");
        }
    }

    fn finish(&mut self, state: &mut TftpState, cx: &mut Parse<'_, Self>) {
        state.close(false, cx);
    }

    fn memory(&self, state: &TftpState) -> usize {
        state.file.as_ref().map_or(0, OpenFile::memory)
            + state.request.as_ref().map_or(0, |request| request.file.len() + request.mode.len())
    }
}
