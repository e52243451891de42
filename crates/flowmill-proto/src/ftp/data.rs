//! The commands and replies that announce a data connection (RFC 959, 4.1.2, and RFC 2428).
//!
//! Only the port is used to expect that connection. The address is that of the control connection's end, unless address
//! translation has made it wrong or it names a third host, which nothing should be opened to (RFC 2577, 3).

use std::net::IpAddr;

use flowmill_core::{Direction, Parse, Parser};
use flowmill_packet::Transport;

use super::transfer::{FtpData, NextTransfer};
use crate::common::text::decimal;

/// The port that a client's command announces, to which the server will connect.
pub(super) fn port_of_command(command: &str, argument: &[u8]) -> Option<u16> {
    match command {
        "PORT" => port_after_address(argument),
        "EPRT" => delimited_port(argument),
        _ => None,
    }
}

/// The address that a client's command tells the server to connect to.
pub(super) fn address_of_command(command: &str, argument: &[u8]) -> Option<IpAddr> {
    match command {
        "PORT" => six_numbers(argument).map(|[address @ .., _, _]| address.into()),
        "EPRT" => str::from_utf8(delimited(argument, 1)?).ok()?.parse().ok(),
        _ => None,
    }
}

/// The port that the `text` of a server's reply announces, to which the client will connect.
pub(super) fn port_of_reply(code: u16, text: &[u8]) -> Option<u16> {
    match code {
        227 => port_after_address(text),
        229 => text.split(|&byte| byte == b'(').skip(1).find_map(delimited_port),
        _ => None,
    }
}

/// Expects the end that sends in the direction `opener` to connect to `port`, if there is one.
pub(super) fn expect(
    port: Option<u16>,
    opener: Direction,
    next: &mut NextTransfer,
    cx: &mut Parse<'_, impl Parser>,
) {
    // RFC 2577, 3: a data connection to a port below 1024 is an attack on another service.
    if let Some(port) = port.filter(|&port| port >= 1024) {
        cx.expect_flow_with(FtpData::PROTOCOL, Transport::TCP, opener, port, next.announce());
    }
}

/// The first `h1,h2,h3,h4,p1,p2` of `text`. What stands around that varies (RFC 1123, 4.1.2.6).
fn six_numbers(text: &[u8]) -> Option<[u8; 6]> {
    let numbers_in = |list: &[u8]| {
        let numbers =
            list.split(|&byte| byte == b',').map(|number| u8::try_from(decimal(number.trim_ascii())?).ok());
        numbers.take(7).collect::<Option<Vec<u8>>>()?.try_into().ok()
    };
    text.split(|byte| !matches!(byte, b'0'..=b'9' | b',' | b' ')).find_map(numbers_in)
}

fn port_after_address(text: &[u8]) -> Option<u16> {
    six_numbers(text).map(|[.., high, low]| u16::from_be_bytes([high, low]))
}

/// One of the parts of `|family|address|port|`, where the delimiter is whichever character comes first.
fn delimited(text: &[u8], place: usize) -> Option<&[u8]> {
    let (delimiter, fields) = text.trim_ascii_start().split_first()?;
    fields.split(|byte| byte == delimiter).nth(place)
}

fn delimited_port(text: &[u8]) -> Option<u16> {
    decimal(delimited(text, 2)?)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::{delimited_port, port_after_address};

    #[test]
    fn ports_are_found_in_the_forms_that_servers_use() {
        for text in
            ["Entering Passive Mode (10,0,0,2,195,80).", "=10,0,0,2,195,80", "Mode 2 (10, 0, 0, 2, 195, 80)"]
        {
            assert_eq!(port_after_address(text.as_bytes()), Some(50_000), "{text}");
        }
        for text in ["10,0,0,2,195", "10,0,0,2,256,80", "10,0,0,2,1,2,3", ""] {
            assert_eq!(port_after_address(text.as_bytes()), None, "{text}");
        }
        assert_eq!(delimited_port(b"|2|2001:db8::1|5282|"), Some(5282));
        assert_eq!(delimited_port(b"!!!6446!)"), Some(6446));
        assert_eq!(delimited_port(b"|||65536|"), None);
    }
}
