//! The keywords about packets' headers, flows, bits and rates.

use std::time::Duration;

use super::Parsed;
use super::draft::Draft;
use super::rates::{tag, threshold};
use super::values::{self, compare, items, look_up, negation, number, seconds, unknown, word_and_rest};
use crate::condition::{Compare, Condition, Field, Flags, FlowMeasure, Relation, Stage, VlanLayer};
use crate::memory::{Amount, Bit, Effect, Holder, Name};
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

fn stream_size(value: &str) -> Parsed<Bit> {
    let (side, test) = value.split_once(',').ok_or("it must be `SIDE, OPERATOR, NUMBER`")?;
    let sides =
        [("client", [true, false]), ("server", [false, true]), ("both", [true; 2]), ("either", [true; 2])];
    let (directions, needs_both) = (look_up(&sides, side.trim())?, side.trim().eq_ignore_ascii_case("both"));
    Ok(Bit::StreamSize { directions, needs_both, compare: compare(&test.replace([',', ' '], ""))? })
}

/// `ID` or `ID,LAYER`.
fn vlan_id(value: &str) -> Parsed<Condition> {
    let (id, layer) = value.split_once(',').unwrap_or((value, "any"));
    let named = look_up(&[("any", VlanLayer::Any), ("all", VlanLayer::All)], layer.trim());
    Ok(Condition::VlanId(named.or_else(|_| number(layer).map(VlanLayer::At))?, compare(id)?))
}

/// `flow.pkts:toserver,>5` and `flow.pkts_toserver:>5`, and the same for bytes.
fn flow_total(keyword: &str, value: &str) -> Parsed<Option<Condition>> {
    let (name, direction, test) = match keyword.split_once('_') {
        Some((name, direction)) => (name, direction, value),
        None => value
            .split_once(',')
            .map(|(direction, test)| (keyword, direction, test))
            .ok_or("it must be `DIRECTION, NUMBER`")?,
    };
    let Ok(measure) =
        look_up(&[("flow.pkts", FlowMeasure::Packets), ("flow.bytes", FlowMeasure::Bytes)], name)
    else {
        return Ok(None);
    };
    let directions = [("toserver", [true, false]), ("toclient", [false, true]), ("either", [true; 2])];
    Ok(Some(Condition::Flow(measure, look_up(&directions, direction.trim())?, compare(test)?)))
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
            "app-layer-protocol" => self.protocol(value)?,
            "app-layer-event" => {
                let (protocols, counter) = self
                    .syntax
                    .catalog
                    .anomaly(&value.to_ascii_lowercase())
                    .map_or_else(|| unknown(value), Ok)?;
                rule.extras_mut().anomaly = Some(counter);
                rule.protocols = protocols;
            }
            "vlan.id" => rule.conditions.push(vlan_id(value)?),
            "flow.age" => {
                rule.conditions.push(Condition::Flow(FlowMeasure::Seconds, [true, false], compare(value)?))
            }
            _ if keyword.starts_with("flow.pkts") || keyword.starts_with("flow.bytes") => {
                let Some(condition) = flow_total(keyword, value)? else { return Ok(false) };
                rule.conditions.push(condition);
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
            "stream_size" => rule.bits.push(stream_size(value)?),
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

    /// A flow has one protocol for both directions, so the forms that name a direction mean its final one.
    fn protocol(&mut self, value: &str) -> Parsed {
        const STAGES: &[(&str, Stage)] = &[
            ("original", Stage::Original),
            ("either", Stage::Either),
            ("final", Stage::Final),
            ("direction", Stage::Final),
            ("to_server", Stage::Final),
            ("to_client", Stage::Final),
        ];
        let (name, stage) = value.split_once(',').unwrap_or((value, "final"));
        let (is_negated, name) = negation(name.trim());
        let name = name.to_ascii_lowercase();
        let labels =
            if name == "failed" || name == "unknown" { Vec::new() } else { self.syntax.protocols(&name)? };
        self.rule.conditions.push(Condition::Protocol(labels, !is_negated, look_up(STAGES, stage.trim())?));
        Ok(())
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
