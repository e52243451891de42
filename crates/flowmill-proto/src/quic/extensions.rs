//! The extensions of a client's hello, as the event of a QUIC connection lists them.

use flowmill_core::Fields;

use crate::common::names::{Names, name_of};
use crate::tls::hello::{Hello, extension};

/// The names in IANA's registry of TLS extensions, except that ALPN has its short one.
const NAMES: Names = &[
    ("server_name", 0),
    ("max_fragment_length", 1),
    ("status_request", 5),
    ("supported_groups", 10),
    ("ec_point_formats", 11),
    ("signature_algorithms", 13),
    ("use_srtp", 14),
    ("heartbeat", 15),
    ("alpn", 16),
    ("status_request_v2", 17),
    ("signed_certificate_timestamp", 18),
    ("client_certificate_type", 19),
    ("server_certificate_type", 20),
    ("padding", 21),
    ("encrypt_then_mac", 22),
    ("extended_master_secret", 23),
    ("compress_certificate", 27),
    ("record_size_limit", 28),
    ("delegated_credential", 34),
    ("session_ticket", 35),
    ("pre_shared_key", 41),
    ("early_data", 42),
    ("supported_versions", 43),
    ("cookie", 44),
    ("psk_key_exchange_modes", 45),
    ("certificate_authorities", 47),
    ("oid_filters", 48),
    ("post_handshake_auth", 49),
    ("signature_algorithms_cert", 50),
    ("key_share", 51),
    ("quic_transport_parameters", 57),
    ("encrypted_client_hello", 65037),
    ("renegotiation_info", 65281),
];

/// No client sends this many. The limit keeps a hello of empty extensions from making an event many times its size.
const MOST_LISTED: usize = 64;

/// Lists them in the order in which they were sent. The server's name and the protocols are the `values` of theirs.
pub(super) fn fields(hello: &Hello<'_>, out: &mut dyn Fields) {
    let mut numbers = hello.extensions().map(|(number, _)| number).take(MOST_LISTED).peekable();
    if numbers.peek().is_none() {
        return;
    }
    // A hello must not repeat an extension (RFC 8446, 4.2). If it does, only the first has the values.
    let mut server_name = hello.server_name();
    let mut protocols = hello.protocols();
    out.open_list("extensions");
    for number in numbers {
        out.open_group("extension");
        if let Some(name) = name_of(NAMES, number) {
            out.bytes("name", name.as_bytes());
        }
        out.number("type", number.into());
        let values: Vec<&[u8]> = match number {
            extension::SERVER_NAME => server_name.take().into_iter().collect(),
            extension::ALPN => protocols.by_ref().collect(),
            _ => Vec::new(),
        };
        if !values.is_empty() {
            out.open_list("values");
            values.iter().for_each(|value| out.bytes("value", value));
            out.close();
        }
        out.close();
    }
    out.close();
}
