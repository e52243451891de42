//! Kerberos 5 between a client and a key distribution centre (RFC 4120).

mod fields;
mod message;
mod probe;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Signature, Yields};

use crate::common::framing::{Framed, Framer, Resync};
use crate::common::wire::Reader;
use crate::detect::{require, settle};
pub use message::KerberosMessage;

/// The Kerberos parser.
#[derive(Default)]
pub struct Kerberos;

/// What the Kerberos parser keeps for a flow.
#[derive(Default)]
pub struct KerberosState {
    framers: [Framer; 2],
    /// The type of the request that has had no reply.
    request: Option<u8>,
}

impl Framed<Kerberos> for KerberosState {
    const MOST: usize = 256 << 10;
    const TOO_LONG: Option<&'static str> = Some("krb5.too_long");
    const MALFORMED: &'static str = "krb5.malformed";
    const RESYNC: Resync = Resync::AtEachByte;

    fn framers(&mut self) -> &mut [Framer; 2] {
        &mut self.framers
    }

    /// RFC 4120, 7.2.2.
    fn length(&self, bytes: &[u8], _: Direction) -> Result<usize, Probe> {
        let len = Reader(bytes).len(4)?;
        require(len < 1 << 24).map(|()| len + 4)
    }

    fn is_start(&self, bytes: &[u8], _: Direction) -> Result<(), Probe> {
        let mut reader = Reader(bytes);
        let len = reader.len(4)?;
        let (tag, inner) = crate::detect::ber(&mut reader)?;
        require(
            matches!(tag, 0x6A..=0x6D | 0x7E) && inner > 0 && bytes.len() - reader.0.len() + inner == len + 4,
        )
    }

    fn take(&mut self, pdu: &[u8], cx: &mut Parse<'_, Kerberos>) {
        self.take_datagram(&pdu[4..], cx);
    }

    fn take_datagram(&mut self, datagram: &[u8], cx: &mut Parse<'_, Kerberos>) {
        let Some(mut message) = KerberosMessage::parse(datagram) else {
            return cx.count_limit(Self::MALFORMED);
        };
        let earlier = std::mem::replace(&mut self.request, message.is_request().then_some(message.kind()));
        message.failed_request = earlier.filter(|_| message.kind() == message::ERROR);
        if message.encryption().is_some_and(fields::is_weak) {
            cx.count("krb5.weak_encryption");
        }
        if message.is_request() {
            cx.request(0)
        } else {
            cx.response(0)
        }
        cx.emit(&message);
    }
}

#[doc(hidden)]
impl Parser for Kerberos {
    const PROTOCOL: &'static str = "krb5";
    const HOME_PORT: Option<u16> = Some(88);
    const FIELDS: &'static [Field] = KerberosMessage::FIELDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] = &[
        ("krb5.malformed", &["krb5.malformed_data"]),
        ("krb5.too_long", &[]),
        ("krb5.weak_encryption", &[]),
    ];
    const YIELDS: Yields = Yields::Messages;
    type Message = KerberosMessage;
    type State = KerberosState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut KerberosState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.read(bytes, cx);
    }

    fn unfinished(&mut self, state: &mut KerberosState, bytes: &[u8], _: bool, cx: &mut Parse<'_, Self>) {
        state.read_unfinished(bytes, cx);
    }

    fn gap(&mut self, state: &mut KerberosState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.pass_gap(len, cx);
    }

    fn is_idle(&self, state: &KerberosState) -> bool {
        state.request.is_none() && state.framers.iter().all(Framer::is_idle)
    }
}
