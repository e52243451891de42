//! NFS 3 and 4, with their files. Of version 2, rules see only the numbers of the calls.

mod fields;
mod message;
mod probe;
mod record;
mod session;
mod v3;
mod v4;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Signature, Yields};

use crate::common::framing::{Framed, Framer, Resync};
use crate::common::wire::Reader;
use crate::detect::{require, settle};
pub use message::{NfsCall, UnixCredentials};
use record::{LAST_FRAGMENT, MARK_LEN, Record};
use session::{Session, Xdr};

/// The NFS parser.
#[derive(Default)]
pub struct Nfs;

/// What the NFS parser keeps for a flow.
#[derive(Default)]
pub struct NfsState {
    framers: [Framer; 2],
    /// By direction, the record under way, if that has several fragments.
    records: [Option<Record>; 2],
    session: Session,
}

impl NfsState {
    /// Takes the first bytes of a fragment with `len` bytes.
    fn take_fragment(&mut self, start: &[u8], len: usize, cx: &mut Parse<'_, Nfs>) {
        let direction = cx.direction();
        // The end of the last record may have been lost.
        if self.records[direction].as_ref().is_some_and(|record| record.is_last) {
            self.end_record(direction, cx);
        }
        if self.records[direction].is_none() && start[0] & LAST_FRAGMENT != 0 {
            return self.read_start(start, start.len() == len, cx);
        }
        self.records[direction].get_or_insert_with(Record::new).enter_fragment(start[0], len);
        self.take_rest(&start[MARK_LEN..], MARK_LEN, cx);
    }

    /// Reads the first bytes of a record. They may be too few because of a gap, which is no fault of theirs.
    fn read_start(&mut self, start: &[u8], is_whole: bool, cx: &mut Parse<'_, Nfs>) {
        if self.session.take(Xdr::new(start, MARK_LEN), cx).is_err()
            && (is_whole || start.len() >= Self::MOST)
        {
            cx.count_limit(Self::MALFORMED);
        }
    }

    fn end_record(&mut self, direction: Direction, cx: &mut Parse<'_, Nfs>) {
        if let Some(start) = self.records[direction].take().and_then(|record| record.start) {
            self.read_start(&start, false, cx);
        }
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
        self.take_fragment(pdu, pdu.len(), cx);
    }

    fn take_start(&mut self, start: &[u8], len: usize, cx: &mut Parse<'_, Nfs>) {
        self.take_fragment(start, len, cx);
    }

    fn take_rest(&mut self, bytes: &[u8], mut offset: usize, cx: &mut Parse<'_, Nfs>) {
        let direction = cx.direction();
        if let Some(record) = &mut self.records[direction] {
            offset = offset.saturating_add(record.shift);
            if let Some(mut start) = record.start.take() {
                let follows = offset == start.len();
                if follows {
                    start.extend_from_slice(bytes);
                }
                let is_whole = record.is_last && start.len() == record.end;
                if follows && !is_whole && start.len() < Self::MOST {
                    record.start = Some(start);
                } else {
                    self.read_start(&start, is_whole, cx);
                }
                if follows {
                    return;
                }
            }
        }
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
        self.end_record(cx.direction(), cx);
    }
}

#[doc(hidden)]
impl Parser for Nfs {
    const PROTOCOL: &'static str = "nfs";
    const FIELDS: &'static [Field] = NfsCall::FIELDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] =
        &[("nfs.malformed", &["nfs.malformed_data"])];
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
        let starts = state.records.iter().flatten().flat_map(|record| &record.start);
        state.session.memory() + starts.map(Vec::capacity).sum::<usize>()
    }
}
