//! What events, filters and rules see of a DCE/RPC call. SMB's pipes have the same keywords.

use std::borrow::Cow;

use flowmill_core::Direction::{self, ToClient, ToServer};
use flowmill_core::Keyword::{self, CaselessContent, Name};
use flowmill_core::Shorthand;

use super::{DcerpcCall, DcerpcInterface};
use crate::common::names::{Expansion, Names, name_or_number, number_named};
use crate::common::text::uuid;

const KINDS: Names = &[
    ("REQUEST", 0),
    ("PING", 1),
    ("RESPONSE", 2),
    ("FAULT", 3),
    ("WORKING", 4),
    ("NOCALL", 5),
    ("REJECT", 6),
    ("ACK", 7),
    ("BIND", 11),
    ("BINDACK", 12),
    ("BINDNAK", 13),
    ("ALTER_CONTEXT", 14),
    ("ALTER_CONTEXT_RESP", 15),
    ("AUTH3", 16),
];

// No first keyword starts with `dcerpc.`, so that another protocol's field can have it too.
pub(crate) const UUID: &[Keyword] = &[CaselessContent("dce_uuid")];
pub(crate) const VERSION: &[Keyword] = &[Name("dce_version")];
pub(crate) const OPERATION: &[Keyword] = &[Name("dce_operation")];
pub(crate) const STUB: &[Keyword] = &[Name("dce_stub_data"), Name("dcerpc.stub_data")];

pub(super) const SHORTHANDS: &[Shorthand] = &[
    ("dcerpc.iface", interface),
    ("dce_iface", interface),
    ("dcerpc.opnum", operations),
    ("dce_opnum", operations),
];

/// `UUID`, perhaps with a test of the version and with `any_frag`. Fragments are joined, so that changes nothing.
fn interface(value: &str) -> Expansion {
    let mut items = value.split(',').map(str::trim);
    let uuid = items.next().filter(|uuid| const_hex::decode_to_array::<_, 16>(uuid.replace('-', "")).is_ok());
    let uuid = uuid.ok_or("it must start with a UUID")?;
    let versions = items.filter(|item| *item != "any_frag").map(|test| ("dce_version", test.into()));
    Ok([("dce_uuid", format!("\"{uuid}\""))].into_iter().chain(versions).collect())
}

/// A list of numbers and of ranges such as `12-18`, which have both of their ends.
fn operations(value: &str) -> Expansion {
    const MOST: usize = 1024;
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Ok(number_named(&[], first)?..=number_named(&[], last)?)
    };
    let ranges: Vec<_> = value.split(',').map(range).collect::<Result<_, String>>()?;
    if let [only] = &ranges[..] {
        return Ok(vec![
            ("dce_operation", format!(">={}", only.start())),
            ("dce_operation", format!("<={}", only.end())),
        ]);
    }
    let numbers: Vec<String> =
        ranges.into_iter().flatten().take(MOST + 1).map(|number| number.to_string()).collect();
    if numbers.len() > MOST {
        return Err(format!("a list may have {MOST} operations"));
    }
    Ok(vec![("dce_operation", numbers.join(","))])
}

impl DcerpcCall {
    pub(crate) fn kind_name(&self, direction: Direction) -> Cow<'static, str> {
        let missing = if direction == ToServer { "REQUEST_LOST" } else { "UNREPLIED" };
        self.kind(direction).map_or(missing.into(), |kind| name_or_number(KINDS, kind))
    }
}

flowmill_core::fields! {
    DcerpcCall as call {
        request: text.to_server() = call.kind_name(ToServer),
        req: group(half in call.fragmented(ToServer)).to_server() {
            opnum: number = call.opnum(),
            frag_cnt: number = half.fragments,
            stub_data_size: number = half.stub_len,
        },
        interfaces: list(interface in call.interfaces()) {
            uuid: text = interface.name(),
            version: text = format_args!("{}.{}", interface.version.0, interface.version.1),
            ack_result: number.to_client() = interface.result.map(|result| result.0),
        },
        response: text.to_client() = call.kind_name(ToClient),
        res: group(half in call.fragmented(ToClient)).to_client() {
            frag_cnt: number = half.fragments,
            stub_data_size: number = half.stub_len,
        },
        call_id: number = call.activity.is_none().then_some(call.id()),
        activityuuid: text = call.activity.map(uuid),
        seqnum: number = call.activity.map(|_| call.id()),
        rpc_version: text = format_args!("{}.{}", call.version.0, call.version.1),
        called_uuid: text.for_rules().keywords(UUID) = call.called().map(DcerpcInterface::name),
        called_version: number.for_rules().keywords(VERSION) = call.called().map(|interface| interface.version.0),
        operation: number.for_rules().keywords(OPERATION) = call.opnum(),
        stub: text.for_rules().keywords(STUB) = call.latest_stub(),
    }

    fn is_little_endian(&self) -> bool {
        self.is_latest_little_endian()
    }

    fn transaction(&self) -> Option<u32> {
        Some(self.transaction)
    }
}
