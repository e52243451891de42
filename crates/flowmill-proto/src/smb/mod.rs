//! SMB 1 to 3, with the logins, the files and the DCE/RPC calls in it. What SMB3 encrypts is passed over.

mod connection;
mod fields;
mod message;
mod names;
mod probe;
mod security;
mod v1;
mod v2;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Signature, Yields};

use crate::common::framing::{Framed, Framer, Resync};
use crate::common::wire::{Reader, Short};
use crate::detect::{require, settle};
use connection::Connection;
pub use message::{NtlmLogin, SmbExchange};

/// Each PDU has the header of a NetBIOS session's message: a type and a length (RFC 1002, 4.3.1).
const PREFIX_LEN: usize = 4;

/// The SMB parser.
#[derive(Default)]
pub struct Smb;

/// What the SMB parser keeps for a flow.
#[derive(Default)]
pub struct SmbState {
    framers: [Framer; 2],
    connection: Connection,
}

impl SmbState {
    fn take_commands(&mut self, pdu: &[u8], cx: &mut Parse<'_, Smb>) -> Result<(), Short> {
        self.connection.spills[cx.direction()] = None;
        match pdu {
            [0, _, _, _, 0xFF, b'S', b'M', b'B', ..] => self.connection.take_smb1(pdu, PREFIX_LEN, cx),
            [0, _, _, _, 0xFE, b'S', b'M', b'B', ..] => self.connection.take_smb2(pdu, PREFIX_LEN, cx),
            [0, _, _, _, 0xFC, b'S', b'M', b'B', ..] => {
                cx.count_limit("smb.compressed");
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

impl Framed<Smb> for SmbState {
    /// Only the data of a read or a write goes beyond this.
    const MOST: usize = 128 << 10;
    const TOO_LONG: Option<&'static str> = None;
    const MALFORMED: &'static str = "smb.malformed";
    const RESYNC: Resync = Resync::AtEachByte;

    fn framers(&mut self) -> &mut [Framer; 2] {
        &mut self.framers
    }

    fn length(&self, bytes: &[u8], _: Direction) -> Result<usize, Probe> {
        require(matches!(bytes[0], 0 | 0x81..=0x85))?;
        Ok(PREFIX_LEN + Reader(bytes).at(1).len(3)?)
    }

    fn is_start(&self, bytes: &[u8], _: Direction) -> Result<(), Probe> {
        require(bytes[0] == 0)?;
        require(matches!(Reader(bytes).at(PREFIX_LEN).array()?, [0xFC..=0xFF, b'S', b'M', b'B']))
    }

    fn take(&mut self, pdu: &[u8], cx: &mut Parse<'_, Smb>) {
        if self.take_commands(pdu, cx).is_err() {
            cx.count_limit(Self::MALFORMED);
        }
    }

    fn take_start(&mut self, start: &[u8], _: usize, cx: &mut Parse<'_, Smb>) {
        if self.take_commands(start, cx).is_err() && start.len() == Self::MOST {
            cx.count_limit("smb.too_long");
        }
    }

    fn take_rest(&mut self, bytes: &[u8], offset: usize, cx: &mut Parse<'_, Smb>) {
        let direction = cx.direction();
        if let Some(spill) = self.connection.spills[direction].take() {
            self.connection.deliver(&spill.owner, direction, spill.share(bytes, offset), cx);
            self.connection.spills[direction] = Some(spill);
        }
    }
}

#[doc(hidden)]
impl Parser for Smb {
    const PROTOCOL: &'static str = "smb";
    const RULE_NAMES: &'static [&'static str] = &["dcerpc"];
    const FIELDS: &'static [Field] = SmbExchange::FIELDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] = &[
        ("smb.compressed", &[]),
        ("smb.malformed", &["smb.malformed_data"]),
        ("smb.too_long", &[]),
        ("smb.too_many_pipes", &[]),
    ];
    const YIELDS: Yields = Yields::Heads;
    const HAS_FILES: bool = true;
    type Message = SmbExchange;
    type State = SmbState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut SmbState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.read(bytes, cx);
    }

    fn unfinished(&mut self, state: &mut SmbState, bytes: &[u8], _: bool, cx: &mut Parse<'_, Self>) {
        state.read_unfinished(bytes, cx);
    }

    fn gap(&mut self, state: &mut SmbState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.connection.lose(cx.direction());
        state.pass_gap(len, cx);
    }

    fn finish(&mut self, state: &mut SmbState, cx: &mut Parse<'_, Self>) {
        state.connection.finish(cx);
    }

    fn memory(&self, state: &SmbState) -> usize {
        state.connection.memory()
    }
}
