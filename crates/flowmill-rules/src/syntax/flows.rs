//! The keywords about a flow as a whole: its direction, its state, its protocol and its size.

use flowmill_core::Direction::{ToClient, ToServer};

use super::Parsed;
use super::draft::Draft;
use super::values::{compare, items, look_up, negation, unknown};
use crate::catalog::Anomaly;
use crate::condition::{Condition, Directions, FlowMeasure, ProtocolTest, Stage};
use crate::memory::Bit;
use crate::rule::Scope;

const DIRECTIONS: &[(&str, Directions)] = &[
    ("toserver", Directions::Only(ToServer)),
    ("client", Directions::Only(ToServer)),
    ("toclient", Directions::Only(ToClient)),
    ("server", Directions::Only(ToClient)),
    ("either", Directions::Either),
    ("both", Directions::Both),
];
const STAGES: &[(&str, Stage)] = &[
    ("original", Stage::Original),
    ("either", Stage::Either),
    ("final", Stage::Final),
    ("direction", Stage::Present),
    ("to_server", Stage::Toward(ToServer)),
    ("to_client", Stage::Toward(ToClient)),
];

fn stream_size(value: &str) -> Parsed<Bit> {
    let (side, test) = value.split_once(',').ok_or("it must be `SIDE, OPERATOR, NUMBER`")?;
    Ok(Bit::StreamSize(look_up(DIRECTIONS, side.trim())?, compare(&test.replace([',', ' '], ""))?))
}

/// `flow.pkts:toserver,>5` and `flow.pkts_toserver:>5`, and the same for bytes.
fn total(keyword: &str, value: &str, measure: FlowMeasure) -> Parsed<Condition> {
    let (direction, test) = match keyword.split_once('_') {
        Some((_, direction)) => (direction, value),
        None => value.split_once(',').ok_or("it must be `DIRECTION, NUMBER`")?,
    };
    Ok(Condition::Flow(measure, look_up(DIRECTIONS, direction.trim())?, compare(test)?))
}

fn session(value: &str) -> Parsed<Condition> {
    let mut phases = [false; 3];
    for item in items(value) {
        phases[look_up(&[("setup", 0), ("established", 1), ("closing", 2)], item)?] = true;
    }
    Ok(Condition::Session(phases))
}

impl Draft<'_> {
    /// Returns whether the keyword is one of these.
    pub(super) fn flow_option(&mut self, keyword: &str, value: &str) -> Parsed<bool> {
        let rule = &mut self.rule;
        let value = value.trim_matches('"');
        match keyword {
            "flow" => items(value).try_for_each(|item| self.flow(item))?,
            "app-layer-protocol" => self.protocol(value)?,
            "app-layer-event" => self.anomaly(value)?,
            "tcp.session" => rule.conditions.push(session(value)?),
            "stream_size" => rule.bits.push(stream_size(value)?),
            "flow.age" => rule.conditions.push(Condition::Flow(
                FlowMeasure::Seconds,
                Directions::Either,
                compare(value)?,
            )),
            "flow.pkts" | "flow.pkts_toserver" | "flow.pkts_toclient" => {
                rule.conditions.push(total(keyword, value, FlowMeasure::Packets)?)
            }
            "flow.bytes" | "flow.bytes_toserver" | "flow.bytes_toclient" => {
                rule.conditions.push(total(keyword, value, FlowMeasure::Bytes)?)
            }
            "flow.elephant" if self.syntax.elephant_rate.is_none() => {
                return Err(
                    "it needs the `bytes` and the `interval` of `flow.rate-tracking` in a suricata.yaml"
                        .into(),
                );
            }
            "flow.elephant" => rule.bits.push(Bit::Elephant(look_up(DIRECTIONS, value)?)),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Names with `|` between them, perhaps after `!`. A stage may follow, and `exact`, with which a name that one protocol
    /// has itself means no other.
    fn protocol(&mut self, value: &str) -> Parsed {
        let mut items = items(value);
        let (is_negated, names) = negation(items.next().unwrap_or_default());
        let mut stage = Stage::Present;
        let mut is_exact = false;
        for qualifier in items {
            if qualifier.eq_ignore_ascii_case("exact") {
                is_exact = true;
            } else {
                stage = look_up(STAGES, qualifier)?;
            }
        }
        let mut test =
            ProtocolTest { labels: Vec::new(), has_failed: false, has_unknown: false, is_negated, stage };
        for name in names.to_ascii_lowercase().split('|').map(str::trim) {
            match name {
                "failed" => test.has_failed = true,
                "unknown" => test.has_unknown = true,
                _ => {
                    let labels = self.syntax.protocols(name)?;
                    let own = labels.iter().copied().find(|label| is_exact && label.name() == Some(name));
                    test.labels.extend(own.map_or(labels, |own| vec![own]));
                }
            }
        }
        self.rule.conditions.push(Condition::Protocol(test));
        Ok(())
    }

    fn anomaly(&mut self, name: &str) -> Parsed {
        let Some(Anomaly { counter, protocols, directions }) =
            self.syntax.catalog.anomaly(&name.to_ascii_lowercase())
        else {
            return unknown(name);
        };
        let rule = &mut self.rule;
        if rule.extras_mut().anomaly.replace(counter).is_some() {
            return Err("a rule can name one anomaly".into());
        } else if !protocols.is_empty() {
            rule.protocols = protocols.into();
        }
        rule.directions =
            [ToServer, ToClient].map(|direction| rule.directions[direction] && directions[direction]);
        Ok(())
    }

    fn flow(&mut self, item: &str) -> Parsed {
        let rule = &mut self.rule;
        match &*item.to_ascii_lowercase() {
            "to_server" | "from_client" => rule.directions[1] = false,
            "to_client" | "from_server" => rule.directions[0] = false,
            "established" => rule.needs_established = true,
            "not_established" => rule.conditions.push(Condition::NotEstablished),
            "stateless" => {}
            "only_frag" => rule.conditions.push(Condition::Fragmented(true)),
            "no_frag" => rule.conditions.push(Condition::Fragmented(false)),
            "only_stream" => self.scope = Some(Scope::Stream),
            "no_stream" => self.scope = Some(Scope::Packet),
            _ => return unknown(item),
        }
        if rule.directions == [false; 2] { Err("it names both directions".into()) } else { Ok(()) }
    }
}
