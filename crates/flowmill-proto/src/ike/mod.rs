//! IKE 1 and 2, which set up IPsec. On port 4500, the packets of ESP between its messages are passed over (RFC 3948).

mod fields;
mod message;
mod probe;

use flowmill_core::{Field, Parse, Parser, Probe, Sample, Shorthand, Signature, Yields};

use crate::common::wire::Reader;
use crate::detect::settle;
pub use message::IkeMessage;
use message::{Algorithms, Share};

/// The IKE parser.
#[derive(Default)]
pub struct Ike;

/// What the IKE parser keeps for a flow.
#[derive(Default)]
pub struct IkeState {
    /// The initiator's SPI of the latest association, and what that has had.
    spi: [u8; 8],
    shares: [Share; 2],
    chosen: Algorithms,
}

#[doc(hidden)]
impl Parser for Ike {
    const PROTOCOL: &'static str = "ike";
    const HOME_PORT: Option<u16> = Some(500);
    const RULE_NAMES: &'static [&'static str] = &["ikev2"];
    const FIELDS: &'static [Field] = IkeMessage::FIELDS;
    const SHORTHANDS: &'static [Shorthand] = fields::SHORTHANDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] =
        &[("ike.malformed", &["ike.malformed_data"])];
    const YIELDS: Yields = Yields::Messages;
    type Message = IkeMessage;
    type State = IkeState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut IkeState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let datagram = bytes.strip_prefix(&[0; 4]).unwrap_or(bytes);
        let is_message = Reader(datagram).at(24).len(4).is_ok_and(|len| (28..=datagram.len()).contains(&len));
        let Some(mut message) = IkeMessage::parse_header(datagram, cx.direction())
            .ok()
            .filter(|header| is_message && matches!(header.version, (1 | 2, 0)))
        else {
            return;
        };
        if message.read_payloads(datagram).is_err() {
            cx.count_limit("ike.malformed");
        }
        if state.spi != message.spis[0] {
            *state = IkeState { spi: message.spis[0], ..IkeState::default() };
        }
        if !message.share.key.is_empty() {
            state.shares[usize::from(!message.is_from_initiator)] = message.share.clone();
        }
        if let Some(chosen) = message.proposals.first().filter(|_| !message.is_from_initiator) {
            state.chosen = chosen.clone();
        }
        message.shares = state.shares.clone();
        message.chosen = state.chosen.clone();
        cx.emit(&message);
    }

    fn memory(&self, state: &IkeState) -> usize {
        state.shares.iter().map(|share| share.key.len() + share.nonce.len()).sum::<usize>()
            + size_of_val(&state.chosen.0[..])
    }
}
