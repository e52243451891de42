//! Length-preserving encryption of payloads.

mod datagram;

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use aes::Aes256;
use aes::cipher::{InnerIvInit, KeyInit, StreamCipher, StreamCipherSeek};
use ctr::flavors::Ctr64BE;
use ctr::{Ctr64BE as KeyStream, CtrCore};
use flowmill_core::{Context, FlowPhase, Forwarded, Interest, Module, Packet, Verdict};
use flowmill_packet::Transport;
use flowmill_packet::tcp_flags::{ACK, RST, SYN};
use hkdf::Hkdf;
use sha2::Sha256;

use crate::SetupError;
use crate::error::read_text;
use datagram::{DatagramCipher, Keys};

/// Both ends of a link must derive the same keys, whatever their releases.
const LABEL: &[u8] = b"flowmill cipher 1";
/// A segment further ahead than any window says nothing of where its stream is (RFC 7323, 2.3).
const MAX_WINDOW: u64 = 1 << 30;

/// Encrypts TCP and UDP payloads with AES-256, under a key for each direction of each flow: streams in counter
/// mode, and each datagram as one block. A second one with the same master key decrypts them. Packets keep their
/// lengths and headers.
///
/// **There is no authentication**: whoever can change the ciphertext changes the plain text unnoticed, and
/// can replay it. Equal datagrams of a flow can be told to be equal. Other transports pass in the clear, and so
/// does whatever [fails open](flowmill_core::Limit). Where any of that matters, use WireGuard, IPsec or MACsec.
///
/// A connection's keys come from its addresses, ports and first sequence numbers. So nothing between the
/// two ciphers may change those, and the data of a connection whose handshake was not seen is dropped.
///
/// On a bridge, make the first interface the plain side. Other modules then see plain text both ways.
#[derive(Clone)]
pub struct Cipher {
    master: Hkdf<Sha256>,
    /// Room for a datagram between its two passes.
    scratch: Vec<u8>,
}

/// What [`Cipher`] keeps for a flow: for each end, by the order of their addresses, what it sends with.
#[derive(Default)]
pub struct Senders([Sender; 2]);

#[derive(Default)]
struct Sender {
    /// The sequence number of the stream's first byte.
    base: Option<u32>,
    /// The furthest offset so far, which tells how often the sequence numbers have wrapped.
    reached: u64,
    stream_key: Option<Box<Aes256>>,
    datagram_key: Option<Box<DatagramCipher>>,
}

impl Sender {
    fn start(&mut self, base: u32) {
        if self.base != Some(base) {
            *self = Self { base: Some(base), ..Self::default() };
        }
    }

    /// Where a sequence number is in the stream, unless that is not known or is before its start.
    fn locate(&mut self, seq: u32) -> Option<u64> {
        let distance = seq.wrapping_sub(self.base?).wrapping_sub(self.reached as u32) as i32;
        let offset = self.reached.checked_add_signed(distance.into())?;
        if (self.reached..self.reached + MAX_WINDOW).contains(&offset) {
            self.reached = offset;
        }
        Some(offset)
    }
}

impl Cipher {
    /// A cipher with this master key, which must be random.
    pub fn new(key: &[u8; 32]) -> Self {
        Self { master: Hkdf::new(Some(LABEL), key), scratch: Vec::new() }
    }

    /// What the keys of flows are expanded from, given the master key.
    #[doc(hidden)]
    pub fn extracted(key: &[u8; 32]) -> [u8; 32] {
        Hkdf::<Sha256>::extract(Some(LABEL), key).0.into()
    }

    /// Reads the key as 64 hexadecimal digits, such as `openssl rand -hex 32` writes. On Unix, it refuses a file
    /// that other users than its owner may read.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, SetupError> {
        let parse = |text: String| {
            let (mut key, lines) =
                ([0; 32], text.lines().map(|line| line.split('#').next().unwrap_or_default().trim()));
            let unusable =
                |_| SetupError::new("a key is 64 hexadecimal digits; make one with `openssl rand -hex 32`");
            hex::decode_to_slice(lines.collect::<String>(), &mut key)
                .map_err(unusable)
                .map(|()| Self::new(&key))
        };
        let path = path.as_ref();
        let cipher = read_text(path, 4096).and_then(parse);
        cipher
            .and_then(|cipher| check_private(path).map(|()| cipher))
            .map_err(|error| error.in_file(Some(path)))
    }

    /// Fills `keys` for what `ends[0]` sends.
    fn derive(&self, transport: Transport, ends: [SocketAddr; 2], base: u32, keys: &mut [u8]) {
        let addresses = ends.map(|end| match end.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        });
        let ports = ends.map(|end| end.port().to_be_bytes());
        let about =
            [&[transport.number()], addresses.as_flattened(), ports.as_flattened(), &base.to_be_bytes()];
        // Only keys of over 8 KiB are refused.
        let _ = self.master.expand_multi_info(&about, keys);
    }

    fn apply(&mut self, cx: &mut Context<'_, Self>, forwarded: &mut Forwarded<'_>) -> Verdict {
        let direction = forwarded.direction();
        let ends = [cx.flow.sender(direction), cx.flow.sender(direction.reverse())];
        let [low, high] = &mut cx.state.0;
        let (sender, receiver) = if ends[0] <= ends[1] { (low, high) } else { (high, low) };
        let is_done = match cx.flow.transport() {
            Transport::TCP => {
                let offset = locate_segment(&forwarded.packet(), cx.flow.phase(), sender, receiver);
                self.apply_to_segment(forwarded, ends, sender, offset)
            }
            Transport::UDP => self.apply_to_datagram(forwarded, ends, sender),
            _ => {
                hide_quoted_payload(forwarded, cx.flow.transport());
                true
            }
        };
        if is_done { Verdict::Pass } else { Verdict::DropPacket }
    }

    /// Returns `false` for data whose place in its stream is not known.
    fn apply_to_segment(
        &self,
        forwarded: &mut Forwarded<'_>,
        ends: [SocketAddr; 2],
        sender: &mut Sender,
        offset: Option<u64>,
    ) -> bool {
        if forwarded.packet().payload().is_empty() {
            return true;
        }
        let Some((base, offset)) = sender.base.zip(offset) else { return false };
        let key = sender.stream_key.get_or_insert_with(|| {
            let mut key: [u8; 32] = [0; 32];
            self.derive(Transport::TCP, ends, base, &mut key);
            Box::new(Aes256::new(&key.into()))
        });
        let mut stream =
            KeyStream::from_core(CtrCore::<&Aes256, Ctr64BE>::inner_iv_init(key, &[0; 16].into()));
        stream.seek(offset);
        forwarded.edit_payload(|payload| stream.apply_keystream(payload));
        true
    }

    /// Returns whether the payload is no longer what it was.
    fn apply_to_datagram(
        &mut self,
        forwarded: &mut Forwarded<'_>,
        ends: [SocketAddr; 2],
        sender: &mut Sender,
    ) -> bool {
        let cipher = sender.datagram_key.get_or_insert_with(|| {
            let mut keys = Keys::default();
            self.derive(Transport::UDP, ends, 0, keys.as_flattened_mut());
            Box::new(DatagramCipher::new(keys))
        });
        // IPv4's identification mostly tells equal datagrams apart.
        let packet = forwarded.packet();
        let tweak = if ends[0].is_ipv4() { [packet.ip_header()[4], packet.ip_header()[5]] } else { [0; 2] };
        let mut is_done = false;
        forwarded.edit_payload(|payload| is_done = cipher.apply(tweak, payload, &mut self.scratch).is_some());
        is_done
    }
}

/// Follows the handshake, and returns where a segment's payload lies in its stream.
fn locate_segment(
    packet: &Packet<'_>,
    phase: FlowPhase,
    sender: &mut Sender,
    receiver: &mut Sender,
) -> Option<u64> {
    let header = packet.transport_header();
    let [seq, ack] = [4, 8].map(|at| u32::from_be_bytes(std::array::from_fn(|i| header[at + i])));
    let is_syn = header[13] & (SYN | RST) == SYN;
    let acknowledges = header[13] & ACK != 0;
    let first = seq.wrapping_add(is_syn.into());
    // Until the connection stands, a later SYN replaces an earlier, and the answer says which counts.
    let is_opening = phase == FlowPhase::New || sender.stream_key.is_none() && acknowledges;
    if is_syn && (sender.base.is_none() || is_opening) {
        sender.start(first);
        if acknowledges && receiver.base.is_none_or(|base| ack.wrapping_sub(base) > u16::MAX.into()) {
            receiver.start(ack);
        }
    }
    sender.locate(first)
}

/// An ICMP error quotes a packet as its sender saw it, which may be in the clear. Its receiver needs only the IP
/// header and eight more bytes (RFC 792), so the rest becomes zeros.
fn hide_quoted_payload(forwarded: &mut Forwarded<'_>, transport: Transport) {
    let packet = forwarded.packet();
    let is_error = match transport {
        Transport::ICMP => matches!(packet.transport_header(), [3..=5 | 11 | 12, ..]),
        Transport::ICMPV6 => matches!(packet.transport_header(), [0..128, ..]),
        _ => false,
    };
    let (header_len, protocol) = match *packet.payload() {
        _ if !is_error => return,
        [first @ 0x40..=0x4F, _, _, _, _, _, _, _, _, protocol, ..] => {
            (usize::from(first & 0x0F) * 4, protocol)
        }
        [_, _, _, _, _, _, protocol, ..] => (40, protocol),
        _ => return,
    };
    // UDP's checksum is a sum of the plain text.
    let kept = header_len + if protocol == Transport::UDP.number() { 6 } else { 8 };
    forwarded.edit_payload(|quoted| quoted.get_mut(kept..).unwrap_or_default().fill(0));
}

/// Refuses a file that other users than its owner may read.
fn check_private(path: &Path) -> Result<(), SetupError> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&path.metadata().map_err(SetupError::new)?) & 0o044 != 0 {
        return Err(SetupError::new(format!(
            "other users can read this key; run `chmod 600 {}`",
            path.display()
        )));
    }
    let _ = path;
    Ok(())
}

impl fmt::Debug for Cipher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Cipher")
    }
}

impl Module for Cipher {
    type FlowState = Senders;
    const NAME: &'static str = "cipher";

    fn interest(&self) -> Interest {
        // For streams, an inline engine normalises TCP. So no two plain texts get the same key stream.
        Interest::flows().arrivals().forwarded().streams()
    }

    fn on_arrival(&mut self, cx: &mut Context<'_, Self>, packet: &mut Forwarded<'_>) -> Verdict {
        if packet.is_from_second_interface() { self.apply(cx, packet) } else { Verdict::Pass }
    }

    fn on_forward(&mut self, cx: &mut Context<'_, Self>, packet: &mut Forwarded<'_>) -> Verdict {
        if packet.is_from_second_interface() { Verdict::Pass } else { self.apply(cx, packet) }
    }
}
