//! The fields that every event has.

use std::net::IpAddr;

use flowmill_core::internal::Label;
use flowmill_core::{CommunityId, Context, Direction, Fields, Flow, Module};
use flowmill_packet::{Timestamp, Transport, icmp_counterpart};

use super::json::Json;
use super::time::Clock;

/// Where an event's packet was seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    /// The packet's number in its capture.
    number: Option<u64>,
    interface: Label,
    vlans: [Option<u16>; 3],
}

impl Origin {
    /// Keeps the VLAN ids of a flow that starts. A module that writes events calls it for each.
    #[inline]
    pub fn note_start(cx: &mut Context<'_, impl Module>) {
        let mut ids = cx.packet().into_iter().flat_map(|packet| packet.link().vlans());
        let vlans: [Option<u16>; 3] = std::array::from_fn(|_| ids.next());
        let slot = cx.slot as usize;
        if vlans[0].is_some() && cx.effects.vlans.len() <= slot {
            cx.effects.vlans.resize(slot + 1, [None; 3]);
        }
        if let Some(kept) = cx.effects.vlans.get_mut(slot) {
            *kept = vlans;
        }
    }

    /// That of a hook's packet and flow.
    #[inline]
    pub fn of(cx: &Context<'_, impl Module>) -> Self {
        Self {
            number: (cx.effects.reads_capture && cx.packet.is_some()).then(|| cx.key.number()),
            interface: cx.effects.interface,
            vlans: cx.effects.vlans.get(cx.slot as usize).copied().unwrap_or_default(),
        }
    }

    #[inline]
    fn write(self, json: &mut Json<'_>) {
        if let Some(number) = self.number {
            json.number("pcap_cnt", number);
        }
        if let Some(name) = self.interface.name() {
            json.bytes("in_iface", name.as_bytes());
        }
        if self.vlans[0].is_some() {
            json.open_list("vlan");
            self.vlans.into_iter().flatten().for_each(|id| json.number("id", id.into()));
            json.close();
        }
    }
}

/// Starts events.
#[derive(Clone, Debug, Default)]
pub struct Recorder {
    clock: Clock,
    /// Whether its events have the passwords that messages hold.
    pub shows_passwords: bool,
}

impl Recorder {
    /// Starts an event whose source is the flow's sender in the given direction.
    pub fn start<'a>(
        &mut self,
        (flow, direction): (&Flow, Direction),
        (time, origin): (Timestamp, Origin),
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
        transport_name(&mut json, transport);
        json.raw(if source.is_ipv6() {
            b"\",\"ip_v\":6,\"community_id\":\""
        } else {
            b"\",\"ip_v\":4,\"community_id\":\""
        });
        json.raw(CommunityId::of(flow).as_bytes());
        json.raw(b"\",");
        if transport.is_icmp() {
            // A type that has an answer keeps that in place of its code, which is then 0.
            let has_answer = icmp_counterpart(transport, source.port() as u8).is_some();
            json.number("icmp_type", source.port().into());
            json.number("icmp_code", if has_answer { 0 } else { target.port().into() });
        } else if transport == Transport::ESP
            && let Some(spi) = flow.spi()
        {
            json.number("spi", spi.into());
        }
        origin.write(&mut json);
        json
    }

    /// A time as events have it.
    pub fn time(&mut self, time: Timestamp) -> [u8; 31] {
        self.clock.format(time)
    }
}

impl Json<'_> {
    /// A field with an IP address.
    pub fn address(&mut self, name: &'static str, ip: IpAddr) {
        self.name(name);
        self.raw(b"\"");
        address(self, ip);
        self.raw(b"\",");
    }

    /// A field with the protocol above IP.
    pub fn transport(&mut self, name: &'static str, transport: Transport) {
        self.name(name);
        self.raw(b"\"");
        transport_name(self, transport);
        self.raw(b"\",");
    }
}

#[inline]
fn transport_name(json: &mut Json<'_>, transport: Transport) {
    match transport.name() {
        // Suricata keeps the earlier name of this protocol.
        _ if transport.number() == 4 => json.raw(b"IP-in-IP"),
        Some(name) => json.raw(name.as_bytes()),
        None => json.raw_number(transport.number().into()),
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
