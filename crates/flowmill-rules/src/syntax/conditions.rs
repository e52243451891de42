//! The keywords about packets' headers, flows, bits and rates.

use std::time::Duration;

use super::Parsed;
use super::draft::Draft;
use super::values::{compare, items, negation, number, seconds, unknown, word_and_rest};
use crate::condition::{Amount, Bit, Compare, Condition, Effect, Field, Flags, Holder, Name, Relation};
use crate::rule::{Rate, Scope, Threshold, Track};

/// How long a host's bit lasts unless the rule says.
const HOST_BIT_TIME: Duration = Duration::from_secs(30);

const TCP_FLAGS: &[(char, u8)] = &[
    ('F', 1),
    ('S', 2),
    ('R', 4),
    ('P', 8),
    ('A', 16),
    ('U', 32),
    ('E', 64),
    ('2', 64),
    ('C', 128),
    ('1', 128),
    ('0', 0),
];
const FRAGMENT_BITS: &[(char, u8)] = &[('M', 0x20), ('D', 0x40), ('R', 0x80)];
const IP_OPTIONS: &[(&str, u8)] = &[
    ("eol", 0),
    ("nop", 1),
    ("rr", 7),
    ("ts", 68),
    ("sec", 130),
    ("lsrr", 131),
    ("esec", 133),
    ("satid", 136),
    ("ssrr", 137),
];
const TRANSPORTS: &[(&str, u64)] = &[
    ("icmp", 1),
    ("igmp", 2),
    ("tcp", 6),
    ("udp", 17),
    ("ipv6", 41),
    ("gre", 47),
    ("esp", 50),
    ("ah", 51),
    ("ipv6-icmp", 58),
    ("ospf", 89),
    ("pim", 103),
    ("sctp", 132),
];
const TRACKS: &[(&str, Track)] = &[
    ("by_src", Track::Source),
    ("by_dst", Track::Destination),
    ("by_both", Track::Pair),
    ("by_rule", Track::Rule),
    ("by_flow", Track::Flow),
];
const HOLDERS: &[(&str, Holder)] = &[
    ("ip_src", Holder::Source),
    ("src", Holder::Source),
    ("ip_dst", Holder::Destination),
    ("dst", Holder::Destination),
    ("ip_pair", Holder::Pair),
];

fn look_up<T: Copy>(table: &[(&str, T)], name: &str) -> Parsed<T> {
    table
        .iter()
        .find(|entry| entry.0.eq_ignore_ascii_case(name))
        .map_or_else(|| unknown(name), |entry| Ok(entry.1))
}

fn field(keyword: &str) -> Option<Field> {
    Some(match keyword {
        "dsize" => Field::PayloadLen,
        "ttl" => Field::Ttl,
        "id" => Field::Id,
        "tos" => Field::Tos,
        "seq" | "tcp.seq" => Field::Seq,
        "ack" | "tcp.ack" => Field::Ack,
        "window" | "tcp.window" => Field::Window,
        "tcp.mss" => Field::Mss,
        "itype" => Field::IcmpType,
        "icode" => Field::IcmpCode,
        "icmp_id" => Field::IcmpId,
        "icmp_seq" => Field::IcmpSeq,
        "icmpv6.mtu" => Field::Mtu,
        _ => return None,
    })
}

/// Such as `SA`, `+S` or `S,CE`, where those after the comma are ignored.
fn flags(value: &str, letters: &[(char, u8)]) -> Parsed<Flags> {
    let (listed, ignored) = value.split_once(',').unwrap_or((value, ""));
    let bits = |text: &str| {
        text.chars().filter(|letter| !" +*!".contains(*letter)).try_fold(0, |bits, letter| {
            let known = letters.iter().find(|known| known.0.eq_ignore_ascii_case(&letter));
            known.map_or_else(|| unknown(&letter.to_string()), |known| Ok(bits | known.1))
        })
    };
    if listed.is_empty() {
        return unknown(listed);
    }
    Ok(Flags {
        listed: bits(listed)?,
        ignored: bits(ignored)?,
        mode: listed.chars().find(|letter| "+*!".contains(*letter)).unwrap_or('='),
    })
}

fn threshold(value: &str, mut rate: Option<Rate>) -> Parsed<Threshold> {
    let (mut track, mut count, mut time) = (None, None, None);
    for (word, rest) in items(value).map(word_and_rest) {
        match &*word {
            "type" if rate.is_none() => {
                rate = Some(look_up(
                    &[("limit", Rate::First), ("threshold", Rate::Every), ("both", Rate::Once)],
                    rest,
                )?)
            }
            "track" => track = Some(look_up(TRACKS, rest)?),
            "count" => count = Some(number(rest)?),
            "seconds" => time = Some(seconds(rest)?),
            _ => return unknown(&word),
        }
    }
    let missing = |part: &str| format!("`{part}` is missing");
    Ok(Threshold {
        rate: rate.ok_or_else(|| missing("type"))?,
        track: track.ok_or_else(|| missing("track"))?,
        count: count.ok_or_else(|| missing("count"))?,
        time: time.ok_or_else(|| missing("seconds"))?,
    })
}

fn stream_size(value: &str) -> Parsed<Bit> {
    let (side, test) = value.split_once(',').ok_or("it must be `SIDE, OPERATOR, NUMBER`")?;
    let sides =
        [("client", [true, false]), ("server", [false, true]), ("both", [true; 2]), ("either", [true; 2])];
    let (directions, needs_both) = (look_up(&sides, side.trim())?, side.trim().eq_ignore_ascii_case("both"));
    Ok(Bit::StreamSize { directions, needs_both, compare: compare(&test.replace([',', ' '], ""))? })
}

impl Draft<'_> {
    /// Returns whether the keyword is one of these.
    pub(super) fn condition(&mut self, keyword: &str, value: &str) -> Parsed<bool> {
        let (rule, value) = (&mut self.rule, value.trim_matches('"'));
        match keyword {
            "flow" => items(value).try_for_each(|item| self.flow(item))?,
            "flags" | "tcp.flags" => rule.conditions.push(Condition::TcpFlags(flags(value, TCP_FLAGS)?)),
            "fragbits" => rule.conditions.push(Condition::FragmentBits(flags(value, FRAGMENT_BITS)?)),
            // Every datagram has a first fragment, and some have more.
            "fragoffset" => match compare(value)? {
                Compare { least: 0, most: 0, is_negated: false } => self.scope = Some(Scope::Packet),
                Compare { least: 0, most: 0, .. }
                | Compare { least: 1, most: u64::MAX, is_negated: false } => {
                    rule.conditions.push(Condition::Fragmented(true))
                }
                _ => return Err("rules see whole datagrams, so only 0 and >0 are supported".into()),
            },
            "ipopts" if value.eq_ignore_ascii_case("any") => rule.conditions.push(Condition::IpOption(None)),
            "ipopts" => rule.conditions.push(Condition::IpOption(Some(look_up(IP_OPTIONS, value)?))),
            "sameip" => Self::bare(value).map(|()| rule.conditions.push(Condition::SameIp))?,
            "ip_proto" => {
                let (is_negated, name) = negation(value);
                let named =
                    look_up(TRANSPORTS, name).map(|number| Compare { is_negated, ..Compare::equal(number) });
                rule.conditions.push(Condition::Transport(named.or_else(|_| compare(value))?));
            }
            "app-layer-protocol" => {
                let (is_negated, name) = negation(value);
                let name = name.to_ascii_lowercase();
                let names = if name == "failed" { Vec::new() } else { self.syntax.protocols(&name)? };
                rule.conditions.push(Condition::Protocol(names, !is_negated));
            }
            "stream_size" => rule.bits.push(stream_size(value)?),
            "threshold" | "detection_filter" if rule.threshold.is_some() => {
                return Err("a rule can have one threshold or detection filter".into());
            }
            "threshold" => rule.threshold = Some(threshold(value, None)?),
            "detection_filter" => rule.threshold = Some(threshold(value, Some(Rate::Beyond))?),
            "noalert" => Self::bare(value).map(|()| rule.is_silent = true)?,
            "flowbits" | "xbits" | "hostbits" => self.bits(keyword, value)?,
            "flowint" => self.integer(value)?,
            _ => match field(keyword) {
                Some(field) => rule.conditions.push(Condition::Field(field, compare(value)?)),
                None => return Ok(false),
            },
        }
        Ok(true)
    }

    fn flow(&mut self, item: &str) -> Parsed {
        let rule = &mut self.rule;
        match &*item.to_ascii_lowercase() {
            "to_server" | "from_client" => rule.directions[1] = false,
            "to_client" | "from_server" => rule.directions[0] = false,
            "established" => rule.conditions.push(Condition::Established(true)),
            "not_established" => rule.conditions.push(Condition::Established(false)),
            "stateless" => {}
            "only_frag" => rule.conditions.push(Condition::Fragmented(true)),
            "no_frag" => rule.conditions.push(Condition::Fragmented(false)),
            "only_stream" => self.scope = Some(Scope::Stream),
            "no_stream" => self.scope = Some(Scope::Packet),
            _ => return unknown(item),
        }
        if rule.directions == [false; 2] { Err("it names both directions".into()) } else { Ok(()) }
    }

    fn bits(&mut self, keyword: &str, value: &str) -> Parsed {
        let mut items = items(value);
        let (verb, names) =
            (items.next().unwrap_or_default().to_ascii_lowercase(), items.next().unwrap_or_default());
        if verb == "noalert" {
            self.rule.is_silent = true;
            return Ok(());
        }
        let (mut holder, mut time) = (
            look_up(&[("flowbits", Holder::Flow), ("hostbits", Holder::Source)], keyword).ok(),
            HOST_BIT_TIME,
        );
        for (word, rest) in items.map(word_and_rest) {
            match (keyword, &*word) {
                ("xbits", "track") => holder = Some(look_up(HOLDERS, rest)?),
                ("xbits", "expire") => time = seconds(rest)?,
                ("hostbits", _) => holder = Some(look_up(HOLDERS, &word)?),
                _ => return unknown(&word),
            }
        }
        let holder = holder.ok_or("`track` is missing")?;
        // Snort joins with `&` the names that must all be so.
        for names in names.split('&') {
            let names = names
                .split('|')
                .map(|name| self.syntax.name(if holder == Holder::Flow { 'f' } else { 'x' }, name));
            let names: Vec<Name> = names.collect::<Parsed<_>>()?;
            match (&*verb, &names[..]) {
                ("isset" | "isnotset", _) => self.rule.bits.push(Bit::Is(holder, names, verb == "isset")),
                ("set" | "unset" | "toggle", &[name]) => self.rule.effects.push(Effect::Bit(
                    holder,
                    name,
                    (verb != "toggle").then_some(verb == "set"),
                    time,
                )),
                ("set" | "unset" | "toggle", _) => {
                    return Err("only a test can have `|` between names".into());
                }
                _ => return unknown(&verb),
            }
        }
        Ok(())
    }

    fn integer(&mut self, value: &str) -> Parsed {
        let mut items = items(value);
        let [name, sign, right] = std::array::from_fn(|_| items.next().unwrap_or_default());
        let (name, sign) = (self.syntax.name('i', name)?, sign.to_ascii_lowercase());
        if let "isset" | "notset" | "isnotset" = &*sign {
            self.rule.bits.push(Bit::Is(Holder::Flow, vec![name], sign == "isset"));
            return Ok(());
        }
        let amount = match right.starts_with(char::is_alphabetic) {
            true => Amount::Integer(self.syntax.name('i', right)?),
            false => Amount::Number(number(right)?),
        };
        match (sign.as_bytes(), Relation::named(&sign)) {
            (&[sign @ (b'=' | b'+' | b'-')], _) => {
                self.rule.effects.push(Effect::Integer(name, sign.into(), amount))
            }
            (_, Some(relation)) => self.rule.bits.push(Bit::Integer(name, relation, amount)),
            _ => return unknown(&sign),
        }
        Ok(())
    }
}
