//! MQTT's packets, and the exchanges that they make, as subscribers get them.

use crate::common::wire::{Reader, Short};

pub(super) const CONNECT: u8 = 1;
pub(super) const CONNACK: u8 = 2;
pub(super) const PUBLISH: u8 = 3;
pub(super) const PUBACK: u8 = 4;
pub(super) const PUBREC: u8 = 5;
pub(super) const PUBREL: u8 = 6;
pub(super) const PUBCOMP: u8 = 7;
pub(super) const SUBSCRIBE: u8 = 8;
pub(super) const SUBACK: u8 = 9;
pub(super) const UNSUBSCRIBE: u8 = 10;
pub(super) const UNSUBACK: u8 = 11;
pub(super) const PINGREQ: u8 = 12;
pub(super) const PINGRESP: u8 = 13;
pub(super) const DISCONNECT: u8 = 14;
pub(super) const AUTH: u8 = 15;

/// An integer in up to four bytes of seven bits (MQTT 5, 1.5.5).
pub(super) fn variable(reader: &mut Reader<'_>) -> Result<usize, Short> {
    let mut number: usize = 0;
    for shift in [0, 7, 14, 21] {
        let byte = reader.u8()?;
        number |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            break;
        }
    }
    Ok(number)
}

/// The properties of version 5, as they were sent (MQTT 5, 2.2.2).
#[derive(Clone, Debug, Default)]
pub(super) struct Properties(pub Vec<u8>);

impl Properties {
    fn read(reader: &mut Reader<'_>, version: u8) -> Result<Self, Short> {
        let len = if version < 5 || reader.is_empty() { 0 } else { variable(reader)? };
        reader.take(len).map(|bytes| Self(bytes.into()))
    }

    /// Each one's id, and the bytes of its value.
    fn iter(&self) -> impl Iterator<Item = (u8, Reader<'_>)> {
        fn next<'a>(reader: &mut Reader<'a>) -> Result<(u8, Reader<'a>), Short> {
            let id = reader.u8()?;
            let mut end = *reader;
            match id {
                1 | 23 | 25 | 36 | 37 | 40..=42 => _ = end.take(1)?,
                19 | 33..=35 => _ = end.take(2)?,
                2 | 17 | 24 | 39 => _ = end.take(4)?,
                11 => _ = variable(&mut end)?,
                38 => _ = [end.counted(2)?, end.counted(2)?],
                _ => _ = end.counted(2)?,
            }
            Ok((id, Reader(reader.take(reader.0.len() - end.0.len())?)))
        }
        let mut reader = Reader(&self.0);
        std::iter::from_fn(move || next(&mut reader).ok())
    }

    fn get(&self, id: u8) -> Option<Reader<'_>> {
        self.iter().find(|property| property.0 == id).map(|property| property.1)
    }

    pub(super) fn number(&self, id: u8) -> Option<usize> {
        let mut value = self.get(id)?;
        if id == 11 { variable(&mut value) } else { value.len(value.0.len()) }.ok()
    }

    pub(super) fn text(&self, id: u8) -> Option<&[u8]> {
        self.get(id)?.counted(2).ok()
    }

    /// The user's own keys and values.
    pub(super) fn pairs(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let own = self.iter().filter(|property| property.0 == 38);
        own.filter_map(|(_, mut pair)| pair.counted(2).ok().zip(pair.counted(2).ok()))
    }
}

/// What a client says when it connects.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MqttLogin {
    /// The id that it gives itself.
    pub client_id: Vec<u8>,
    /// Its user.
    pub username: Option<Vec<u8>>,
    /// That user's password.
    pub password: Option<Vec<u8>>,
    pub(super) protocol: Vec<u8>,
    pub(super) flags: u8,
    /// What the broker is to publish if the client vanishes: a topic and a message.
    pub(super) will: Option<(Vec<u8>, Vec<u8>, Properties)>,
}

/// A control packet of MQTT 3.1, 3.1.1 or 5.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MqttPacket {
    /// Its type, such as 1 for `CONNECT` and 3 for `PUBLISH`.
    pub kind: u8,
    /// The id that it shares with its acknowledgements.
    pub id: Option<u16>,
    /// The one topic of a publication, or those of a subscription, each with the quality of service that is asked for.
    pub topics: Vec<(Vec<u8>, u8)>,
    /// The first MiB of a publication's message.
    pub message: Vec<u8>,
    /// Its return code or reason, or one for each topic.
    pub codes: Vec<u8>,
    /// What a `CONNECT` has.
    pub login: Option<Box<MqttLogin>>,
    pub(super) flags: u8,
    /// 3, 4 or 5, as far as the connection has shown.
    pub(super) version: u8,
    pub(super) has_session: bool,
    pub(super) properties: Properties,
}

impl MqttPacket {
    pub(super) fn parse(pdu: &[u8], version: u8) -> Result<Self, Short> {
        let mut reader = Reader(pdu);
        let first = reader.u8()?;
        variable(&mut reader)?;
        let mut packet = Self { kind: first >> 4, flags: first & 0x0F, version, ..Self::default() };
        match packet.kind {
            CONNECT => return packet.read_login(reader).map(|()| packet),
            CONNACK => packet.has_session = reader.u8()? & 1 != 0,
            PUBLISH => packet.topics.push((reader.counted(2)?.into(), packet.qos())),
            _ => {}
        }
        if matches!(packet.kind, PUBACK..=UNSUBACK) || packet.kind == PUBLISH && packet.qos() > 0 {
            packet.id = Some(reader.u16()?);
        }
        // Version 5 leaves out a reason that is success.
        if packet.kind == CONNACK
            || version == 5 && matches!(packet.kind, PUBACK..=PUBCOMP | DISCONNECT | AUTH)
        {
            packet.codes.push(reader.u8().unwrap_or(0));
        }
        packet.properties = Properties::read(&mut reader, version)?;
        match packet.kind {
            PUBLISH => packet.message = reader.0.into(),
            SUBACK | UNSUBACK => packet.codes = reader.0.into(),
            SUBSCRIBE | UNSUBSCRIBE => {
                while !reader.is_empty() {
                    let topic = reader.counted(2)?.into();
                    packet.topics.push((topic, if packet.kind == SUBSCRIBE { reader.u8()? & 3 } else { 0 }));
                }
            }
            _ => {}
        }
        Ok(packet)
    }

    fn read_login(&mut self, mut reader: Reader<'_>) -> Result<(), Short> {
        let mut login = MqttLogin { protocol: reader.counted(2)?.into(), ..MqttLogin::default() };
        let [version, flags, _, _] = reader.array()?;
        // A bridge sets the highest bit.
        self.version = version & 0x7F;
        self.properties = Properties::read(&mut reader, self.version)?;
        login.flags = flags;
        login.client_id = reader.counted(2)?.into();
        if flags & 0x04 != 0 {
            let properties = Properties::read(&mut reader, self.version)?;
            login.will = Some((reader.counted(2)?.into(), reader.counted(2)?.into(), properties));
        }
        let mut text_if =
            |flag: u8| (flags & flag != 0).then(|| reader.counted(2).map(Vec::from)).transpose();
        login.username = text_if(0x80)?;
        login.password = text_if(0x40)?;
        self.login = Some(login.into());
        Ok(())
    }

    /// Its quality of service, from 0 to 2.
    pub fn qos(&self) -> u8 {
        self.flags >> 1 & 3
    }

    fn memory(&self) -> usize {
        let topics = self.topics.iter().map(|topic| size_of_val(topic) + topic.0.len()).sum::<usize>();
        let login = self
            .login
            .as_ref()
            .map_or(0, |login| login.client_id.len() + login.will.as_ref().map_or(0, |will| will.1.len()));
        size_of::<Self>() + topics + login + self.message.len() + self.codes.len() + self.properties.0.len()
    }
}

/// A packet and those that acknowledge it.
#[derive(Clone, Debug, Default)]
pub struct MqttExchange {
    pub(super) packets: Vec<MqttPacket>,
    pub(super) transaction: u32,
}

impl MqttExchange {
    /// The packets, in order. A head has only the latest.
    pub fn packets(&self) -> &[MqttPacket] {
        &self.packets
    }

    pub(super) fn packet(&self, kind: u8) -> Option<&MqttPacket> {
        self.packets.iter().find(|packet| packet.kind == kind)
    }

    pub(super) fn memory(&self) -> usize {
        self.packets.iter().map(MqttPacket::memory).sum()
    }
}
