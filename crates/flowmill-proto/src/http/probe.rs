//! Recognising HTTP/1.

use flowmill_core::{Probe, Signature};
use flowmill_packet::simd::Finder;

use super::start_line::{METHODS, is_http_target, method_len, request_line, resync_request, status_line};

/// A request line with a method in capitals passes for HTTP at this length, without its version.
const LONG_LINE: usize = 512;

pub(super) fn signatures() -> Vec<Signature> {
    let in_stream = METHODS.iter().map(|method| format!("{method} ")).chain(["HTTP/1.".into()]);
    let token = Signature::stream([]).byte(0, |first| first.is_ascii_alphabetic());
    in_stream.map(Signature::message).chain([token]).collect()
}

/// Only the whole line tells HTTP from RTSP, SIP and ICAP, which share its form and some methods.
pub(super) fn probe(bytes: &[u8]) -> Probe {
    if b"HTTP/1.".iter().zip(bytes).all(|(a, b)| a.eq_ignore_ascii_case(b)) {
        return match bytes.get(..12) {
            None => Probe::NeedMore,
            Some(start) if status_line(start).is_some() => Probe::FromServer,
            Some(_) => Probe::No,
        };
    }
    let (method, rest) = bytes.split_at(method_len(bytes));
    match rest {
        [] => return Probe::NeedMore,
        [b' ', ..] => {}
        _ => return Probe::No,
    }
    let is_known = || METHODS.iter().any(|known| known.as_bytes() == method);
    match Finder::new(bytes, b'\n').next() {
        end if end.unwrap_or(bytes.len()) >= LONG_LINE && starts_request(method, rest) => Probe::FromClient,
        None => Probe::NeedMore,
        Some(end) => {
            match request_line(bytes[..end].trim_ascii_end()).map(|parts| parts.map(|part| part.of(bytes))) {
                // Without a version it could be a command of FTP or many others.
                Some([_, target, []]) if is_known() || target.ends_with(b"HTTP/1.1") => Probe::FromClient,
                // What looks like an unusual method may be the tail of a body before the real one.
                Some(_) if !is_known() && starts_further_in(bytes[..end].trim_ascii_end()) => Probe::No,
                Some([.., [_, _, _, _, _, b'0' | b'1', ..]]) => Probe::FromClient,
                _ => Probe::No,
            }
        }
    }
}

/// Whether a line looks like a request although its end is far off. Servers allow any number of spaces.
fn starts_request(method: &[u8], rest: &[u8]) -> bool {
    let target = rest.trim_ascii_start();
    method.len() >= 3
        && method.iter().all(u8::is_ascii_uppercase)
        && (target.is_empty() || is_http_target(target))
}

/// A method that only ends in a known one, such as `CCM_POST`, is all in capitals.
fn starts_further_in(line: &[u8]) -> bool {
    let is_known = |start: usize| METHODS.iter().any(|known| line[start..].starts_with(known.as_bytes()));
    let is_text = |start: usize| line[..start].iter().any(|byte| matches!(byte, b'a'..=b'z' | b' '));
    resync_request(line).is_some_and(|(start, _)| is_text(start) && is_known(start))
}
