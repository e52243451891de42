//! The lines of a firewall's rule file.

use std::ops::RangeInclusive;

use flowmill_packet::Transport;
use ipnet::IpNet;

use crate::SetupError;
use crate::rewriter::prefix;

/// Addresses, ports and prefixes in all of a file's lists.
const MAX_ITEMS: usize = 1 << 21;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Action {
    #[default]
    Accept,
    Drop,
    /// A drop that the sender is told of.
    Reject,
}

/// An empty list stands for anything.
#[derive(Debug, Default)]
pub(super) struct Rule {
    pub line: usize,
    pub action: Action,
    pub transports: Vec<Transport>,
    /// For the source and the destination, sorted and disjoint.
    pub addresses: [Vec<IpNet>; 2],
    pub ports: [Vec<RangeInclusive<u16>>; 2],
    pub protocols: Vec<String>,
}

/// The rules, and what is done with what none matches.
pub(super) fn parse(text: &str) -> Result<(Vec<Rule>, Action), SetupError> {
    let (mut rules, mut default, mut items) = (Vec::new(), None, 0);
    for (line, text) in (1..).zip(text.trim_start_matches('\u{FEFF}').lines()) {
        let failed = |error: SetupError| error.on_line(line);
        if text.trim_end().contains('\r') {
            return Err(failed(SetupError::new("has a lone carriage return; end lines with LF or CRLF")));
        }
        let text = text.split('#').next().unwrap_or_default().to_ascii_lowercase();
        // Spaces may stand around the commas of a list.
        let text = text.split(',').map(str::trim).collect::<Vec<_>>().join(",");
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            ["default", _] if default.is_some() => {
                return Err(failed(SetupError::new("there is a `default` already")));
            }
            ["default", word] => default = Some(action(word).map_err(failed)?),
            ["default", ..] => {
                return Err(failed(SetupError::new(
                    "write `default accept`, `default drop` or `default reject`",
                )));
            }
            [first, ref rest @ ..] => rules.push(Rule { line, ..rule(first, rest).map_err(failed)? }),
        }
        items += 1 + text.matches(',').count();
        if items > MAX_ITEMS {
            return Err(failed(SetupError::new(format!(
                "there are more than {MAX_ITEMS} lines and items of lists"
            ))));
        }
    }
    match (rules.is_empty(), default) {
        (true, None) => {
            Err(SetupError::new("there is no rule; to let everything pass, write `default accept`"))
        }
        _ => Ok((rules, default.unwrap_or_default())),
    }
}

fn action(word: &str) -> Result<Action, SetupError> {
    match word {
        "accept" => Ok(Action::Accept),
        "drop" => Ok(Action::Drop),
        "reject" => Ok(Action::Reject),
        _ => Err(SetupError::new(format!("`{word:.60}` is no action; write `accept`, `drop` or `reject`"))),
    }
}

fn rule(first: &str, words: &[&str]) -> Result<Rule, SetupError> {
    const KEYWORDS: [&str; 5] = ["from", "to", "sport", "port", "app"];
    let (mut rule, mut words, mut seen) =
        (Rule { action: action(first)?, ..Rule::default() }, words.iter().peekable(), Vec::new());
    if let Some(word) = words.next_if(|word| !KEYWORDS.contains(word)) {
        rule.transports = list(word, transports)?.concat();
    }
    while let Some(&keyword) = words.next() {
        let Some(index) = KEYWORDS.iter().position(|&known| known == keyword) else {
            return Err(SetupError::new(format!("`{keyword:.60}` is not one of {}", KEYWORDS.join(", "))));
        };
        let value = words.next().ok_or_else(|| SetupError::new(format!("`{keyword}` needs a value")))?;
        match index {
            _ if seen.contains(&index) => {
                return Err(SetupError::new(format!(
                    "`{keyword}` comes twice; write a list with commas, or for a source port `sport`"
                )));
            }
            0 | 1 => rule.addresses[index] = IpNet::aggregate(&list(value, prefix)?),
            2 | 3 => rule.ports[index - 2] = merge(list(value, ports)?),
            _ => rule.protocols = list(value, |name| Ok(name.to_owned()))?,
        }
        seen.push(index);
    }
    match rule.transports.iter().find(|transport| !transport.has_ports()) {
        Some(transport) if rule.has_ports() => Err(SetupError::new(format!("{transport} has no ports"))),
        _ => Ok(rule),
    }
}

fn list<T>(text: &str, item: impl Fn(&str) -> Result<T, SetupError>) -> Result<Vec<T>, SetupError> {
    if text == "any" { Ok(Vec::new()) } else { text.split(',').map(item).collect() }
}

fn transports(word: &str) -> Result<Vec<Transport>, SetupError> {
    let is_meant = |transport: &Transport| {
        word.parse() == Ok(transport.number())
            || transport.name().is_some_and(|name| name.eq_ignore_ascii_case(word))
            || *transport == Transport::ICMPV6 && matches!(word, "icmp" | "icmpv6")
    };
    match (0..=u8::MAX).map(Transport::new).filter(is_meant).collect::<Vec<_>>() {
        none if none.is_empty() => Err(SetupError::new(format!(
            "`{word:.60}` is no transport; put `from` or `to` before an address, and `app` before a protocol"
        ))),
        meant => Ok(meant),
    }
}

fn ports(text: &str) -> Result<RangeInclusive<u16>, SetupError> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let range = low
        .parse()
        .ok()
        .zip(high.parse().ok())
        .map(|(low, high)| low..=high)
        .filter(|range| !range.is_empty());
    range.ok_or_else(|| SetupError::new(format!("`{text:.60}` is no port, or range such as 1024-65535")))
}

fn merge(mut ranges: Vec<RangeInclusive<u16>>) -> Vec<RangeInclusive<u16>> {
    ranges.sort_by_key(|range| *range.start());
    ranges.dedup_by(|next, kept| {
        next.start() <= kept.end() && {
            *kept = *kept.start()..=*kept.end().max(next.end());
            true
        }
    });
    ranges
}

impl Rule {
    pub(super) fn has_ports(&self) -> bool {
        self.ports.iter().any(|ports| !ports.is_empty())
    }
}
