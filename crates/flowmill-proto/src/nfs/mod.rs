//! NFS 3 and 4, with their files. Of version 2, rules see only the numbers of the calls.

mod fields;
mod message;
mod probe;
mod session;
mod v3;
mod v4;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Signature, Yields};

use crate::common::framing::{Framed, Framer, Resync};
use crate::common::wire::Reader;
use crate::detect::{require, settle};
pub use message::{NfsCall, UnixCredentials};
use session::{Session, Xdr};

/// Over TCP, a mark comes before each fragment of a record (RFC 5531, 11).
const MARK_LEN: usize = 4;
const LAST_FRAGMENT: u8 = 0x80;

/// The NFS parser.
#[derive(Default)]
pub struct Nfs;

/// What the NFS parser keeps for a flow.
#[derive(Default)]
pub struct NfsState {
    framers: [Framer; 2],
    /// By direction, whether the next fragment goes on with a record.
    is_in_record: [bool; 2],
    session: Session,
}

impl NfsState {
    /// Returns whether the fragment could be read.
    fn take_fragment(&mut self, fragment: &[u8], cx: &mut Parse<'_, Nfs>) -> bool {
        let direction = cx.direction();
        if std::mem::replace(&mut self.is_in_record[direction], fragment[0] & LAST_FRAGMENT == 0) {
            self.session.spills[direction] = None;
            self.session.transfers.lose_writes();
            cx.count_limit("nfs.fragmented");
            return true;
        }
        self.session.take(Xdr::new(fragment, MARK_LEN), cx).is_ok()
    }
}

impl Framed<Nfs> for NfsState {
    /// Only data and listings go beyond this.
    const MOST: usize = 128 << 10;
    const TOO_LONG: Option<&'static str> = None;
    const MALFORMED: &'static str = "nfs.malformed";
    const RESYNC: Resync = Resync::AtEachByte;

    fn framers(&mut self) -> &mut [Framer; 2] {
        &mut self.framers
    }

    fn length(&self, bytes: &[u8], _: Direction) -> Result<usize, Probe> {
        require(bytes[0] & !LAST_FRAGMENT == 0)?;
        Ok(MARK_LEN + Reader(bytes).at(1).len(3)?)
    }

    fn is_start(&self, bytes: &[u8], _: Direction) -> Result<(), Probe> {
        require(bytes[0] == LAST_FRAGMENT)?;
        let mut words = Reader(bytes).at(1);
        require(words.len(3)? >= 24 && words.u32()? != 0)?;
        let words = [words.u32()?, words.u32()?, words.u32()?, words.u32()?];
        require(matches!(words, [0, 2, 100_003, 2..=4] | [1, 0, 0, 0] | [1, 0, 6, 1..=400]))
    }

    fn take(&mut self, pdu: &[u8], cx: &mut Parse<'_, Nfs>) {
        if !self.take_fragment(pdu, cx) {
            cx.count_limit(Self::MALFORMED);
        }
    }

    fn take_start(&mut self, start: &[u8], _: usize, cx: &mut Parse<'_, Nfs>) {
        if !self.take_fragment(start, cx) && start.len() == Self::MOST {
            cx.count_limit(Self::MALFORMED);
        }
    }

    fn take_rest(&mut self, bytes: &[u8], offset: usize, cx: &mut Parse<'_, Nfs>) {
        let direction = cx.direction();
        if let Some(spill) = self.session.spills[direction].take() {
            self.session.deliver(&spill, direction, (bytes, offset), cx);
            self.session.spills[direction] = Some(spill);
        }
    }

    fn take_datagram(&mut self, datagram: &[u8], cx: &mut Parse<'_, Nfs>) {
        if self.session.take(Xdr::new(datagram, 0), cx).is_err() {
            cx.count_limit(Self::MALFORMED);
        }
    }

    fn lose(&mut self, cx: &mut Parse<'_, Nfs>) {
        self.is_in_record[cx.direction()] = false;
    }
}

#[doc(hidden)]
impl Parser for Nfs {
    const PROTOCOL: &'static str = "nfs";
    const FIELDS: &'static [Field] = NfsCall::FIELDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] =
        &[("nfs.fragmented", &[]), ("nfs.malformed", &["nfs.malformed_data"])];
    const YIELDS: Yields = Yields::Heads;
    const HAS_FILES: bool = true;
    type Message = NfsCall;
    type State = NfsState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut NfsState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.read(bytes, cx);
    }

    fn unfinished(&mut self, state: &mut NfsState, bytes: &[u8], _: bool, cx: &mut Parse<'_, Self>) {
        state.read_unfinished(bytes, cx);
    }

    fn gap(&mut self, state: &mut NfsState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        if cx.direction() == Direction::ToServer {
            state.session.transfers.lose_writes();
        }
        state.pass_gap(len, cx);
    }

    fn finish(&mut self, state: &mut NfsState, cx: &mut Parse<'_, Self>) {
        state.session.finish(cx);
    }

    fn memory(&self, state: &NfsState) -> usize {
        state.session.memory()
    }
}
