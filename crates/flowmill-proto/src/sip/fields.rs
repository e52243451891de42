//! What events, filters and rules see of a SIP message.

use flowmill_core::Keyword::Name;
use flowmill_core::{Direction, Fields};

use super::SipMessage;
use super::sdp::Sdp;

/// A target such as `sip:user:password@host` is a password as a whole (RFC 3261, 19.1.1).
fn write_with_target(out: &mut dyn Fields, name: &'static str, text: &[u8], target: &[u8]) {
    let user = &target[..memchr::memchr(b'@', target).unwrap_or(0)];
    out.bytes_or_password(name, text, memchr::memchr_iter(b':', user).count() > 1);
}

flowmill_core::fields! {
    SipMessage as message {
        request: with(target in message.uri()).to_server() {
            method: text.common() = message.method(),
            uri: written = |out| write_with_target(out, "uri", target, target),
            request_line: written = |out| write_with_target(out, "request_line", message.start_line(), target),
        },
        version: text.common().keywords(&[Name("sip.protocol"), Name("sip.version")]) = message.version(),
        response: with(_ in message.status()).to_client() {
            code: text.common().keywords(&[Name("sip.stat_code"), Name("sip.code")]) = message.part(1),
            reason: text.keywords(&[Name("sip.stat_msg"), Name("sip.reason")]) = message.part(2),
            response_line: text = message.start_line(),
        },
        call_id: text = message.headers("call-id").next(),
        headers: with(() in [()]).for_rules() {
            from: texts = message.headers("from"),
            to: texts = message.headers("to"),
            via: texts = message.headers("via"),
            user_agent: texts = message.headers("user-agent"),
            content_type: texts = message.headers("content-type"),
            content_length: texts = message.headers("content-length"),
        },
        sdp: group(sdp in message.sdp().map(Sdp)) {
            session: with(session in sdp.sections(b'm')) {
                origin: text.keywords(&[Name("sdp.origin")]) = session.get(b'o'),
                session_name: text.keywords(&[Name("sdp.session_name")]) = session.get(b's'),
                session_info: text.keywords(&[Name("sdp.session_info")]) = session.get(b'i'),
                uri: text.keywords(&[Name("sdp.uri")]) = session.get(b'u'),
                email: text.keywords(&[Name("sdp.email")]) = session.get(b'e'),
                phone_number: text.keywords(&[Name("sdp.phone_number")]) = session.get(b'p'),
                connection_data: text.keywords(&[Name("sdp.connection_data")]) = session.get(b'c'),
                bandwidths: texts.keywords(&[Name("sdp.bandwidth")]) = session.all(b'b'),
                time_descriptions: list(period in session.sections(b't').skip(1)) {
                    time: text.keywords(&[Name("sdp.time")]) = period.get(b't'),
                    repeat_time: text.keywords(&[Name("sdp.repeat_time")]) = period.get(b'r'),
                },
                timezone: text.keywords(&[Name("sdp.timezone")]) = session.get(b'z'),
                encryption_key: written.keywords(&[Name("sdp.encryption_key")]) = |out| session.write_key(out),
                attributes: written.keywords(&[Name("sdp.attribute")]) = |out| session.write_attributes(out),
            },
            media_descriptions: list(media in sdp.sections(b'm').skip(1)) {
                media: text.keywords(&[Name("sdp.media.media")]) = media.get(b'm'),
                media_info: text.keywords(&[Name("sdp.media.media_info")]) = media.get(b'i'),
                connection_data: text.keywords(&[Name("sdp.media.connection_data")]) = media.get(b'c'),
                bandwidths: texts.keywords(&[Name("sdp.media.bandwidth")]) = media.all(b'b'),
                encryption_key: written.keywords(&[Name("sdp.media.encryption_key")]) = |out| media.write_key(out),
                attributes: written.keywords(&[Name("sdp.media.attribute")]) = |out| media.write_attributes(out),
            },
        },
    }

    /// Both ends send requests.
    fn role(&self) -> Option<Direction> {
        Some(if self.is_request() { Direction::ToServer } else { Direction::ToClient })
    }
}
