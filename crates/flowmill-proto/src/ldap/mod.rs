//! LDAP over TCP (RFC 4511), and the datagrams with which Windows finds its domain controllers.

mod fields;
mod filter;
mod message;
mod probe;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Signature, Yields};
use ldap_parser::ldap::{AuthenticationChoice, ProtocolOp};

use crate::common::framing::{Framed, Framer, Resync};
use crate::common::pending::Pending;
use crate::common::wire::Reader;
use crate::detect::{ber, require, settle};
pub use message::LdapExchange;

const SEQUENCE: u8 = 0x30;
/// Once an exchange has so many responses, or so many bytes of them, it keeps only its last.
const MOST_RESPONSES: usize = 256;
const MOST_KEPT: usize = 64 << 10;
/// A longer request is not shown to the rules again with each response.
const LONGEST_REPEATED: usize = 1024;

/// The LDAP parser.
#[derive(Default)]
pub struct Ldap;

/// What the LDAP parser keeps for a flow.
#[derive(Default)]
pub struct LdapState {
    framers: [Framer; 2],
    exchanges: Pending<LdapExchange>,
    /// Whether a bind has used SASL, which may sign or encrypt all that follows.
    may_be_wrapped: bool,
}

impl LdapState {
    fn take_response(&mut self, id: u32, pdu: &[u8], is_last: bool, cx: &mut Parse<'_, Ldap>) {
        let unasked = || LdapExchange { id, transaction: cx.new_transaction(), ..LdapExchange::default() };
        let mut exchange = self.exchanges.take(id.into()).unwrap_or_else(unasked);
        exchange.response_count += 1;
        exchange.is_done = is_last;
        // Rules are tried on each response once.
        let request = exchange.request.take_if(|request| request.len() > LONGEST_REPEATED);
        let mut kept = std::mem::replace(&mut exchange.responses, vec![pdu.into()]);
        cx.emit_head_of(&exchange, Direction::ToClient, || false);
        if is_last || kept.len() < MOST_RESPONSES && kept.iter().map(Vec::len).sum::<usize>() < MOST_KEPT {
            kept.append(&mut exchange.responses);
        }
        exchange.responses = kept;
        exchange.request = request.or(exchange.request);
        if is_last { cx.emit(&exchange) } else { self.exchanges.wait(id.into(), exchange, cx) }
    }
}

impl Framed<Ldap> for LdapState {
    const MOST: usize = 4 << 20;
    const TOO_LONG: Option<&'static str> = Some("ldap.too_long");
    const MALFORMED: &'static str = "ldap.malformed";
    const RESYNC: Resync = Resync::AtEachByte;
    const MAY_START_TLS: bool = true;

    fn framers(&mut self) -> &mut [Framer; 2] {
        &mut self.framers
    }

    fn length(&self, bytes: &[u8], _: Direction) -> Result<usize, Probe> {
        let mut reader = Reader(bytes);
        // RFC 4422, 3.7: a wrapped buffer has its length before it.
        if self.may_be_wrapped && bytes[0] == 0 {
            return Ok(4 + reader.len(4)?);
        }
        require(bytes[0] == SEQUENCE)?;
        let (_, len) = ber(&mut reader)?;
        Ok(len.saturating_add(bytes.len() - reader.0.len()))
    }

    fn is_start(&self, bytes: &[u8], _: Direction) -> Result<(), Probe> {
        require(bytes[0] == SEQUENCE)?;
        let mut reader = Reader(bytes);
        let ((_, len), (2, id_len @ 1..=4)) = (ber(&mut reader)?, ber(&mut reader)?) else {
            return Err(Probe::No);
        };
        reader.take(id_len)?;
        let (operation, inner) = ber(&mut reader)?;
        require(matches!(operation, 0x42 | 0x4A | 0x50 | 0x60..=0x79) && inner < len && len <= Self::MOST)
    }

    fn take(&mut self, pdu: &[u8], cx: &mut Parse<'_, Ldap>) {
        if pdu[0] != SEQUENCE {
            return;
        }
        let Some(message) = message::parse(pdu) else { return cx.count_limit(Self::MALFORMED) };
        let id = message.message_id.0;
        let is_last = message::result_of(&message.protocol_op).is_some();
        match message.protocol_op {
            ProtocolOp::SearchResultEntry(_)
            | ProtocolOp::SearchResultReference(_)
            | ProtocolOp::IntermediateResponse(_) => {
                self.take_response(id, pdu, false, cx);
            }
            _ if is_last => self.take_response(id, pdu, true, cx),
            request => {
                let exchange = LdapExchange {
                    id,
                    request: Some(pdu.into()),
                    transaction: cx.new_transaction(),
                    ..LdapExchange::default()
                };
                cx.emit_head_of(&exchange, Direction::ToServer, || false);
                if let ProtocolOp::BindRequest(bind) = &request {
                    self.may_be_wrapped |= matches!(bind.authentication, AuthenticationChoice::Sasl(_));
                }
                match request {
                    ProtocolOp::UnbindRequest | ProtocolOp::AbandonRequest(_) => cx.emit(&exchange),
                    _ => self.exchanges.wait(id.into(), exchange, cx),
                }
            }
        }
    }
}

#[doc(hidden)]
impl Parser for Ldap {
    const PROTOCOL: &'static str = "ldap";
    const FIELDS: &'static [Field] = LdapExchange::FIELDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] =
        &[("ldap.malformed", &["ldap.invalid_data"]), ("ldap.too_long", &[])];
    const YIELDS: Yields = Yields::Heads;
    const HANDS_OVER: bool = true;
    type Message = LdapExchange;
    type State = LdapState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut LdapState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.read(bytes, cx);
    }

    fn unfinished(&mut self, state: &mut LdapState, bytes: &[u8], _: bool, cx: &mut Parse<'_, Self>) {
        state.read_unfinished(bytes, cx);
    }

    fn gap(&mut self, state: &mut LdapState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.pass_gap(len, cx);
    }

    fn finish(&mut self, state: &mut LdapState, cx: &mut Parse<'_, Self>) {
        state.exchanges.emit_all(cx);
    }

    fn is_idle(&self, state: &LdapState) -> bool {
        state.exchanges.is_empty() && !state.may_be_wrapped && state.framers.iter().all(Framer::is_idle)
    }

    fn memory(&self, state: &LdapState) -> usize {
        state.exchanges.memory(LdapExchange::memory)
    }
}
