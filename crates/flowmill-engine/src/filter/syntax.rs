//! Reading a filter, and checking its names against the engine's protocols.

use std::net::IpAddr;
use std::str::FromStr;

use flowmill_core::internal::FieldKind;
use flowmill_core::{Direction, Field, FilterError};
use flowmill_packet::Transport;
use regex::bytes::RegexBuilder;

use super::condition::{Comparison, Condition, FieldTest, Filter};
use super::tokens::{Kind, Token, split};
use crate::protocol::Vocabulary;

const MAX_DEPTH: usize = 100;

impl Filter {
    /// Adds a condition that must hold too.
    pub(crate) fn add(&mut self, text: &str, vocabulary: &Vocabulary) -> Result<(), FilterError> {
        let mut reader = Reader { tokens: split(text)?, at: 0, depth: 0, vocabulary, filter: self };
        let condition = reader.any()?;
        match reader.next() {
            Token { kind: Kind::End, .. } => {
                self.conditions.push(condition);
                Ok(())
            }
            token => Err(token.instead_of("`and` or `or`")),
        }
    }
}

struct Reader<'a> {
    tokens: Vec<Token<'a>>,
    at: usize,
    depth: usize,
    vocabulary: &'a Vocabulary,
    filter: &'a mut Filter,
}

type Read<T> = Result<T, FilterError>;

impl<'a> Reader<'a> {
    fn next(&mut self) -> Token<'a> {
        let token = self.tokens[self.at];
        self.at += usize::from(token.kind != Kind::End);
        token
    }

    fn take(&mut self, spellings: &[&str]) -> Option<Token<'a>> {
        self.tokens[self.at].is(spellings).then(|| self.next())
    }

    fn series(&mut self, joints: &[&str], part: fn(&mut Self) -> Read<Condition>) -> Read<Vec<Condition>> {
        let mut parts = vec![part(self)?];
        while self.take(joints).is_some() {
            parts.push(part(self)?);
        }
        Ok(parts)
    }

    fn any(&mut self) -> Read<Condition> {
        let all = |this: &mut Self| this.series(&["and", "&&"], Self::nested).map(Condition::All);
        self.series(&["or", "||"], all).map(Condition::Any)
    }

    fn nested(&mut self) -> Read<Condition> {
        if self.depth == MAX_DEPTH {
            return Err(self.next().fault(format!("is nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let condition = self.single();
        self.depth -= 1;
        condition
    }

    fn single(&mut self) -> Read<Condition> {
        let token = self.next();
        let word = if token.kind == Kind::Quoted { String::new() } else { token.text.to_ascii_lowercase() };
        Ok(match word.as_str() {
            "not" | "!" => Condition::Not(self.nested()?.into()),
            "(" => {
                let inner = self.any()?;
                self.take(&[")"]).ok_or_else(|| self.next().instead_of("`and`, `or` or `)`"))?;
                inner
            }
            "tcp" | "udp" | "sctp" => {
                let transport = Condition::Transport(match word.as_str() {
                    "tcp" => Transport::TCP,
                    "udp" => Transport::UDP,
                    _ => Transport::SCTP,
                });
                // As in tcpdump, `tcp port 80` needs no `and`.
                match self.tokens[self.at].is(&["port", "client", "server", "src", "dst"]) {
                    true => Condition::All(vec![transport, self.nested()?]),
                    false => transport,
                }
            }
            "icmp" => Condition::Any([Transport::ICMP, Transport::ICMPV6].map(Condition::Transport).into()),
            "ipv6" => Condition::Ipv6,
            "ipv4" => Condition::Not(Condition::Ipv6.into()),
            "flow_id" => Condition::FlowId(self.operand("a flow's id")?),
            "community_id" => Condition::CommunityId(self.operand("a community id in quotes")?),
            "alert" | "sid" if !self.filter.allows_alerts => {
                return Err(token.fault("only the filter of a dump can choose by alerts"));
            }
            "alert" | "sid" => {
                self.filter.has_alerts = true;
                Condition::Alert(if word == "sid" { Some(self.operand("a rule's sid")?) } else { None })
            }
            "port" | "host" | "net" => self.endpoint(None, token)?,
            "client" | "src" | "server" | "dst" => {
                let end =
                    if token.is(&["client", "src"]) { Direction::ToServer } else { Direction::ToClient };
                let what = self.take(&["port", "host", "net"]);
                let what = what.ok_or_else(|| self.next().instead_of("`port`, `host` or `net`"))?;
                self.endpoint(Some(end), what)?
            }
            _ if token.kind == Kind::Word && !token.is(&["and", "or"]) => self.named(token, &word)?,
            _ => return Err(token.instead_of("a condition")),
        })
    }

    /// What follows a word, perhaps after an equals sign.
    fn operand<T: FromStr>(&mut self, expected: &str) -> Read<T> {
        self.take(&["=", "=="]);
        let token = self.next();
        let value = token.text.parse().ok().filter(|_| matches!(token.kind, Kind::Word | Kind::Quoted));
        value.ok_or_else(|| token.instead_of(expected))
    }

    fn endpoint(&mut self, end: Option<Direction>, what: Token<'_>) -> Read<Condition> {
        self.take(&["=", "=="]);
        let token = self.next();
        if what.is(&["port"]) {
            let (low, high) = token.text.split_once('-').unwrap_or((token.text, token.text));
            let ports = low.parse().ok().zip(high.parse().ok()).filter(|(low, high)| low <= high);
            let (low, high) =
                ports.ok_or_else(|| token.instead_of("a port such as 443, or a range such as 6000-6063"))?;
            return Ok(Condition::Port(end, low..=high));
        }
        let net = token.text.parse().ok().or(token.text.parse::<IpAddr>().ok().map(Into::into));
        Ok(Condition::Net(
            end,
            net.ok_or_else(|| token.instead_of("an address, or a network such as 10.0.0.0/8"))?,
        ))
    }

    /// A protocol, or a test of one of its fields.
    fn named(&mut self, token: Token<'_>, word: &str) -> Read<Condition> {
        let Vocabulary { protocols: parsers, patterns } = self.vocabulary;
        self.filter.needs_payload = true;
        let mut labels = parsers.iter().map(|parser| parser.label).chain(patterns.iter().copied());
        if let Some(label) = labels.find(|label| label.name() == Some(word)) {
            return Ok(Condition::Protocol(label));
        }
        let (protocol, path) = word.split_once('.').unwrap_or((word, ""));
        let parser = parsers.iter().find(|parser| parser.name == protocol);
        let parser = parser.or_else(|| parsers.iter().find(|parser| parser.event_name == protocol));
        let parser = parser.ok_or_else(|| token.fault(format!("there is no protocol `{protocol}`")))?;
        let at_path = Token { column: token.column + protocol.chars().count() + 1, ..token };
        let fields = || parser.fields.iter().filter(|field| field.is_in_events);
        let Some(field) = fields().find(|field| field.path.eq_ignore_ascii_case(path)) else {
            let known: Vec<&str> = fields().map(|field| field.path).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            return Err(at_path.fault(format!("{protocol} has no field `{path}`; it has {known}")));
        };
        let comparison = self.comparison(field)?;
        self.filter.tests.push(FieldTest {
            event: parser.event,
            path: field.path.split('.').collect(),
            comparison,
        });
        Ok(Condition::Field(self.filter.tests.len() - 1))
    }

    fn comparison(&mut self, field: &Field) -> Read<Comparison> {
        let Some(operator) = self.take(&["=", "==", "!=", "<", "<=", ">", ">=", "~", "!~", "contains"])
        else {
            return Ok(Comparison::Exists);
        };
        let (value, is_negated) = (self.next(), operator.text.starts_with('!'));
        if matches!(value.kind, Kind::Symbol | Kind::End) {
            return Err(value.instead_of("a value"));
        }
        let (is_equality, is_textual) =
            (operator.is(&["=", "==", "!="]), operator.is(&["~", "!~", "contains"]));
        let unfit = |kind: &str| {
            operator.fault(format!("`{}` does not apply to {}, which is {kind}", operator.text, field.path))
        };
        match field.kind {
            FieldKind::Number if !is_textual => {
                let orders = ['<', '=', '>'].map(|sign| operator.text.contains(sign) != is_negated);
                let number = value
                    .text
                    .strip_prefix("0x")
                    .map_or(value.text.parse(), |digits| u64::from_str_radix(digits, 16));
                Ok(Comparison::Number(orders, number.map_err(|_| value.instead_of("a number"))?))
            }
            FieldKind::Flag if is_equality => {
                let flag = value.text.to_ascii_lowercase().parse::<bool>();
                Ok(Comparison::Flag(flag.map_err(|_| value.instead_of("`true` or `false`"))? != is_negated))
            }
            FieldKind::Text if is_equality || is_textual => {
                let expression = match () {
                    () if is_equality => format!(r"\A{}\z", regex::escape(value.text)),
                    () if operator.is(&["contains"]) => regex::escape(value.text),
                    () => value.text.into(),
                };
                let regex = RegexBuilder::new(&expression).unicode(false).build().map_err(|error| {
                    let text = error.to_string();
                    value.fault(text.lines().last().unwrap_or_default().trim_start_matches("error: "))
                })?;
                Ok(Comparison::Text(regex, !is_negated))
            }
            FieldKind::Number => Err(unfit("a number")),
            FieldKind::Flag => Err(unfit("true or false")),
            FieldKind::Text | FieldKind::Body | FieldKind::Files => Err(unfit("text")),
        }
    }
}
