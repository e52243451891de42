//! What comes before a rule's options: its action, protocol, addresses and ports, with their variables.

use std::net::IpAddr;
use std::sync::Arc;

use flowmill_core::Direction;
use foldhash::{HashMap, HashSet};

use super::Parsed;
use super::draft::Draft;
use super::values::{excerpt, negation, number};
use crate::condition::Condition;
use crate::ranges::{Ranges, number_of};
use crate::rule::{Action, Ends, Scope};

/// How deep lists and variables may nest.
const MAX_DEPTH: usize = 32;

/// Those of Suricata's own configuration, except that `EXTERNAL_NET` takes in the home networks too.
const DEFAULTS: &[(&str, &str)] = &[
    ("HOME_NET", "[192.168.0.0/16,10.0.0.0/8,172.16.0.0/12]"),
    ("EXTERNAL_NET", "any"),
    ("AIM_SERVERS", "$EXTERNAL_NET"),
    ("HTTP_SERVERS SMTP_SERVERS SQL_SERVERS DNS_SERVERS TELNET_SERVERS DC_SERVERS SSH_SERVERS", "$HOME_NET"),
    ("SIP_SERVERS DNP3_SERVER DNP3_CLIENT MODBUS_CLIENT MODBUS_SERVER ENIP_CLIENT ENIP_SERVER", "$HOME_NET"),
    ("HTTP_PORTS", "80"),
    ("SHELLCODE_PORTS", "!80"),
    ("FILE_DATA_PORTS", "[$HTTP_PORTS,110,143]"),
    ("ORACLE_PORTS", "1521"),
    ("SSH_PORTS", "22"),
    ("FTP_PORTS", "21"),
    ("SIP_PORTS", "[5060,5061]"),
    ("DNP3_PORTS", "20000"),
    ("MODBUS_PORTS", "502"),
    ("GENEVE_PORTS", "6081"),
    ("VXLAN_PORTS", "4789"),
    ("TEREDO_PORTS", "3544"),
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Addresses,
    Ports,
}

impl Kind {
    fn most(self) -> u128 {
        if self == Self::Ports { u16::MAX.into() } else { u128::MAX }
    }

    /// An address, a prefix, a port or a range.
    fn range(self, text: &str) -> Parsed<(u128, u128)> {
        let address = |text: &str| {
            text.trim().parse::<IpAddr>().map_err(|_| format!("`{}` is no address", excerpt(text)))
        };
        let port = |text: &str, open: u16| {
            if text.trim().is_empty() { Ok(open.into()) } else { number::<u16>(text).map(u128::from) }
        };
        let (low, high) = match (
            self,
            text.split_once(if self == Self::Ports { ':' } else { '-' }),
            text.split_once('/'),
        ) {
            _ if text.is_empty() => return Err("a list has an empty place".into()),
            _ if text.eq_ignore_ascii_case("any") => (0, self.most()),
            (Self::Ports, Some((low, high)), _) => (port(low, 0)?, port(high, u16::MAX)?),
            (Self::Ports, ..) => (port(text, 0)?, port(text, 0)?),
            (_, Some((low, high)), _) => (number_of(address(low)?), number_of(address(high)?)),
            (.., Some((network, len))) => {
                let network = address(network)?;
                let spare = match address(len) {
                    Ok(mask) => Some(number_of(mask).trailing_zeros()),
                    Err(_) => if network.is_ipv4() { 32u32 } else { 128 }.checked_sub(number(len)?),
                };
                let hosts = u128::MAX.unbounded_shr(
                    128 - spare.ok_or_else(|| format!("`{}` has too long a prefix", excerpt(text)))?,
                );
                (number_of(network) & !hosts, number_of(network) | hosts)
            }
            _ => (number_of(address(text)?), number_of(address(text)?)),
        };
        if low <= high { Ok((low, high)) } else { Err(format!("`{}` runs backwards", excerpt(text))) }
    }
}

/// Splits at the separators that are outside brackets.
pub(crate) fn split_outside(text: &str, is_separator: impl Fn(char) -> bool) -> impl Iterator<Item = &str> {
    let mut depth = 0isize;
    text.split(move |letter: char| {
        depth += isize::from(letter == '[') - isize::from(letter == ']');
        depth == 0 && is_separator(letter)
    })
}

/// The variables, and the sets that have been worked out with them.
pub(crate) struct Variables {
    values: HashMap<String, String>,
    /// The names that have a default, or that a rule or another variable has mentioned.
    known: HashSet<String>,
    sets: HashMap<(Kind, String), Arc<Ranges>>,
    ends: HashMap<String, Arc<Ends>>,
}

impl Default for Variables {
    fn default() -> Self {
        let values = DEFAULTS.iter().flat_map(|&(names, value)| {
            names.split_whitespace().map(move |name| (name.into(), value.into()))
        });
        let values: HashMap<String, String> = values.collect();
        Self {
            known: values.keys().cloned().collect(),
            values,
            sets: HashMap::default(),
            ends: HashMap::default(),
        }
    }
}

impl Variables {
    /// A name as it is compared: in capitals, without its `$`.
    pub(crate) fn key(name: &str) -> String {
        name.trim().trim_start_matches('$').to_ascii_uppercase()
    }

    /// Notes the variables in a rule's header or in a variable's value, whether or not that is ever evaluated.
    pub(crate) fn note_mentions(&mut self, text: &str) {
        for rest in text.split('$').skip(1) {
            let name = rest.split(|letter: char| letter.is_whitespace() || ",]\"".contains(letter)).next();
            self.known.extend(name.map(Self::key));
        }
    }

    /// Whether setting the variable with this key can have any effect.
    pub(crate) fn is_known(&self, key: &str) -> bool {
        self.known.contains(key)
    }

    pub(crate) fn set(&mut self, name: &str, value: &str) {
        self.note_mentions(value);
        self.values.insert(Self::key(name), format!("[{}]", value.trim().trim_matches('"')));
        self.sets.clear();
        self.ends.clear();
    }

    /// Checks that a variable stands for addresses or for ports.
    pub(crate) fn check(&mut self, name: &str) -> Parsed {
        let text = format!("${}", Self::key(name));
        let [likely, other] = if text.contains("PORT") {
            [Kind::Ports, Kind::Addresses]
        } else {
            [Kind::Addresses, Kind::Ports]
        };
        self.ranges(likely, &text, 0).or_else(|reason| self.ranges(other, &text, 0).or(Err(reason))).map(drop)
    }

    /// An address, a network, a variable or a list of them.
    pub(crate) fn addresses(&mut self, text: &str) -> Parsed<Arc<Ranges>> {
        self.note_mentions(text);
        self.ranges(Kind::Addresses, text, 0)
    }

    /// A list is what its members have, or else everything, less what its negated members have.
    fn ranges(&mut self, kind: Kind, text: &str, depth: usize) -> Parsed<Arc<Ranges>> {
        if depth > MAX_DEPTH {
            return Err("a variable refers to itself, or lists nest too deeply".into());
        } else if let Some(known) = self.sets.get(&(kind, text.into())) {
            return Ok(known.clone());
        }
        let ranges = if let Some(name) = text.strip_prefix('$') {
            let value = self
                .values
                .get(&Self::key(name))
                .ok_or_else(|| format!("the variable ${} is not defined", excerpt(name)))?;
            self.ranges(kind, &value.clone(), depth + 1)?
        } else {
            let (list, mut members) =
                (text.strip_prefix('[').and_then(|text| text.strip_suffix(']')), [Vec::new(), Vec::new()]);
            let mut is_only_negated = true;
            for (is_negated, member) in split_outside(list.unwrap_or(text), |letter| letter == ',')
                .map(|member| negation(member.trim()))
            {
                is_only_negated &= is_negated;
                match member.starts_with('$') || member.starts_with(['[', '!']) && member != text {
                    true => members[usize::from(is_negated)]
                        .extend(self.ranges(kind, member, depth + 1)?.as_slice()),
                    false => members[usize::from(is_negated)].push(kind.range(member)?),
                }
            }
            let [wanted, mut unwanted] = members;
            if !is_only_negated {
                unwanted.extend(Ranges::new(wanted).complement(kind.most()).as_slice());
            }
            Ranges::new(unwanted).complement(kind.most()).into()
        };
        self.sets.insert((kind, text.into()), ranges.clone());
        Ok(ranges)
    }

    fn ends(&mut self, words: [&str; 5]) -> Parsed<Arc<Ends>> {
        let ([source, source_ports, arrow, target, target_ports], key) = (words, words.join(" "));
        if let Some(known) = self.ends.get(&key) {
            return Ok(known.clone());
        } else if arrow != "->" && arrow != "<>" {
            return Err(format!("the direction must be `->`, `<>` or `=>`, not `{}`", excerpt(arrow)));
        }
        let mut set = |kind: Kind, text: &str| match self.ranges(kind, text, 0)? {
            ranges if ranges.size() == 0 => Err(format!("`{}` leaves nothing", excerpt(text))),
            ranges => Ok(ranges),
        };
        let addresses = [set(Kind::Addresses, source)?, set(Kind::Addresses, target)?];
        let ports = [set(Kind::Ports, source_ports)?, set(Kind::Ports, target_ports)?]
            .map(|ports| (ports.size() <= u16::MAX.into()).then_some(ports));
        Ok(self
            .ends
            .entry(key)
            .or_insert(Ends { addresses, ports, is_two_way: arrow == "<>" }.into())
            .clone())
    }
}

impl Draft<'_> {
    pub(super) fn header(&mut self, text: &str) -> Parsed {
        let words: Vec<&str> =
            split_outside(text, char::is_whitespace).filter(|word| !word.is_empty()).collect();
        let [action, protocol, source, source_ports, arrow, target, target_ports] = words[..] else {
            return Err("it must be `ACTION PROTOCOL ADDRESSES PORTS -> ADDRESSES PORTS`".into());
        };
        let lower_action = action.to_ascii_lowercase();
        self.rule.rejects = match &*lower_action {
            "reject" | "rejectsrc" => [true, false],
            "rejectdst" => [false, true],
            "rejectboth" => [true, true],
            _ => [false, false],
        };
        (self.rule.action, self.rule.is_silent) = match &*lower_action {
            "alert" => (Action::Alert, false),
            "pass" => (Action::Pass, true),
            "drop" | "block" | "reject" | "rejectsrc" | "rejectdst" | "rejectboth" => (Action::Drop, false),
            "config" => (Action::Alert, true),
            "sdrop" => (Action::Drop, true),
            _ => return Err(format!("the action `{}` is not supported", excerpt(action))),
        };
        let protocol = protocol.to_ascii_lowercase();
        self.rule.transports = match &*protocol {
            "ip" | "pkthdr" | "ipv4" | "ip4" | "ipv6" | "ip6" => &[],
            "tcp" | "tcp-pkt" | "tcp-stream" => &[6],
            "udp" => &[17],
            "icmp" => &[1, 58],
            "icmpv4" => &[1],
            "icmpv6" => &[58],
            "sctp" => &[132],
            name => {
                self.rule.protocols = self.syntax.protocols(name)?.into();
                &[6, 17]
            }
        };
        match &*protocol {
            "tcp-pkt" => self.scope = Some(Scope::Packet),
            "tcp-stream" => self.scope = Some(Scope::Stream),
            "ipv4" | "ip4" | "ipv6" | "ip6" => {
                self.rule.conditions.push(Condition::Ipv6(protocol.ends_with('6')))
            }
            _ => {}
        }
        self.rule.ends = self.syntax.variables.ends(match self.half {
            None => [source, source_ports, arrow, target, target_ports],
            Some(Direction::ToServer) => [source, source_ports, "->", target, target_ports],
            Some(Direction::ToClient) => [target, target_ports, "->", source, source_ports],
        })?;
        Ok(())
    }
}
