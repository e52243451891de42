//! Mailboxes, news, chat and message brokers.

use flowmill_core::Probe::{FromClient, FromServer, NeedMore, No, Yes};
use flowmill_core::{Detector, Sample, Signature};

use super::{Judged, at, commands, contains, detector, fills, is_text, line, only_if, require, role};
use super::{starts_with_any, streams};
use crate::common::text::decimal;
use crate::common::wire::Reader;

pub(crate) fn detectors() -> Vec<Detector> {
    let any = || Signature::stream([]);
    let tagged = any().byte(0, |first| first.is_ascii_alphanumeric() || first == b'.' || first == b'*');
    let requests =
        Signature::stream([0]).at(4, [0]).byte(5, |key| key < 100).at(6, [0]).byte(7, |version| version < 32);
    let frames = any().byte(0, |kind| matches!(kind, 1..=3 | 8)).at(3, [0, 0]);
    let chat =
        commands(&["NICK ", "USER ", "PASS ", "CAP ", "NOTICE ", "PRIVMSG ", "PING :", "PONG :", ":", "@"]);
    let news = commands(&["200 ", "201 ", "MODE ", "AUTHINFO ", "CAPABILITIES", "IHAVE <", "ARTICLE <"]);
    vec![
        detector!("kafka", [requests], kafka),
        detector!("amqp", [frames, Signature::stream("AMQP").byte(4, |id| id <= 3)], amqp),
        detector!("irc", chat, irc).upgrades_to("tls"),
        detector!("nntp", news, nntp).upgrades_to("tls"),
        detector!("imap", [tagged], imap).upgrades_to("tls"),
        detector!("xmpp", streams(["<?xml ", "<stream:stream", "<iq ", "<presence", "<message "]), xmpp)
            .upgrades_to("tls"),
        detector!("stomp", streams(["STOMP", "CONNECT", "SEND", "SUBSCRIBE", "MESSAGE"]), stomp),
        detector!("nats", streams(["INFO {", "CONNECT {"]), nats),
    ]
}

/// A request's header ends with the client's name. A response has nothing to know it by.
fn kafka(sample: &Sample<'_>) -> Judged {
    let (len, mut rest) = (at(sample, 0).len(4)?, at(sample, 12));
    match rest.len(2)? {
        name @ 3..256 => only_if(len >= 10 + name && is_text(rest.take(name)?), FromClient),
        _ => fills(sample, len + 4).and(only_if(sample.has_port(9092), FromClient)),
    }
}

/// The protocol header of any version, or a frame of 0-9-1.
fn amqp(sample: &Sample<'_>) -> Judged {
    let (kind, mut frame) = (sample.bytes()[0], at(sample, 3));
    if kind == b'A' {
        return Ok(Yes);
    }
    let len = frame.len(4)?;
    require(match kind {
        1 | 2 => matches!(frame.at(0).u16()?, 10 | 20 | 30 | 40 | 50 | 60 | 85 | 90),
        3 => sample.has_port(5672),
        _ => len == 0,
    })?;
    only_if(frame.at(len).u8()? == 0xCE, Yes)
}

/// RFC 2812, 2.3.1, with the message tags of IRCv3.
fn irc(sample: &Sample<'_>) -> Judged {
    let first = line(sample.bytes())?;
    let mut words = first.split(|&byte| byte == b' ').skip_while(|word| word.starts_with(b"@"));
    let (verb, second) = (words.next().unwrap_or_default().to_ascii_uppercase(), words.next().ok_or(No)?);
    match &verb[..] {
        [b':', source @ ..] => {
            let is_reply = second.len() == 3 && decimal(second).is_some();
            let is_verb =
                matches!(second, b"NOTICE" | b"PRIVMSG" | b"CAP" | b"JOIN" | b"MODE" | b"QUIT" | b"PONG");
            only_if(
                !source.is_empty() && is_text(source) && (is_reply || is_verb) && words.next().is_some(),
                FromServer,
            )
        }
        b"NICK" => only_if(words.next().is_none(), FromClient),
        b"USER" => only_if(words.count() >= 3, FromClient),
        b"CAP" => only_if(matches!(second, b"LS" | b"REQ" | b"END"), FromClient),
        b"PASS" => only_if(
            starts_with_any(line(at(sample, first.len()).0.trim_ascii_start())?, &["NICK ", "CAP "]),
            FromClient,
        ),
        b"NOTICE" | b"PRIVMSG" => only_if(words.next().is_some_and(|text| text.starts_with(b":")), Yes),
        b"PING" | b"PONG" => Ok(Yes),
        _ => Err(No),
    }
}

/// RFC 3977. A greeting that does not say what it is leaves the word to the client.
fn nntp(sample: &Sample<'_>) -> Judged {
    let first = line(sample.bytes())?;
    if first[0] == b'2' {
        let says_so = ["NNTP", "news", "posting", "NNRP"].iter().any(|word| contains(first, word));
        return only_if(says_so || sample.has_port(119) && is_text(first), FromServer);
    }
    only_if(
        !starts_with_any(first, &["MODE "]) || starts_with_any(first, &["MODE READER", "MODE STREAM"]),
        FromClient,
    )
}

/// RFC 9051, 2.2.
fn imap(sample: &Sample<'_>) -> Judged {
    let mut rest = at(sample, 0);
    let tag = rest.take(rest.0.iter().take(32).take_while(|byte| byte.is_ascii_graphic()).count())?;
    require(rest.u8()? == b' ')?;
    let rest = line(rest.0)?;
    if tag == b"*" {
        let after_number = Reader(rest).at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count()).0;
        let starts =
            ["OK ", "PREAUTH ", "BYE ", "CAPABILITY IMAP", "LIST (", "FLAGS (", " FETCH (", " EXISTS"];
        return only_if(starts_with_any(after_number, &starts), FromServer);
    }
    let is_bare = ["CAPABILITY", "STARTTLS"].iter().any(|verb| rest.eq_ignore_ascii_case(verb.as_bytes()));
    let is_plain_word = ["LOGIN ", "SELECT ", "NOOP", "IDLE"];
    let is_known =
        starts_with_any(rest, &["AUTHENTICATE ", "UID FETCH ", "UID SEARCH ", "UID STORE ", "ID (\""]);
    only_if(
        is_bare || is_known || starts_with_any(rest, &is_plain_word) && tag.iter().any(u8::is_ascii_digit),
        FromClient,
    )
}

/// A stream's header (RFC 6120, 4.7), or a stanza with one of XMPP's namespaces.
fn xmpp(sample: &Sample<'_>) -> Judged {
    let start = &sample.bytes()[..sample.bytes().len().min(512)];
    match ["jabber:", "jabber.org/", "urn:xmpp:", "xml:ns:xmpp-"].iter().any(|space| contains(start, space)) {
        true => Ok(Yes),
        false => only_if(start.len() < 512 && is_text(start), NeedMore),
    }
}

/// A command alone on its line, and then a header.
fn stomp(sample: &Sample<'_>) -> Judged {
    let mut frame = at(sample, 0);
    let is_client = match line(frame.0)? {
        b"STOMP" | b"CONNECT" | b"SEND" | b"SUBSCRIBE" => true,
        b"CONNECTED" | b"MESSAGE" => false,
        _ => return Err(No),
    };
    frame.until(b'\n')?;
    let header = line(frame.0)?;
    only_if(header.contains(&b':') || header.is_empty() && sample.bytes().contains(&0), role(is_client))
}

fn nats(sample: &Sample<'_>) -> Judged {
    let first = line(sample.bytes())?;
    only_if(
        ["\"server_id\"", "\"verbose\"", "\"pedantic\""].iter().any(|key| contains(first, key)),
        role(first[0] == b'C'),
    )
}
