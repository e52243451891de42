//! Protocols that another one carries.

use flowmill::Direction::{ToClient, ToServer};
use flowmill::modules::EveLog;
use flowmill::testing::Conversation;
use flowmill::*;

use crate::acting::{REQUEST, RESPONSE};
use crate::inline::ips;
use crate::support::engine;

const MARKER: [u8; 3] = [0xC0, 0xDE, 0x17];

struct Record(usize);

fields! {
    Record as record {
        len: number = record.0 as u64,
    }
}

/// Its records have a marker, a length, and bytes whose bits are inverted.
struct Veil;

impl Parser for Veil {
    const PROTOCOL: &'static str = "veil";
    const FIELDS: &'static [Field] = Record::FIELDS;
    const CARRIES: bool = true;
    type Message = Record;
    type State = ();

    fn signatures(&self) -> Vec<Signature> {
        vec![Signature::stream(MARKER)]
    }

    fn parse(&mut self, _: &mut (), mut bytes: &[u8], cx: &mut Parse<'_, Self>) {
        while let Some((content, next)) =
            bytes.get(3).and_then(|&len| bytes[4..].split_at_checked(len.into()))
        {
            cx.emit(&Record(content.len()));
            cx.carry(cx.direction(), &Vec::from_iter(content.iter().map(|byte| !byte)));
            bytes = next;
        }
        cx.need_more(bytes, bytes.len() + 1);
    }

    fn gap(&mut self, _: &mut (), _: Option<u64>, _: &mut Parse<'_, Self>) {}

    fn is_idle(&self, _: &()) -> bool {
        true
    }
}

fn veiled(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let record = |content: &[u8]| {
        Vec::from_iter(
            MARKER.into_iter().chain([content.len() as u8]).chain(content.iter().map(|byte| !byte)),
        )
    };
    bytes.as_ref().chunks(20).flat_map(record).collect()
}

fn statuses(transcript: &testing::Transcript) -> Vec<(Option<OwnedValue>, Option<OwnedValue>)> {
    let exchanges = transcript.messages.iter().filter(|(event, _)| *event == "http");
    exchanges.map(|(_, http)| (http.get("hostname").cloned(), http.get("status").cloned())).collect()
}

fn whole() -> (Option<OwnedValue>, Option<OwnedValue>) {
    (Some("a.example".into()), Some(OwnedValue::Number(200)))
}

#[test]
fn the_carried_protocol_is_parsed_beside_its_carrier_however_they_are_cut() {
    let exchange = |conversation: Conversation| conversation.client(veiled(REQUEST)).server(veiled(RESPONSE));
    for conversation in exchange(exchange(Conversation::tcp(7))).close().cuttings() {
        let transcript = conversation.run(engine().parser(|| Veil)).unwrap();
        assert_eq!(statuses(&transcript), [whole(), whole()], "{conversation:?}");
        assert_eq!(transcript.messages.len(), 2 + 8);
    }
}

#[test]
fn events_filters_and_rules_see_it_as_on_a_flow_of_its_own() {
    let conversation = Conversation::tcp(7).client(veiled(REQUEST)).server(veiled(RESPONSE));
    let engine_with_log =
        engine().parser(|| Veil).module(|_| EveLog::new().only(["http"])).filter("http.hostname = a.example");
    let event: serde_json::Value =
        serde_json::from_slice(&conversation.run(engine_with_log).unwrap().output).unwrap();
    assert_eq!(event["http"]["status"], 200);

    let rules = ips(&[r#"drop http: http.host; content:"a.example";"#]);
    let transcript = conversation.run(engine().parser(|| Veil).module(move |_| rules.clone())).unwrap();
    assert_eq!((transcript.received(ToServer), transcript.report.alerts), (vec![], 1));
}

#[test]
fn it_hears_of_gaps_and_of_the_end() {
    let conversation = Conversation::tcp(7)
        .client(veiled(REQUEST))
        .server(veiled("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\na"));
    let conversation = conversation
        .gap(ToClient, 50)
        .client(veiled(REQUEST))
        .server(veiled("HTTP/1.1 200 OK\r\n\r\nto the end"))
        .close();
    let transcript = conversation.run(engine().parser(|| Veil)).unwrap();
    let partial = transcript
        .messages
        .iter()
        .filter(|(event, _)| *event == "http")
        .map(|(_, http)| http.get("partial").is_some());
    assert_eq!((statuses(&transcript), Vec::from_iter(partial)), (vec![whole(), whole()], vec![true, false]));
}

#[test]
fn carriers_nest_up_to_a_counted_limit() {
    for (depth, exchanges, too_deep) in [(3, 1, false), (4, 0, true)] {
        let nested = |text: &str| (0..depth).fold(text.as_bytes().to_vec(), |bytes, _| veiled(bytes));
        let transcript = Conversation::tcp(7)
            .client(nested(REQUEST))
            .server(nested(RESPONSE))
            .run(engine().parser(|| Veil))
            .unwrap();
        assert_eq!(
            (statuses(&transcript).len(), transcript.report.counters.get("flow.too_many_layers") > 0),
            (exchanges, too_deep)
        );
    }
}
