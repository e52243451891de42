//! DNP3 over TCP and UDP (IEEE 1815).

mod fields;
mod layouts;
mod link;
mod message;
mod objects;
mod probe;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Shorthand, Signature, Yields};

use crate::common::framing::{Framed, Framer, Resync};
use crate::common::wire::Reader;
use crate::detect::{require, settle};
use link::{HEADER_LEN, START, blocks, checked, frame_len};
pub use message::Dnp3Message;
pub use objects::{Dnp3Object, Dnp3Point};

/// The longest fragment that is joined. Devices use 2,048 bytes unless both ends are set to more.
const MOST_FRAGMENT: usize = 16_000;
/// The bits of a transport header.
const FINAL: u8 = 0x80;
const FIRST: u8 = 0x40;
const SEQUENCE: u8 = 0x3F;

/// The DNP3 parser.
#[derive(Default)]
pub struct Dnp3;

/// What the DNP3 parser keeps for a flow.
#[derive(Default)]
pub struct Dnp3State {
    framers: [Framer; 2],
    /// The fragment that each direction is sending, and the sequence number of its last segment.
    fragments: [Option<(Vec<u8>, u8)>; 2],
}

impl Dnp3State {
    /// Adds a transport segment, and returns the fragment that it ends (IEEE 1815, 8.3).
    fn join(&mut self, segment: &[u8], cx: &mut Parse<'_, Dnp3>) -> Option<Vec<u8>> {
        let (&header, data) = segment.split_first()?;
        let sequence = header & SEQUENCE;
        let open = &mut self.fragments[cx.direction()];
        let mut fragment = match open.take() {
            _ if header & FIRST != 0 => Vec::new(),
            Some((fragment, last)) if sequence == (last + 1) & SEQUENCE => fragment,
            // A receiver discards a repeated segment and goes on.
            Some(repeated) if sequence == repeated.1 => {
                *open = Some(repeated);
                return None;
            }
            _ => return None,
        };
        if fragment.len() + data.len() > MOST_FRAGMENT {
            cx.count_limit("dnp3.too_long_reassembly");
            return None;
        }
        fragment.extend_from_slice(data);
        if header & FINAL != 0 {
            return Some(fragment);
        }
        cx.grew(data.len() as isize);
        *open = Some((fragment, sequence));
        None
    }
}

impl Framed<Dnp3> for Dnp3State {
    const MOST: usize = 292;
    const TOO_LONG: Option<&'static str> = None;
    const MALFORMED: &'static str = "dnp3.malformed";
    const RESYNC: Resync = Resync::AtEachByte;

    fn framers(&mut self) -> &mut [Framer; 2] {
        &mut self.framers
    }

    fn length(&self, bytes: &[u8], _: Direction) -> Result<usize, Probe> {
        let [start @ .., len] = Reader(bytes).array::<3>()?;
        require(start == START).map(|()| frame_len(len).unwrap_or(HEADER_LEN))
    }

    fn is_start(&self, bytes: &[u8], _: Direction) -> Result<(), Probe> {
        require(bytes[0] == START[0] && checked(Reader(bytes).take(HEADER_LEN)?).is_some())
    }

    fn take(&mut self, frame: &[u8], cx: &mut Parse<'_, Dnp3>) {
        let Some(&[_, _, len, link_control, to_low, to_high, from_low, from_high]) =
            checked(&frame[..HEADER_LEN])
        else {
            return cx.count_limit("dnp3.bad_link_crc");
        };
        if frame_len(len).is_none() {
            return cx.count_limit("dnp3.len_too_small");
        }
        let Some(segment) = blocks(frame).collect::<Option<Vec<&[u8]>>>() else {
            return cx.count_limit("dnp3.bad_transport_crc");
        };
        let Some(data) = self.join(&segment.concat(), cx) else { return };
        let mut message = Dnp3Message {
            source: u16::from_le_bytes([from_low, from_high]),
            destination: u16::from_le_bytes([to_low, to_high]),
            data,
            link_control,
            transaction: cx.new_transaction(),
            ..Dnp3Message::default()
        };
        if let Err(limit) = message.read() {
            cx.count_limit(limit);
        }
        cx.emit(&message);
    }

    fn lose(&mut self, cx: &mut Parse<'_, Dnp3>) {
        self.fragments[cx.direction()] = None;
    }
}

#[doc(hidden)]
impl Parser for Dnp3 {
    const PROTOCOL: &'static str = "dnp3";
    const FIELDS: &'static [Field] = Dnp3Message::FIELDS;
    const SHORTHANDS: &'static [Shorthand] =
        &[("dnp3_obj", fields::expand_object), ("dnp3_ind", fields::expand_indications)];
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] = &[
        ("dnp3.bad_link_crc", &[]),
        ("dnp3.bad_transport_crc", &[]),
        ("dnp3.len_too_small", &[]),
        ("dnp3.malformed", &[]),
        ("dnp3.too_long_reassembly", &[]),
        ("dnp3.too_many_objects", &[]),
        ("dnp3.too_many_points", &[]),
        ("dnp3.unknown_object", &[]),
    ];
    const YIELDS: Yields = Yields::Messages;
    type Message = Dnp3Message;
    type State = Dnp3State;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut Dnp3State, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.read(bytes, cx);
    }

    fn unfinished(&mut self, state: &mut Dnp3State, bytes: &[u8], _: bool, cx: &mut Parse<'_, Self>) {
        state.read_unfinished(bytes, cx);
    }

    fn gap(&mut self, state: &mut Dnp3State, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.pass_gap(len, cx);
    }

    fn is_idle(&self, state: &Dnp3State) -> bool {
        state.fragments.iter().all(Option::is_none) && state.framers.iter().all(Framer::is_idle)
    }

    fn memory(&self, state: &Dnp3State) -> usize {
        state.fragments.iter().flatten().map(|open| open.0.capacity()).sum()
    }
}
