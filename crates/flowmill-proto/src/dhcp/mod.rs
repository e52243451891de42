//! DHCP and BOOTP for IPv4 (RFC 2131).

mod fields;
mod message;
mod probe;

use flowmill_core::{Field, Parse, Parser, Probe, Sample, Signature, Yields};

use crate::detect::settle;
pub use message::DhcpMessage;

/// The DHCP parser.
#[derive(Default)]
pub struct Dhcp(DhcpMessage);

#[doc(hidden)]
impl Parser for Dhcp {
    const PROTOCOL: &'static str = "dhcp";
    const HOME_PORT: Option<u16> = Some(67);
    const FIELDS: &'static [Field] = DhcpMessage::FIELDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] =
        &[("dhcp.malformed", &["dhcp.malformed_options", "dhcp.truncated_options"])];
    const YIELDS: Yields = Yields::Messages;
    type Message = DhcpMessage;
    type State = ();

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, (): &mut (), bytes: &[u8], cx: &mut Parse<'_, Self>) {
        if self.0.load(bytes).is_err() {
            cx.count("dhcp.malformed");
        }
        if self.0.is_loaded() {
            cx.emit(&self.0);
        }
    }

    fn is_idle(&self, (): &()) -> bool {
        true
    }
}
