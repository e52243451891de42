//! What events, filters and rules see of a WebSocket frame.

use flowmill_core::Keyword::Name;
use flowmill_core::Shorthand;

use super::WebSocketFrame;
use crate::common::names::{Names, all_bits, name_or_number};

const OPCODES: Names =
    &[("continuation", 0), ("text", 1), ("binary", 2), ("close", 8), ("ping", 9), ("pong", 10)];
const FLAGS: Names = &[("fin", 0x80), ("comp", 0x40)];

pub(super) const SHORTHANDS: &[Shorthand] =
    &[("websocket.flags", |list| all_bits("websocket.flag_bits", FLAGS, list))];

flowmill_core::fields! {
    WebSocketFrame as frame {
        fin: flag = frame.is_final(),
        mask: number = frame.mask,
        opcode: text.keywords(&[]) = name_or_number(OPCODES, frame.opcode()),
        opcode_number: number.for_rules().keywords(&[Name("websocket.opcode")]).names(OPCODES) = frame.opcode(),
        flag_bits: number.for_rules() = frame.first_byte & 0xF0,
        payload: text.for_rules() = frame.payload(),
    }
}
