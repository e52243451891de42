//! What events, filters and rules see of a DNP3 fragment.

use flowmill_core::Keyword::Name;

use super::Dnp3Message;
use super::message::{RESPONSE, UNSOLICITED_RESPONSE};
use crate::common::names::{Expansion, Names, names_of_bits, number_named};

const FUNCTIONS: Names = &[
    ("confirm", 0),
    ("read", 1),
    ("write", 2),
    ("select", 3),
    ("operate", 4),
    ("direct_operate", 5),
    ("direct_operate_nr", 6),
    ("immed_freeze", 7),
    ("immed_freeze_nr", 8),
    ("freeze_clear", 9),
    ("freeze_clear_nr", 10),
    ("freeze_at_time", 11),
    ("freeze_at_time_nr", 12),
    ("cold_restart", 13),
    ("warm_restart", 14),
    ("initialize_data", 15),
    ("initialize_appl", 16),
    ("start_appl", 17),
    ("stop_appl", 18),
    ("save_config", 19),
    ("enable_unsolicited", 20),
    ("disable_unsolicited", 21),
    ("assign_class", 22),
    ("delay_measure", 23),
    ("record_current_time", 24),
    ("open_file", 25),
    ("close_file", 26),
    ("delete_file", 27),
    ("get_file_info", 28),
    ("authenticate_file", 29),
    ("abort_file", 30),
    ("activate_config", 31),
    ("authenticate_req", 32),
    ("authenticate_err", 33),
    ("response", 129),
    ("unsolicited_response", 130),
    ("authenticate_resp", 131),
];
const INDICATIONS: Names = &[
    ("all_stations", 0x0100),
    ("class_1_events", 0x0200),
    ("class_2_events", 0x0400),
    ("class_3_events", 0x0800),
    ("need_time", 0x1000),
    ("local_control", 0x2000),
    ("device_trouble", 0x4000),
    ("device_restart", 0x8000),
    ("no_func_code_support", 0x0001),
    ("object_unknown", 0x0002),
    ("parameter_error", 0x0004),
    ("event_buffer_overflow", 0x0008),
    ("already_executing", 0x0010),
    ("config_corrupt", 0x0020),
    ("reserved_2", 0x0040),
    ("reserved_1", 0x0080),
];

/// `dnp3_obj:GROUP,VARIATION`.
pub(super) fn expand_object(value: &str) -> Expansion {
    let parts = value
        .split_once(',')
        .map(|(group, variation)| (group.trim().parse::<u8>(), variation.trim().parse::<u8>()));
    match parts {
        Some((Ok(group), Ok(variation))) => {
            Ok(vec![("dnp3.object_kind", u16::from_be_bytes([group, variation]).to_string())])
        }
        _ => Err("it takes a group and a variation, such as `22,1`".into()),
    }
}

/// `dnp3_ind:NAME,NAME`, of which any may be set.
pub(super) fn expand_indications(value: &str) -> Expansion {
    let mask = value
        .split(',')
        .try_fold(0, |mask: u64, name| number_named(INDICATIONS, name).map(|bits| mask | bits))?;
    Ok(vec![("dnp3.indications", format!("&{mask}!=0"))])
}

flowmill_core::fields! {
    Dnp3Message as message {
        data: text.for_rules().keywords(&[Name("dnp3.data"), Name("dnp3_data")]) = message.data,
        indications: number.for_rules() = message.indications,
        object_kind: numbers.for_rules() = message.objects.iter().map(|object| u16::from_be_bytes([object.group, object.variation])),
        type: text = match message.function {
            UNSOLICITED_RESPONSE => "unsolicited_response",
            RESPONSE.. => "response",
            _ => "request",
        },
        control: group(control in [message.link_control]) {
            dir: flag = control & 0x80 != 0,
            pri: flag = control & 0x40 != 0,
            fcb: flag = control & 0x20 != 0,
            fcv: flag = control & 0x10 != 0,
            function_code: number = control & 0x0F,
        },
        src: number = message.source,
        dst: number = message.destination,
        application: group(_ in [()]) {
            control: group(control in [message.control]) {
                fir: flag = control & 0x80 != 0,
                fin: flag = control & 0x40 != 0,
                con: flag = control & 0x20 != 0,
                uns: flag = control & 0x10 != 0,
                sequence: number = control & 0x0F,
            },
            function_code: number.keywords(&[Name("dnp3_func")]).names(FUNCTIONS) = message.function,
            objects: list(object in &message.objects) {
                group: number = object.group,
                variation: number = object.variation,
                qualifier: number = object.qualifier,
                prefix_code: number = object.prefix_code(),
                range_code: number = object.range_code(),
                start: number = object.start,
                stop: number = object.stop,
                count: number = object.count,
                points: list(point in &object.points) {
                    prefix: number = point.prefix,
                    index: number = point.index,
                    size: number = point.size,
                    online: number = point.number("online"),
                    restart: number = point.number("restart"),
                    comm_lost: number = point.number("comm_lost"),
                    remote_forced: number = point.number("remote_forced"),
                    local_forced: number = point.number("local_forced"),
                    chatter_filter: number = point.number("chatter_filter"),
                    rollover: number = point.number("rollover"),
                    discontinuity: number = point.number("discontinuity"),
                    over_range: number = point.number("over_range"),
                    reference_err: number = point.number("reference_err"),
                    op_type: number = point.number("op_type"),
                    qu: number = point.number("qu"),
                    cr: number = point.number("cr"),
                    tcc: number = point.number("tcc"),
                    reserved: number = point.number("reserved"),
                    reserved0: number = point.number("reserved0"),
                    reserved1: number = point.number("reserved1"),
                    state: number = point.number("state"),
                    count: number = point.number("count"),
                    ontime: number = point.number("ontime"),
                    offtime: number = point.number("offtime"),
                    status_code: number = point.number("status_code"),
                    control_status: number = point.number("control_status"),
                    timestamp: number = point.number("timestamp"),
                    relative_time_ms: number = point.number("relative_time_ms"),
                    interval: number = point.number("interval"),
                    interval_units: number = point.number("interval_units"),
                    delay_secs: number = point.number("delay_secs"),
                    delay_ms: number = point.number("delay_ms"),
                    filename_offset: number = point.number("filename_offset"),
                    filename_size: number = point.number("filename_size"),
                    file_type: number = point.number("file_type"),
                    created: number = point.number("created"),
                    permissions: number = point.number("permissions"),
                    authentication_key: number = point.number("authentication_key"),
                    file_handle: number = point.number("file_handle"),
                    file_size: number = point.number("file_size"),
                    block_number: number = point.number("block_number"),
                    operational_mode: number = point.number("operational_mode"),
                    maximum_block_size: number = point.number("maximum_block_size"),
                    request_id: number = point.number("request_id"),
                    sequence: number = point.number("sequence"),
                    user_number: number = point.number("user_number"),
                    value: real = point.value(),
                    filename: text = point.text("filename"),
                    optional_text: text = point.text("optional_text"),
                    file_data: text = point.text("file_data"),
                    data: text = point.text("data"),
                },
            },
            complete: flag = message.is_complete,
        },
        iin: group(bits in message.indications) {
            indicators: texts = names_of_bits(INDICATIONS, bits),
        },
    }

    fn transaction(&self) -> Option<u32> {
        Some(self.transaction)
    }
}
