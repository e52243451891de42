//! Cutting a stream into the PDUs of a protocol whose headers give their lengths, and finding them again after a gap.

use flowmill_core::{Direction, Parse, Parser, Probe};

use super::wire::split_up_to;

/// The first byte of a TLS handshake's record.
const TLS_HANDSHAKE: u8 = 0x16;

/// Where one direction stands.
#[derive(Clone, Copy, Default)]
pub(crate) struct Framer {
    /// The bytes that are still to come of a PDU whose start has been taken, and the offset of the next in it.
    left: usize,
    offset: usize,
    is_lost: bool,
    /// While it is lost, a bit for each offset in the gathered bytes at which a segment has started.
    segment_starts: u64,
}

impl Framer {
    pub(crate) fn is_idle(&self) -> bool {
        self.left == 0 && !self.is_lost
    }

    /// Moves on to the next segment among the gathered bytes, and returns how far away that is.
    fn next_segment(&mut self) -> usize {
        if self.segment_starts == 0 {
            return usize::MAX;
        }
        let distance = self.segment_starts.trailing_zeros();
        self.segment_starts = self.segment_starts >> distance & !1;
        distance as usize
    }
}

/// Where the next PDU is looked for once the place is lost.
#[derive(PartialEq)]
pub(crate) enum Resync {
    AtEachByte,
    /// Its header says too little to be told from data, so only the starts of segments are tried.
    AtSegments,
}

/// The state of a parser `P` for such a protocol. In these methods, [`Probe::NeedMore`] means that the bytes are too few.
#[allow(unused_variables)]
pub(crate) trait Framed<P: Parser> {
    /// The most bytes of a PDU that are gathered.
    const MOST: usize;
    /// The limit that a longer one counts as, unless it is read as it comes.
    const TOO_LONG: Option<&'static str>;
    /// The limit that bytes count as which are no PDU, since what follows them is not read as its receiver may read it.
    const MALFORMED: &'static str;
    const RESYNC: Resync;
    /// Whether a TLS record in place of a PDU hands the flow over.
    const MAY_START_TLS: bool = false;

    fn framers(&mut self) -> &mut [Framer; 2];

    /// The whole length of the PDU that `bytes` start with, which is at least 1.
    fn length(&self, bytes: &[u8], direction: Direction) -> Result<usize, Probe>;

    /// Whether bytes at an unknown place are very likely the start of a PDU.
    fn is_start(&self, bytes: &[u8], direction: Direction) -> Result<(), Probe>;

    fn take(&mut self, pdu: &[u8], cx: &mut Parse<'_, P>);

    /// Takes the first bytes of a PDU with `len` bytes, which is too long to gather or has been cut.
    fn take_start(&mut self, start: &[u8], len: usize, cx: &mut Parse<'_, P>) {}

    /// Takes later bytes of that PDU, which lie at `offset` in it.
    fn take_rest(&mut self, bytes: &[u8], offset: usize, cx: &mut Parse<'_, P>) {}

    /// The default takes a datagram for whole PDUs, framed as in a stream.
    fn take_datagram(&mut self, mut datagram: &[u8], cx: &mut Parse<'_, P>) {
        while !datagram.is_empty() {
            match self.length(datagram, cx.direction()).ok().and_then(|len| datagram.split_off(..len)) {
                Some(pdu) => self.take(pdu, cx),
                None => return cx.count_limit(Self::MALFORMED),
            }
        }
    }

    /// Learns that whole PDUs may have been lost.
    fn lose(&mut self, cx: &mut Parse<'_, P>) {}

    /// Whether the rest of the flow is not to be read.
    fn is_over(&self) -> bool {
        false
    }

    fn read(&mut self, mut bytes: &[u8], cx: &mut Parse<'_, P>) {
        if !cx.flow().is_tcp() {
            return self.take_datagram(bytes, cx);
        }
        let direction = cx.direction();
        while !bytes.is_empty() && !self.is_over() {
            let framer @ Framer { left, offset, is_lost, .. } = self.framers()[direction];
            if left > 0 {
                let piece = split_up_to(&mut bytes, left);
                self.framers()[direction] =
                    Framer { left: left - piece.len(), offset: offset + piece.len(), ..framer };
                self.take_rest(piece, offset, cx);
                continue;
            } else if Self::MAY_START_TLS && !is_lost && bytes[0] == TLS_HANDSHAKE {
                cx.hand_over(Some("tls"));
                return cx.pass_on(direction, bytes);
            }
            let likely = if is_lost { self.is_start(bytes, direction) } else { Ok(()) };
            match likely.and_then(|()| self.length(bytes, direction)) {
                Ok(len) if bytes.len() < len.min(Self::MOST) => {
                    self.framers()[direction] = Framer::default();
                    return cx.need_more(bytes, len.min(Self::MOST));
                }
                Ok(len) => self.take_pdu(split_up_to(&mut bytes, len.clamp(1, Self::MOST)), len, cx),
                Err(Probe::NeedMore) => {
                    self.framers()[direction].segment_starts |=
                        u64::from(is_lost).unbounded_shl(bytes.len() as u32);
                    return cx.need_more(bytes, bytes.len() + 1);
                }
                Err(_) => {
                    if !std::mem::replace(&mut self.framers()[direction].is_lost, true) {
                        cx.count_limit(Self::MALFORMED);
                        self.lose(cx);
                    }
                    let passed = if Self::RESYNC == Resync::AtEachByte {
                        1
                    } else {
                        self.framers()[direction].next_segment()
                    };
                    split_up_to(&mut bytes, passed);
                }
            }
        }
        if self.is_over() {
            cx.stop();
        }
    }

    /// Takes what there is of a PDU with `len` bytes.
    fn take_pdu(&mut self, start: &[u8], len: usize, cx: &mut Parse<'_, P>) {
        let left = len.saturating_sub(start.len());
        self.framers()[cx.direction()] = Framer { left, offset: start.len(), ..Framer::default() };
        if left == 0 {
            return self.take(start, cx);
        }
        if let Some(name) = Self::TOO_LONG.filter(|_| len > Self::MOST) {
            cx.count_limit(name);
        }
        self.take_start(start, len, cx);
    }

    /// Takes the bytes before a gap or the flow's end.
    fn read_unfinished(&mut self, bytes: &[u8], cx: &mut Parse<'_, P>) {
        if !self.framers()[cx.direction()].is_lost
            && let Ok(len) = self.length(bytes, cx.direction())
        {
            self.take_pdu(bytes, len, cx);
        }
    }

    fn pass_gap(&mut self, len: Option<u64>, cx: &mut Parse<'_, P>) {
        let framer = &mut self.framers()[cx.direction()];
        match len.and_then(|len| usize::try_from(len).ok()).filter(|&len| len <= framer.left) {
            Some(len) => *framer = Framer { left: framer.left - len, offset: framer.offset + len, ..*framer },
            None => {
                *framer = Framer { is_lost: true, ..Framer::default() };
                self.lose(cx);
            }
        }
    }
}
