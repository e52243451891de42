//! What events, filters and rules see of a Modbus exchange.

use super::ModbusExchange;
use super::keyword::{category, cells};
use super::message::HEADER_LEN;
use crate::common::names::{Names, name_of};

const DIAGNOSTIC: u8 = 8;
const FUNCTIONS: Names = &[
    ("RdCoils", 1),
    ("RdDiscreteInputs", 2),
    ("RdHoldRegs", 3),
    ("RdInputRegs", 4),
    ("WrSingleCoil", 5),
    ("WrSingleReg", 6),
    ("RdExcStatus", 7),
    ("Diagnostic", 8),
    ("GetCommEventCtr", 11),
    ("GetCommEventLog", 12),
    ("WrMultCoils", 15),
    ("WrMultRegs", 16),
    ("ReportServerID", 17),
    ("RdFileRec", 20),
    ("WrFileRec", 21),
    ("MaskWrReg", 22),
    ("RdWrMultRegs", 23),
    ("RdFIFOQueue", 24),
    ("MEI", 43),
];
const ACCESS_TYPES: Names = &[
    ("READ | COILS", 1),
    ("READ | DISCRETES", 2),
    ("READ | HOLDING", 3),
    ("READ | INPUT", 4),
    ("WRITE | COILS | SINGLE | WRITE_SINGLE", 5),
    ("WRITE | HOLDING | SINGLE | WRITE_SINGLE", 6),
    ("WRITE | COILS | MULTIPLE | WRITE_MULTIPLE", 15),
    ("WRITE | HOLDING | MULTIPLE | WRITE_MULTIPLE", 16),
    ("WRITE | HOLDING", 22),
    ("READ | WRITE | HOLDING | MULTIPLE | WRITE_MULTIPLE", 23),
];
const CATEGORIES: Names =
    &[("PUBLIC_ASSIGNED", 1), ("PUBLIC_UNASSIGNED", 2), ("USER_DEFINED", 4), ("RESERVED", 8)];
const DIAGNOSTICS: Names = &[
    ("RetQueryData", 0),
    ("RestartCommOpt", 1),
    ("RetDiagReg", 2),
    ("ChangeInputDelimiter", 3),
    ("ForceListenOnlyMode", 4),
    ("ClearCtrDiagReg", 10),
    ("RetBusMsgCount", 11),
];
const EXCEPTIONS: Names = &[
    ("IllegalFunction", 1),
    ("IllegalDataAddr", 2),
    ("IllegalDataValue", 3),
    ("ServerDeviceFail", 4),
    ("Ack", 5),
    ("ServerDeviceBusy", 6),
    ("MemParityErr", 8),
    ("GatewayPathUnavailable", 10),
    ("GatewayTargetFailToResp", 11),
];

flowmill_core::fields! {
    ModbusExchange as exchange {
        id: number = u64::from(exchange.transaction) + 1,
        tested: with(pdu in &exchange.request).for_rules().to_server() {
            category: number = category(pdu.function()),
            cell: numbers = pdu.accesses().flat_map(cells),
            read_address: numbers = pdu.accesses().filter(|access| !access.is_write).flat_map(cells).map(|cell| cell >> 16 & 0x1_FFFF),
            written_value: numbers = pdu.accesses().flat_map(|access| access.values()),
        },
        request: group(pdu in &exchange.request).to_server() {
            transaction_id: number = pdu.word_at(0),
            protocol_id: number = pdu.word_at(2),
            unit_id: number = pdu.unit(),
            function_raw: number = pdu.0[HEADER_LEN],
            function_code: text = name_of(FUNCTIONS, pdu.function()).unwrap_or("Unknown"),
            access_type: text = name_of(ACCESS_TYPES, pdu.function()).unwrap_or("NONE"),
            category: text = name_of(CATEGORIES, category(pdu.function())),
            diagnostic: group(code in pdu.word_at(HEADER_LEN + 1).filter(|_| pdu.0[HEADER_LEN] == DIAGNOSTIC)) {
                raw: number = code,
                code: text = name_of(DIAGNOSTICS, code).unwrap_or("Reserved"),
                data: text = pdu.data()[2..],
            },
            read: group(access in pdu.accesses().filter(|access| !access.is_write)) {
                address: number = access.address,
                quantity: number = access.quantity,
            },
            write: group(access in pdu.accesses().filter(|access| access.is_write)) {
                address: number = access.address,
                quantity: number = (pdu.function() > 6).then_some(access.quantity),
                data: number = pdu.word_at(HEADER_LEN + 3).filter(|_| pdu.function() <= 6),
                values: numbers = access.values(),
            },
        },
        response: group(pdu in &exchange.response).to_client() {
            transaction_id: number = pdu.word_at(0),
            protocol_id: number = pdu.word_at(2),
            unit_id: number = pdu.unit(),
            function_raw: number = pdu.0[HEADER_LEN],
            function_code: text = name_of(FUNCTIONS, pdu.function()).unwrap_or("Unknown"),
            access_type: text = name_of(ACCESS_TYPES, pdu.function()).unwrap_or("NONE"),
            category: text = name_of(CATEGORIES, category(pdu.function())),
            diagnostic: group(code in pdu.word_at(HEADER_LEN + 1).filter(|_| pdu.0[HEADER_LEN] == DIAGNOSTIC)) {
                raw: number = code,
                code: text = name_of(DIAGNOSTICS, code).unwrap_or("Reserved"),
                data: text = pdu.data()[2..],
            },
            read: group(data in pdu.data().get(1..).filter(|_| matches!(pdu.0[HEADER_LEN], 1..=4 | 23))) {
                data: text = data,
            },
            exception: group(code in pdu.exception()) {
                raw: number = code,
                code: text = name_of(EXCEPTIONS, code).unwrap_or("Unknown"),
            },
        },
    }

    fn transaction(&self) -> Option<u32> {
        Some(self.transaction)
    }
}
