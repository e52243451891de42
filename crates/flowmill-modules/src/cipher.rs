//! Length-preserving encryption of payloads.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use aes::Aes256;
use aes::cipher::{InnerIvInit, KeyInit, StreamCipher, StreamCipherSeek};
use ctr::flavors::Ctr64BE;
use ctr::{Ctr64BE as KeyStream, CtrCore};
use flowmill_engine::{Context, FlowPhase, Forwarded, Interest, Module, Verdict};
use flowmill_packet::Transport;
use flowmill_packet::tcp_flags::{ACK, RST, SYN};
use hkdf::Hkdf;
use sha2::Sha256;

use crate::SetupError;
use crate::error::read_text;

/// Both ends of a link must derive the same keys, whatever their releases.
const LABEL: &[u8] = b"flowmill cipher 1";
/// A segment further ahead than any window says nothing of where its stream is (RFC 7323, 2.3).
const MAX_WINDOW: u64 = 1 << 30;

/// Encrypts TCP and UDP payloads with AES-256 in counter mode, under a key for each direction of each flow.
/// A second one with the same master key decrypts them. Packets keep their lengths and headers.
///
/// **There is no authentication**: whoever can change the ciphertext changes the plain text unnoticed, and
/// can replay it. There is no room for a nonce either, so **UDP is weakly protected**: two datagrams of a
/// flow share their key stream if they have the same length and, in IPv4, the same identification. Other
/// transports pass in the clear, and so does whatever [fails open](flowmill_engine::Limit). Where any of
/// that matters, use WireGuard, IPsec or MACsec.
///
/// A connection's keys come from its addresses, ports and first sequence numbers. So nothing between the
/// two ciphers may change those, and the data of a connection whose handshake was not seen is dropped.
///
/// On a bridge, make the first interface the plain side. Other modules then see plain text both ways.
#[derive(Clone)]
pub struct Cipher(Hkdf<Sha256>);

/// What [`Cipher`] keeps for a flow: for each end, by the order of their addresses, what it sends with.
#[derive(Default)]
pub struct Senders([Sender; 2]);

#[derive(Default)]
struct Sender {
    /// The sequence number of the stream's first byte.
    base: Option<u32>,
    /// The furthest offset so far, which tells how often the sequence numbers have wrapped.
    reached: u64,
    key: Option<Box<Aes256>>,
}

impl Sender {
    fn start(&mut self, base: u32) {
        if self.base != Some(base) {
            *self = Self { base: Some(base), reached: 0, key: None };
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
        Self(Hkdf::new(Some(LABEL), key))
    }

    /// What the keys of flows are expanded from, given the master key.
    #[doc(hidden)]
    pub fn extracted(key: &[u8; 32]) -> [u8; 32] {
        Hkdf::<Sha256>::extract(Some(LABEL), key).0.into()
    }

    /// Reads the key as 64 hexadecimal digits, such as `openssl rand -hex 32` writes.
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
        read_text(path.as_ref(), 4096).and_then(parse).map_err(|error| error.in_file(Some(path.as_ref())))
    }

    fn derive(&self, transport: Transport, ends: [SocketAddr; 2], base: u32) -> Box<Aes256> {
        let addresses = ends.map(|end| match end.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        });
        let (ports, mut key) = (ends.map(|end| end.port().to_be_bytes()), [0; 32]);
        let about =
            [&[transport.number()], addresses.as_flattened(), ports.as_flattened(), &base.to_be_bytes()];
        // Only a key of over 8 KiB is refused.
        let _ = self.0.expand_multi_info(&about, &mut key);
        Box::new(Aes256::new(&key.into()))
    }

    fn apply(&self, cx: &mut Context<'_, Self>, forwarded: &mut Forwarded<'_>) -> Verdict {
        let (packet, transport) = (forwarded.packet(), cx.flow.transport());
        let ends =
            [packet.direction(), packet.direction().reverse()].map(|direction| cx.flow.sender(direction));
        let [low, high] = &mut cx.state.0;
        let (sender, receiver) = if ends[0] <= ends[1] { (low, high) } else { (high, low) };
        let (header, len) = (packet.transport_header(), packet.payload().len());
        let (nonce, offset) = match transport {
            Transport::TCP => {
                let [seq, ack] = [4, 8].map(|at| u32::from_be_bytes(std::array::from_fn(|i| header[at + i])));
                let is_syn = header[13] & (SYN | RST) == SYN;
                let first = seq.wrapping_add(is_syn.into());
                // Until the connection stands, a later SYN replaces an earlier, and the answer says which counts.
                let is_opening =
                    cx.flow.phase() == FlowPhase::New || sender.reached == 0 && header[13] & ACK != 0;
                if is_syn && (sender.base.is_none() || is_opening) {
                    sender.start(first);
                    if header[13] & ACK != 0
                        && receiver.base.is_none_or(|base| ack.wrapping_sub(base) > u16::MAX.into())
                    {
                        receiver.start(ack);
                    }
                }
                (0, sender.locate(first))
            }
            Transport::UDP => {
                let id =
                    if ends[0].is_ipv4() { [packet.ip_header()[4], packet.ip_header()[5]] } else { [0; 2] };
                (u128::from(u16::from_be_bytes(id)) << 96 | (len as u128) << 64, Some(0))
            }
            _ => return Verdict::Pass,
        };
        if len == 0 {
            return Verdict::Pass;
        }
        let Some(offset) = offset else { return Verdict::DropPacket };
        let key = sender.key.get_or_insert_with(|| self.derive(transport, ends, sender.base.unwrap_or(0)));
        let mut stream = KeyStream::from_core(CtrCore::<&Aes256, Ctr64BE>::inner_iv_init(
            key,
            &nonce.to_be_bytes().into(),
        ));
        stream.seek(offset);
        forwarded.edit_payload(|payload| stream.apply_keystream(payload));
        Verdict::Pass
    }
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
        Interest::flows().arrivals().forwarded()
    }

    fn on_arrival(&mut self, cx: &mut Context<'_, Self>, packet: &mut Forwarded<'_>) -> Verdict {
        if packet.is_from_second_interface() { self.apply(cx, packet) } else { Verdict::Pass }
    }

    fn on_forward(&mut self, cx: &mut Context<'_, Self>, packet: &mut Forwarded<'_>) -> Verdict {
        if packet.is_from_second_interface() { Verdict::Pass } else { self.apply(cx, packet) }
    }
}
