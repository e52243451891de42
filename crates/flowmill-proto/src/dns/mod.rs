//! DNS over UDP and TCP (RFC 1035), and its local relatives mDNS (RFC 6762) and LLMNR (RFC 4795).

mod fields;
mod message;
mod read;
mod resync;

use flowmill_core::{Field, Parse, Parser, Probe, Sample, Signature};

use crate::detect::{Judged, at, netbios_name, only_if, require, role, settle};
use crate::wire::{Partial, Reader, split_up_to};
pub use message::{DnsData, DnsMessage, DnsQuestion, DnsRecord};
use resync::Resync;

/// DNS itself, as an index of `FLAVOURS`.
pub const UNICAST: usize = 0;
/// Multicast DNS.
pub const MDNS: usize = 1;
/// Link-local multicast name resolution.
pub const LLMNR: usize = 2;
/// They share one format, so their ports tell them apart.
const FLAVOURS: [(&str, u16); 3] = [("dns", 53), ("mdns", 5353), ("llmnr", 5355)];

/// The parser for one of the three.
#[derive(Default)]
pub struct Dns<const FLAVOUR: usize> {
    message: DnsMessage,
}

/// What the DNS parser keeps for a TCP flow.
#[derive(Default)]
pub struct DnsState([Half; 2]);

#[derive(Default)]
struct Half {
    length: Partial<2>,
    /// What is missing of the message under way, and what has come of it. A gap leaves nothing of that.
    left: usize,
    gathered: Vec<u8>,
    is_ruined: bool,
    /// Present while the next message is searched for.
    resync: Option<Box<Resync>>,
}

/// Judges a message of `len` bytes by its start. On the protocol's own port a sound question is enough.
/// Elsewhere a datagram must be sound throughout.
fn judge(message: &[u8], len: usize, is_at_home: bool) -> Judged {
    let mut reader = Reader(message).at(2);
    let (flags, questions) = (reader.u16()?, reader.len(2)?);
    let records = reader.len(2)? + reader.len(2)? + reader.len(2)?;
    require(matches!(flags >> 11 & 15, 0..=2 | 4..=6) && 12 + 5 * questions <= len)?;
    // A bare header can only be a refusal.
    require(questions + records > 0 || flags >= 0x8000 && flags & 15 != 0)?;
    let probe = role(flags < 0x8000);
    if questions == 1 || is_at_home && (1..=64).contains(&questions) {
        while let label @ 1.. = reader.len(1)? {
            require(label < 64)?;
            reader.take(label)?;
        }
        // mDNS asks for a unicast answer with the top bit of the class.
        let is_known_class = matches!(reader.at(2).u16()? & 0x7FFF, 1 | 3 | 4 | 254 | 255);
        if is_at_home && (is_known_class || questions == 1)
            || is_known_class && message.len() < len && records < 256
        {
            return Ok(probe);
        }
        require(is_known_class)?;
    } else {
        require(is_at_home && questions == 0)?;
    }
    only_if(read::is_sound(Reader(message).take(len)?), probe)
}

impl<const FLAVOUR: usize> Dns<FLAVOUR> {
    fn emit(&mut self, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let is_whole = self.message.load(bytes);
        if !is_whole {
            cx.count("dns.malformed");
        }
        if is_whole || self.message.questions().len() > 0 {
            cx.preview(&self.message, cx.direction(), || false);
            cx.emit(&self.message);
        }
    }

    fn read_stream(&mut self, half: &mut Half, mut bytes: &[u8], cx: &mut Parse<'_, Self>) {
        if let Some(mut resync) = half.resync.take() {
            match resync.search(bytes) {
                Some(found) => self.read_stream(half, found, cx),
                None => half.resync = Some(resync),
            }
            return;
        }
        while !bytes.is_empty() {
            if half.left == 0 {
                half.left = half.length.fill(&mut bytes).map_or(0, u16::from_be_bytes).into();
                half.is_ruined = false;
                continue;
            }
            let piece = split_up_to(&mut bytes, half.left);
            half.left -= piece.len();
            if half.is_ruined {
            } else if half.left == 0 && half.gathered.is_empty() {
                self.emit(piece, cx);
            } else {
                half.gathered.extend_from_slice(piece);
                if half.left == 0 {
                    self.emit(&half.gathered, cx);
                    half.gathered.clear();
                }
            }
        }
    }
}

#[doc(hidden)]
impl<const FLAVOUR: usize> Parser for Dns<FLAVOUR> {
    const PROTOCOL: &'static str = FLAVOURS[FLAVOUR].0;
    const FIELDS: &'static [Field] = fields::DECLARED;
    type Message = DnsMessage;
    type State = DnsState;

    fn signatures(&self) -> Vec<Signature> {
        // The upper bytes of the number of questions, and of additional records.
        let header = |signature: Signature, start: usize| {
            signature
                .at(start + 4, [0])
                .byte(start + 5, |count| count <= 64)
                .byte(start + 10, |high| high < 16)
        };
        vec![header(Signature::datagram([]), 0), header(Signature::stream([]), 2)]
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        let flavour = FLAVOURS.iter().position(|&(_, port)| sample.has_port(port));
        if flavour.unwrap_or(UNICAST) != FLAVOUR || flavour.is_none() && netbios_name(at(sample, 12)).is_ok()
        {
            return Probe::No;
        }
        let mut message = at(sample, 0);
        let len = if sample.is_datagram() { message.0.len() } else { message.len(2).unwrap_or_default() };
        settle(judge(message.0, len, flavour.is_some()))
    }

    fn parse(&mut self, state: &mut DnsState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        match cx.flow().transport() {
            flowmill_packet::Transport::TCP => self.read_stream(&mut state.0[cx.direction()], bytes, cx),
            _ => self.emit(bytes, cx),
        }
    }

    fn gap(&mut self, state: &mut DnsState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        let half = &mut state.0[cx.direction()];
        if half.gathered.len() > 12 {
            self.emit(&half.gathered, cx);
        }
        *half = match len.and_then(|len| (half.left as u64).checked_sub(len)) {
            Some(left) => Half { left: left as usize, is_ruined: true, ..Half::default() },
            None => Half { resync: Some(Box::default()), ..Half::default() },
        };
    }

    fn memory(&self, state: &DnsState) -> usize {
        state
            .0
            .iter()
            .map(|half| half.gathered.capacity() + half.resync.as_deref().map_or(0, Resync::memory))
            .sum()
    }

    fn finish(&mut self, state: &mut DnsState, cx: &mut Parse<'_, Self>) {
        state.0.iter().filter(|half| half.gathered.len() > 12).for_each(|half| self.emit(&half.gathered, cx));
    }

    #[inline]
    fn is_idle(&self, state: &DnsState) -> bool {
        state.0.iter().all(|half| half.left == 0 && half.length.is_empty() && half.resync.is_none())
    }
}
