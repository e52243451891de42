//! The extensions of a client's hello, as the event of a QUIC connection lists them.

use flowmill_core::Fields;

use crate::tls::hello::{Hello, extension};

/// The names in IANA's registry of TLS extensions, except that ALPN has its short one.
const NAMES: &[(u16, &str)] = &[
    (0, "server_name"),
    (1, "max_fragment_length"),
    (5, "status_request"),
    (10, "supported_groups"),
    (11, "ec_point_formats"),
    (13, "signature_algorithms"),
    (14, "use_srtp"),
    (15, "heartbeat"),
    (16, "alpn"),
    (17, "status_request_v2"),
    (18, "signed_certificate_timestamp"),
    (19, "client_certificate_type"),
    (20, "server_certificate_type"),
    (21, "padding"),
    (22, "encrypt_then_mac"),
    (23, "extended_master_secret"),
    (27, "compress_certificate"),
    (28, "record_size_limit"),
    (34, "delegated_credential"),
    (35, "session_ticket"),
    (41, "pre_shared_key"),
    (42, "early_data"),
    (43, "supported_versions"),
    (44, "cookie"),
    (45, "psk_key_exchange_modes"),
    (47, "certificate_authorities"),
    (48, "oid_filters"),
    (49, "post_handshake_auth"),
    (50, "signature_algorithms_cert"),
    (51, "key_share"),
    (57, "quic_transport_parameters"),
    (65037, "encrypted_client_hello"),
    (65281, "renegotiation_info"),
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
        if let Some((_, name)) = NAMES.iter().find(|known| known.0 == number) {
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
