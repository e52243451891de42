//! The keywords about packets' headers, bits and rates.

use std::time::Duration;

use super::Parsed;
use super::draft::Draft;
use super::rates::{tag, threshold};
use super::values::{
    self, compare, items, look_up, negation, number, occurrence, seconds, unknown, word_and_rest,
};
use crate::buffer::Header;
use crate::condition::{Compare, Condition, Flags, Relation};
use crate::memory::{Amount, Bit, Effect, Holder, Name};
use crate::packet_headers::Field;
use crate::rule::{Rate, Scope};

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
    ("cipso", 134),
    ("rtralt", 148),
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
    ("ipencap", 4),
    ("egp", 8),
    ("dccp", 33),
    ("ipv6-route", 43),
    ("ipv6-frag", 44),
    ("rsvp", 46),
    ("ipv6-nonxt", 59),
    ("ipv6-opts", 60),
    ("eigrp", 88),
    ("ipip", 94),
    ("etherip", 97),
    ("ipcomp", 108),
    ("vrrp", 112),
    ("l2tp", 115),
    ("isis", 124),
    ("udplite", 136),
];
/// The keywords for checksums, each with its header and whether it is for IPv6.
const CHECKSUMS: &[(&str, (Header, bool))] = &[
    ("ipv4-csum", (Header::Ipv4, false)),
    ("tcpv4-csum", (Header::Tcp, false)),
    ("tcpv6-csum", (Header::Tcp, true)),
    ("udpv4-csum", (Header::Udp, false)),
    ("udpv6-csum", (Header::Udp, true)),
    ("icmpv4-csum", (Header::Icmpv4, false)),
    ("icmpv6-csum", (Header::Icmpv6, true)),
];
const HOLDERS: &[(&str, Holder)] = &[
    ("ip_src", Holder::Source),
    ("src", Holder::Source),
    ("ip_dst", Holder::Destination),
    ("dst", Holder::Destination),
    ("ip_pair", Holder::Pair),
];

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
        "tcp.wscale" => Field::WindowScale,
        "vlan.layers" => Field::VlanLayers,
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

/// `PROGRAM, VERSION, PROCEDURE`, where the last two may be `*` or left out.
fn rpc(value: &str) -> Parsed<Condition> {
    let mut wanted: [Option<u32>; 3] = [None; 3];
    for (place, item) in items(value).enumerate() {
        let part = wanted.get_mut(place).ok_or("it must be `PROGRAM, VERSION, PROCEDURE`")?;
        *part = (item != "*" || place == 0).then(|| number(item)).transpose()?;
    }
    Ok(Condition::Rpc(wanted))
}

/// `ID` or `ID,LAYER`.
fn vlan_id(value: &str) -> Parsed<Condition> {
    let (id, layer) = occurrence(value)?;
    Ok(Condition::VlanId(layer, compare(id)?))
}

impl Draft<'_> {
    /// Returns whether the keyword is one of these.
    pub(super) fn condition(&mut self, keyword: &str, value: &str) -> Parsed<bool> {
        let (rule, value) = (&mut self.rule, value.trim_matches('"'));
        match keyword {
            "flags" | "tcp.flags" => rule.conditions.push(Condition::TcpFlags(flags(value, TCP_FLAGS)?)),
            "fragbits" => rule.conditions.push(Condition::FragmentBits(flags(value, FRAGMENT_BITS)?)),
            // Every datagram has a first fragment, and some have more.
            "fragoffset" => match compare(value)? {
                Compare { least: 0, most: 0, is_negated: false, .. } => self.scope = Some(Scope::Packet),
                Compare { least: 0, most: 0, .. }
                | Compare { least: 1, most: u64::MAX, is_negated: false, .. } => {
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
            "l3_proto" => {
                let versions = [("ipv4", false), ("ip4", false), ("ipv6", true), ("ip6", true)];
                rule.conditions.push(Condition::Ipv6(look_up(&versions, value)?));
            }
            "vlan.id" => rule.conditions.push(vlan_id(value)?),
            "rpc" => rule.conditions.push(rpc(value)?),
            "tos" if negation(value).1.starts_with(['x', 'X']) => rule.conditions.push(Condition::Field(
                Field::Tos,
                compare(&value.to_ascii_lowercase().replacen('x', "0x", 1))?,
            )),
            _ if keyword.ends_with("-csum") => {
                let Ok((header, is_ipv6)) = look_up(CHECKSUMS, keyword) else { return Ok(false) };
                let is_valid = look_up(&[("valid", true), ("invalid", false)], value)?;
                rule.conditions.extend([Condition::Ipv6(is_ipv6), Condition::Checksum(header, is_valid)]);
            }
            "config" => {
                let words: Vec<(String, &str)> = items(value).map(word_and_rest).collect();
                let has = |word: &str, rest: &str| {
                    words.iter().any(|own| own.0 == word && own.1.eq_ignore_ascii_case(rest))
                };
                if words.len() != 3 || !(has("logging", "disable") && has("type", "tx") && has("scope", "tx"))
                {
                    return Err("only `logging disable, type tx, scope tx` is supported".into());
                }
                rule.extras_mut().stops_logging = true;
            }
            "flowvar" | "pktvar" => {
                let (name, content) = value.split_once(',').ok_or("it must be `NAME, \"CONTENT\"`")?;
                let content = values::content(&format!("\"{}\"", content.trim().trim_start_matches('"')))?;
                rule.bits.push(Bit::Variable {
                    is_of_flow: keyword == "flowvar",
                    name: name.trim().into(),
                    content,
                });
            }
            "tag" => rule.extras_mut().tags.push(tag(value)?),
            "bypass" => Self::bare(value).map(|()| rule.extras_mut().bypasses = true)?,
            "alert" => Self::bare(value).map(|()| rule.is_silent = false)?,
            "threshold" | "detection_filter" if rule.threshold.is_some() => {
                return Err("a rule can have one threshold or detection filter".into());
            }
            "threshold" => rule.threshold = Some(threshold(items(value).map(word_and_rest), None)?),
            "detection_filter" => {
                rule.threshold = Some(threshold(items(value).map(word_and_rest), Some(Rate::Beyond))?)
            }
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
                ("xbits", "track") if rest.eq_ignore_ascii_case("tx") => {
                    return self.transaction_bit(&verb, names);
                }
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
                .map(|name| self.syntax.shown_name(if holder == Holder::Flow { 'f' } else { 'x' }, name));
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

    fn transaction_bit(&mut self, verb: &str, name: &str) -> Parsed {
        let name = self.syntax.name('t', name)?;
        match verb {
            "isset" | "isnotset" => self.rule.bits.push(Bit::OfTransaction(name, verb == "isset")),
            "set" | "unset" => self.rule.effects.push(Effect::OfTransaction(name, Some(verb == "set"))),
            "toggle" => self.rule.effects.push(Effect::OfTransaction(name, None)),
            _ => return unknown(verb),
        }
        Ok(())
    }

    fn integer(&mut self, value: &str) -> Parsed {
        let mut items = items(value);
        let [name, sign, right] = std::array::from_fn(|_| items.next().unwrap_or_default());
        let (name, sign) = (self.syntax.shown_name('i', name)?, sign.to_ascii_lowercase());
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
