//! What the events of rules say of a packet.

use base64::prelude::{BASE64_STANDARD, Engine};
use flowmill_core::{Fields, Packet};
use flowmill_modules::Json;
use flowmill_packet::tcp_flags::{ACK, FIN, PSH, RST, SYN, URG};

/// The outermost tunnel around it, if it has any.
pub(super) fn write_tunnel(packet: &Packet<'_>, json: &mut Json<'_>) {
    let Some((transport, source, target)) = packet.tunnels().next() else { return };
    json.open_group("tunnel");
    for (address, port, end) in [("src_ip", "src_port", source), ("dest_ip", "dest_port", target)] {
        json.address(address, end.ip());
        // Suricata has 0 for a tunnel without ports, although it leaves them out elsewhere.
        json.number(port, if transport.has_ports() { end.port().into() } else { 0 });
    }
    json.transport("proto", transport);
    json.number("depth", packet.tunnels().count() as u64);
    json.close();
}

pub(super) fn write_payload(packet: &Packet<'_>, json: &mut Json<'_>) {
    let payload = packet.payload();
    let printable = |&byte: &u8| if matches!(byte, b' '..=b'~' | b'\r' | b'\n') { byte } else { b'.' };
    json.bytes("payload", BASE64_STANDARD.encode(payload).as_bytes());
    json.bytes("payload_printable", &payload.iter().map(printable).collect::<Vec<u8>>());
    json.number("payload_length", payload.len() as u64);
    // The payload is that of one packet, and not a piece of the stream.
    json.number("stream", 0);
}

pub(super) fn write_frame(packet: &Packet<'_>, json: &mut Json<'_>) {
    json.bytes("packet", BASE64_STANDARD.encode(packet.frame()).as_bytes());
    json.open_group("packet_info");
    json.number("linktype", packet.link_type().number().into());
    json.close();
}

/// The headers of a packet that a rule has dropped.
pub(super) fn write_drop(packet: &Packet<'_>, json: &mut Json<'_>) {
    let ip = packet.ip();
    json.open_group("drop");
    json.number(
        "len",
        (packet.ip_header().len() + packet.transport_header().len() + packet.payload().len()) as u64,
    );
    json.number(if ip.is_ipv6() { "tc" } else { "tos" }, (ip.dscp() << 2 | ip.ecn()).into());
    json.number(if ip.is_ipv6() { "hoplimit" } else { "ttl" }, ip.ttl().into());
    if let Some(id) = ip.id() {
        json.number("ipid", id.into());
    }
    if let Some(label) = ip.flow_label() {
        json.number("flowlbl", label.into());
    }
    if let Some(tcp) = packet.tcp() {
        json.number("tcpseq", tcp.seq().into());
        json.number("tcpack", tcp.ack().into());
        json.number("tcpwin", tcp.window().into());
        for (name, bit) in
            [("syn", SYN), ("ack", ACK), ("psh", PSH), ("rst", RST), ("urg", URG), ("fin", FIN)]
        {
            json.flag(name, tcp.flags() & bit != 0);
        }
    }
    json.bytes("reason", b"rules");
    json.close();
}
