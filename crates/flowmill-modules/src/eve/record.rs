//! The fields that every event has.

use std::net::IpAddr;

use flowmill_core::{Direction, Fields, Flow};
use flowmill_packet::{Timestamp, icmp_counterpart};

use super::json::Json;
use super::time::Clock;
use crate::CommunityId;

/// Starts events.
#[derive(Clone, Debug, Default)]
pub struct Recorder {
    pub(super) clock: Clock,
    /// Whether its events have the passwords that messages hold.
    pub shows_passwords: bool,
}

impl Recorder {
    /// Starts an event whose source is the flow's sender in the given direction.
    pub fn start<'a>(
        &mut self,
        (flow, direction): (&Flow, Direction),
        time: Timestamp,
        event_type: &'static str,
        out: &'a mut Vec<u8>,
    ) -> Json<'a> {
        let (transport, source, target) =
            (flow.transport(), flow.sender(direction), flow.sender(direction.reverse()));
        out.extend_from_slice(b"{\"timestamp\":\"");
        let mut json = Json::inside_object(out, self.shows_passwords);
        json.raw(&self.clock.format(time));
        json.raw(b"\",\"flow_id\":");
        json.raw_number(flow.id());
        json.raw(b",\"event_type\":\"");
        json.raw(event_type.as_bytes());
        json.raw(b"\",\"src_ip\":\"");
        address(&mut json, source.ip());
        if transport.has_ports() {
            json.raw(b"\",\"src_port\":");
            json.raw_number(source.port().into());
            json.raw(b",\"dest_ip\":\"");
            address(&mut json, target.ip());
            json.raw(b"\",\"dest_port\":");
            json.raw_number(target.port().into());
            json.raw(b",\"proto\":\"");
        } else {
            json.raw(b"\",\"dest_ip\":\"");
            address(&mut json, target.ip());
            json.raw(b"\",\"proto\":\"");
        }
        match transport.name() {
            Some(name) => json.raw(name.as_bytes()),
            None => json.raw_number(transport.number().into()),
        }
        json.raw(b"\",\"community_id\":\"");
        json.raw(CommunityId::of(flow).as_bytes());
        json.raw(b"\",");
        if transport.is_icmp() {
            // A type that has an answer keeps that in place of its code, which is then 0.
            let has_answer = icmp_counterpart(transport, source.port() as u8).is_some();
            json.number("icmp_type", source.port().into());
            json.number("icmp_code", if has_answer { 0 } else { target.port().into() });
        }
        json
    }
}

#[inline]
fn address(json: &mut Json<'_>, address: IpAddr) {
    match address {
        IpAddr::V4(address) => {
            let mut text = [0; 16];
            let len = address.octets().iter().fold(0, |len, &octet| {
                // Leading zeros are shifted out, which takes no branch.
                let digits = 1 + usize::from(octet >= 10) + usize::from(octet >= 100);
                let padded =
                    u32::from_le_bytes([b'0' + octet / 100, b'0' + octet / 10 % 10, b'0' + octet % 10, b'.']);
                text[len..len + 4].copy_from_slice(&(padded >> (8 * (3 - digits))).to_le_bytes());
                len + digits + 1
            });
            json.raw_start(&text, len - 1);
        }
        IpAddr::V6(address) => json.raw_display(address),
    }
}
