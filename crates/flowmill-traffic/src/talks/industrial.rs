//! The protocols of control systems.

use super::{Talk, Turns, bytes, exchange, len_le};

pub(super) fn talks() -> Vec<Talk> {
    vec![
        Talk::tcp("modbus", 502, modbus(9), modbus),
        Talk::tcp("dnp3", 20_000, dnp3(9), dnp3),
        Talk::tcp("enip", 44_818, enip_identity(), enip_read),
    ]
}

/// It writes 7 to the register `n`.
fn modbus(n: u8) -> Turns {
    let pdu = [0, n, 0, 0, 0, 6, 1, 6, 0, n, 0, 7];
    exchange(pdu, pdu)
}

/// A frame with one transport segment (IEEE 1815, 9.2.4).
fn dnp3_frame(control: u8, segment: &[u8]) -> Vec<u8> {
    let with_crc = |block: &[u8]| {
        // This divides by the polynomial as it is written, so each octet and the result are mirrored.
        let mut crc: u16 = 0;
        for byte in block {
            crc ^= u16::from(byte.reverse_bits()) << 8;
            for _ in 0..8 {
                crc = if crc & 0x8000 != 0 { crc << 1 ^ 0x3D65 } else { crc << 1 };
            }
        }
        bytes![block, (!crc.reverse_bits()).to_le_bytes()]
    };
    let header = [0x05, 0x64, 5 + segment.len() as u8, control, 2, 0, 1, 0];
    std::iter::once(&header[..]).chain(segment.chunks(16)).flat_map(with_crc).collect()
}

/// It reads analog inputs. The response has -2 as an integer and 1.5 as a float, and comes in two segments.
fn dnp3(n: u8) -> Turns {
    let first = dnp3_frame(0x44, &[0x40, 0xC0 | n, 129, 0x80, 0, 30, 2, 0, n, n, 1, 0xFE, 0xFF]);
    let last = dnp3_frame(0x44, &bytes![[0x81, 30, 5, 0x17, 1, 40, 1], 1.5_f32.to_le_bytes()]);
    exchange(dnp3_frame(0xC4, &[0xC0, 0xC0 | n, 1, 30, 0, 6]), bytes![first, last])
}

/// CIP volume 2, 2-3.1.
fn enip(command: u8, context: u8, data: Vec<u8>) -> Vec<u8> {
    bytes![[command, 0], len_le(&data), [0; 8], [context], [0; 11], data]
}

fn enip_identity() -> Turns {
    let identity = bytes![[1, 0], [0; 16], [1, 0, 14, 0, 9, 0, 4, 3], [0; 6], b"\x05Wheel\x03"];
    exchange(enip(0x63, 0, Vec::new()), enip(0x63, 0, bytes![[1, 0, 0x0C, 0], len_le(&identity), identity]))
}

/// Get_Attribute_Single for the attribute `n` of the identity object, wrapped in an Unconnected_Send.
fn enip_read(n: u8) -> Turns {
    let message =
        |cip: Vec<u8>| enip(0x6F, n + 1, bytes![[0; 6], [2, 0, 0, 0, 0, 0, 0xB2, 0], len_le(&cip), cip]);
    let read = [0x0E, 3, 0x20, 1, 0x24, 1, 0x30, n];
    exchange(
        message(bytes![[0x52, 2, 0x20, 6, 0x24, 1, 7, 9], len_le(read), read, [1, 0, 1, 0]]),
        message(vec![0x8E, 0, 0, 0, 1, 0]),
    )
}
