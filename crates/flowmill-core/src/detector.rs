//! How a protocol is recognised.

use flowmill_packet::Side;

use crate::flow::Flow;

/// A set of byte values.
#[doc(hidden)]
pub type ByteSet = [bool; 256];

/// Bytes by which a protocol may be recognised. Its probe has the last word.
///
/// All signatures are tested at once on their first twelve bytes, so the more that a signature says of
/// those, the less other traffic costs.
#[derive(Clone, Debug)]
#[must_use]
pub struct Signature {
    #[doc(hidden)]
    pub prefix: Vec<u8>,
    /// What must hold after the prefix, by offset.
    #[doc(hidden)]
    pub conditions: Vec<(usize, ByteSet)>,
    #[doc(hidden)]
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Place {
    StreamStart,
    InStream,
    Datagram,
}

impl Signature {
    /// A TCP stream, in either direction, that starts with `prefix`. An empty one fits every stream.
    /// While a flow is undecided, the starts of its first eight segments each way are tried too.
    pub fn stream(prefix: impl AsRef<[u8]>) -> Self {
        Self { prefix: prefix.as_ref().to_vec(), conditions: Vec::new(), place: Place::StreamStart }
    }

    /// A message that starts with `prefix`, at the start of a TCP stream or within it: in the first
    /// 64 KiB after a midstream pickup or a gap, behind a preamble of up to 256 bytes, or at the start of a line in
    /// the text with which a server opens.
    /// The prefix must not be empty, and what the probe accepts must be too long to occur by chance.
    pub fn message(prefix: impl AsRef<[u8]>) -> Self {
        Self { place: Place::InStream, ..Self::stream(prefix) }
    }

    /// A UDP datagram that starts with `prefix`, among the first eight in its direction.
    pub fn datagram(prefix: impl AsRef<[u8]>) -> Self {
        Self { place: Place::Datagram, ..Self::stream(prefix) }
    }

    /// Also wants `bytes` at `offset`.
    pub fn at(self, offset: usize, bytes: impl AsRef<[u8]>) -> Self {
        (offset..).zip(bytes.as_ref()).fold(self, |this, (at, &wanted)| this.byte(at, |byte| byte == wanted))
    }

    /// Also wants the byte at `offset` to be one that `fits`.
    pub fn byte(mut self, offset: usize, fits: impl Fn(u8) -> bool) -> Self {
        self.conditions.push((offset, std::array::from_fn(|byte| fits(byte as u8))));
        self
    }
}

/// Payload that fits one of a protocol's signatures, and where it was seen.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    #[doc(hidden)]
    pub bytes: &'a [u8],
    #[doc(hidden)]
    pub peer: &'a [u8],
    #[doc(hidden)]
    pub flow: &'a Flow,
    #[doc(hidden)]
    pub sender: Side,
    #[doc(hidden)]
    pub is_opening: bool,
    #[doc(hidden)]
    pub is_cut_short: bool,
}

impl<'a> Sample<'a> {
    /// A whole datagram, or up to 2,048 bytes of a stream. They are at least as long as the signature.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The bytes of the opposite stream for which some probe still needs more.
    #[inline]
    pub fn peer(&self) -> &'a [u8] {
        self.peer
    }

    /// Whether the bytes are a datagram.
    #[inline]
    pub fn is_datagram(&self) -> bool {
        !self.flow.is_tcp()
    }

    /// Whether the bytes are known to be the first of their stream.
    #[inline]
    pub fn is_opening(&self) -> bool {
        self.is_opening
    }

    /// Whether a gap or the flow's end follows the bytes. A probe that has needed more of a stream's first bytes is asked
    /// once more then.
    #[inline]
    pub fn is_cut_short(&self) -> bool {
        self.is_cut_short
    }

    /// The sender's port, and the receiver's.
    #[inline]
    pub fn ports(&self) -> [u16; 2] {
        [self.sender, self.sender.other()].map(|side| self.flow.key.port(side))
    }

    /// Whether either end has `port`. Use it to tell look-alikes apart, not as evidence alone.
    #[inline]
    pub fn has_port(&self, port: u16) -> bool {
        self.ports().contains(&port)
    }
}

/// A probe's opinion. If several say yes, the protocol that was added last gets the flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Probe {
    /// Not this protocol.
    No,
    /// Too few bytes to say. For a datagram, or after 2,048 bytes, it means no.
    NeedMore,
    /// This protocol, if a different datagram of the flow gives the same number, such as a session's id.
    /// For a stream it means no.
    Likely(u32),
    /// This protocol, from either end.
    Yes,
    /// This protocol, as a client speaks it.
    FromClient,
    /// This protocol, as a server speaks it.
    FromServer,
}

/// What a flow may go on to after it has its label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Sequel {
    Nothing,
    Only(&'static str),
    Anything,
    /// What its parser hands it over to.
    Parsed,
}

/// A protocol that is recognised and not parsed.
///
/// ```
/// # use flowmill_core::{Detector, Probe, Signature};
/// let svn = Detector::new("svn", [Signature::stream("( success ( 2 2 ")], |_| Probe::FromServer);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Detector {
    #[doc(hidden)]
    pub protocol: &'static str,
    #[doc(hidden)]
    pub rule_names: &'static [&'static str],
    #[doc(hidden)]
    pub signatures: Vec<Signature>,
    #[doc(hidden)]
    pub probe: fn(&Sample<'_>) -> Probe,
    #[doc(hidden)]
    pub sequel: Sequel,
}

impl Detector {
    /// `protocol` is in lower case. `probe` judges what fits one of the signatures.
    pub fn new(
        protocol: &'static str,
        signatures: impl IntoIterator<Item = Signature>,
        probe: fn(&Sample<'_>) -> Probe,
    ) -> Self {
        let signatures = signatures.into_iter().collect();
        Self { protocol, rule_names: &[], signatures, probe, sequel: Sequel::Nothing }
    }

    /// Sets the [further names](crate::Parser::RULE_NAMES) by which rules mean it.
    pub fn rule_names(self, rule_names: &'static [&'static str]) -> Self {
        Self { rule_names, ..self }
    }

    /// Keeps looking for another protocol, as after STARTTLS, for 4 KiB or 32 datagrams each way.
    pub fn upgrades_to(self, protocol: &'static str) -> Self {
        Self { sequel: Sequel::Only(protocol), ..self }
    }

    /// Keeps looking for any other protocol for as long, as behind a proxy's handshake.
    pub fn tunnels(self) -> Self {
        Self { sequel: Sequel::Anything, ..self }
    }
}
