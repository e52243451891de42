//! What events, filters and rules see of a step of RDP.

use super::RdpMessage::{self, Connect, Connected, Request, Response};
use crate::common::names::{Names, name_or_number, names_of_bits};
use crate::common::text::unless_empty;
use crate::common::variant;

const PROTOCOLS: Names =
    &[("rdp", 0), ("ssl", 1), ("hybrid", 2), ("rds_tls", 4), ("hybrid_ex", 8), ("rds_aad", 16)];
const VERSIONS: Names = &[
    ("v4", 0x8_0001),
    ("v5", 0x8_0004),
    ("v10.0", 0x8_0005),
    ("v10.1", 0x8_0006),
    ("v10.2", 0x8_0007),
    ("v10.3", 0x8_0008),
    ("v10.4", 0x8_0009),
    ("v10.5", 0x8_000A),
    ("v10.6", 0x8_000B),
    ("v10.7", 0x8_000C),
];
const BUILDS: Names = &[
    ("Windows 2000", 2195),
    ("Windows XP", 2600),
    ("Windows Server 2003", 3790),
    ("Windows Vista", 6000),
    ("Windows 7", 7600),
    ("Windows 7 SP1", 7601),
    ("Windows 8", 9200),
    ("Windows 8.1", 9600),
];
const LAYOUTS: Names = &[
    ("de-DE", 0x407),
    ("en-US", 0x409),
    ("es-ES", 0x40A),
    ("fr-FR", 0x40C),
    ("it-IT", 0x410),
    ("ja-JP", 0x411),
    ("ko-KR", 0x412),
    ("pt-BR", 0x416),
    ("ru-RU", 0x419),
    ("fa-IR", 0x429),
    ("zh-CN", 0x804),
    ("en-GB", 0x809),
];
const KEYBOARDS: Names =
    &[("xt", 1), ("ico", 2), ("at", 3), ("enhanced", 4), ("1050", 5), ("9140", 6), ("jp", 7)];
/// The first is spelt as Suricata spells it.
const CAPABILITIES: Names = &[
    ("support_errinfo_pdf", 0x01),
    ("want_32bpp_session", 0x02),
    ("support_statusinfo_pdu", 0x04),
    ("strong_asymmetric_keys", 0x08),
    ("valid_connection_type", 0x20),
    ("support_monitor_layout_pdu", 0x40),
    ("support_netchar_autodetect", 0x80),
    ("support_dynvc_gfx_protocol", 0x100),
    ("support_dynamic_time_zone", 0x200),
    ("support_heartbeat_pdu", 0x400),
];

flowmill_core::fields! {
    RdpMessage as message {
        event_type: text.common() = match message {
            Request { .. } => "initial_request",
            Response { .. } => "initial_response",
            Connect(_) => "connect_request",
            Connected => "connect_response",
        },
        request: with((cookie, offer) in variant!(message, Request { cookie, protocols } => (cookie, protocols))).to_server() {
            cookie: text = cookie,
            requested_protocols: texts = names_of_bits(PROTOCOLS, offer.unwrap_or(0)),
        },
        response: with(choice in variant!(message, Response { choice: Some(choice) } => choice)).to_client() {
            protocol: text = choice.ok().map(|protocol| name_or_number(PROTOCOLS, protocol)),
            error_code: number = choice.err(),
        },
        settings: with(client in variant!(message, Connect(client) => client)).to_server() {
            client: group(() in [()]) {
                version: text = name_or_number(VERSIONS, client.version),
                desktop_width: number = client.desktop.0,
                desktop_height: number = client.desktop.1,
                color_depth: number = client.colour_depth,
                keyboard_layout: text = name_or_number(LAYOUTS, client.keyboard_layout),
                build: text = name_or_number(BUILDS, client.build),
                client_name: text = client.name,
                keyboard_type: text = name_or_number(KEYBOARDS, client.keyboard_type),
                function_keys: number = client.function_keys,
                product_id: number = client.product,
                capabilities: texts = names_of_bits(CAPABILITIES, client.capabilities),
                id: text = unless_empty(&client.id),
            },
            channels: texts = &client.channels,
        },
    }
}
