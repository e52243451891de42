//! Data messages of L2TP: version 2 (RFC 2661), and version 3 over UDP or IP (RFC 3931).

use super::{Layer, Walk, be16, be32};
use crate::Skip;

const CONTROL: u16 = 0x8000;
const HAS_LENGTH: u16 = 0x4000;
const HAS_SEQUENCE: u16 = 0x0800;
const HAS_OFFSET: u16 = 0x0200;

impl Walk<'_> {
    pub(super) fn l2tp_over_udp(&mut self) -> Result<Layer, Skip> {
        let flags = be16(self.take::<2>()?, 0);
        match flags & 0x000F {
            _ if flags & CONTROL != 0 => Err(Skip::NotIp),
            2 => self.l2tp_version_2(flags),
            3 => self.skip(2).map(|()| Layer::L2tpSession),
            _ => Err(Skip::Malformed),
        }
    }

    /// RFC 2661, 3.1. The tunnel and session ids differ by direction, so they never join the key.
    fn l2tp_version_2(&mut self, flags: u16) -> Result<Layer, Skip> {
        if flags & HAS_LENGTH != 0 {
            self.skip(2)?;
        }
        let ids = be32(self.take::<4>()?, 0);
        self.enter_path(ids);
        if flags & HAS_SEQUENCE != 0 {
            self.skip(4)?;
        }
        if flags & HAS_OFFSET != 0 {
            let padding = be16(self.take::<2>()?, 0);
            self.skip(padding.into())?;
        }
        Ok(Layer::Ppp)
    }

    /// RFC 3931, 4.1. The ends agree out of band on the cookie's length, on a sublayer of four bytes and on
    /// what the session carries, so the content has to show all three.
    pub(super) fn l2tp_session(&mut self) -> Result<Layer, Skip> {
        let session_id = be32(self.take::<4>()?, 0);
        // Over IP, session 0 carries the control messages.
        if session_id == 0 {
            return Err(Skip::NotIp);
        }
        self.enter_path(session_id);
        let rest = self.rest();
        let (skipped, layer) = [0, 4, 8, 12]
            .into_iter()
            .find_map(|skipped| Some((skipped, pseudowire_payload(rest.get(skipped..)?)?)))
            .ok_or(Skip::NotIp)?;
        self.at += skipped;
        Ok(layer)
    }
}

/// The kind of frame that `bytes` start with, if it visibly leads to IP.
fn pseudowire_payload(bytes: &[u8]) -> Option<Layer> {
    let starts_ip =
        |bytes: &[u8]| matches!(bytes, [0x08, 0x00, 0x45..=0x4F, ..] | [0x86, 0xDD, 0x60..=0x6F, ..]);
    match bytes {
        [0xFF, 0x03, 0x00, 0x21 | 0x57, ..] | [0x00, 0x21, 0x45, ..] | [0x00, 0x57, 0x60..=0x6F, ..] => {
            return Some(Layer::Ppp);
        }
        [0x0F | 0x8F, 0x00, rest @ ..] if starts_ip(rest) => return Some(Layer::CiscoHdlc),
        _ => {}
    }
    let mut ether_type = bytes.get(12..)?;
    for _ in 0..2 {
        if let [0x81, 0x00, _, _, rest @ ..] | [0x88, 0xA8, _, _, rest @ ..] = ether_type {
            ether_type = rest;
        }
    }
    starts_ip(ether_type).then_some(Layer::Ethernet)
}
