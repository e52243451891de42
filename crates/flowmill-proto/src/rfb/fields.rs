//! What events, filters and rules see of an RFB handshake.

use flowmill_core::Direction::{ToClient, ToServer};
use flowmill_core::Keyword::Name;

use super::RfbHandshake;
use crate::common::names::{Names, name_of};

const RESULTS: Names = &[("OK", 0), ("FAIL", 1), ("TOOMANY", 2), ("UNKNOWN", 3)];

flowmill_core::fields! {
    RfbHandshake as handshake {
        server_protocol_version: group(version in handshake.versions[ToClient]) {
            major: text = version[..3],
            minor: text = version[4..],
        },
        client_protocol_version: group(version in handshake.versions[ToServer]) {
            major: text = version[..3],
            minor: text = version[4..],
        },
        authentication: group(security in handshake.security) {
            security_type: number.keywords(&[Name("rfb.sectype")]) = security,
            vnc: group(challenge in handshake.challenge) {
                challenge: text = const_hex::encode(challenge),
                // A password can be found from the two.
                response: password = handshake.response.map(const_hex::encode),
            },
            security_result: text = handshake.result.map(|result| name_of(RESULTS, result).unwrap_or("UNKNOWN")),
        },
        result_number: number.for_rules().keywords(&[Name("rfb.secresult")]).names(RESULTS) = handshake.result,
        server_security_failure_reason: text = handshake.reason,
        screen_shared: flag = handshake.is_shared,
        framebuffer: group(name in &handshake.name) {
            width: number = handshake.size.0,
            height: number = handshake.size.1,
            name: text.keywords(&[Name("rfb.name")]) = name,
            pixel_format: group(format in [handshake.pixel_format]) {
                bits_per_pixel: number = format[0],
                depth: number = format[1],
                big_endian: flag = format[2] != 0,
                true_color: flag = format[3] != 0,
                red_max: number = u16::from_be_bytes([format[4], format[5]]),
                green_max: number = u16::from_be_bytes([format[6], format[7]]),
                blue_max: number = u16::from_be_bytes([format[8], format[9]]),
                red_shift: number = format[10],
                green_shift: number = format[11],
                blue_shift: number = format[12],
            },
        },
    }
}
