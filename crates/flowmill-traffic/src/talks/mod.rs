//! A short conversation in each of many protocols, written from its specification.

mod industrial;
mod services;
mod windows;

use std::ops::Range;

use crate::Sender::{Client, Server};
use crate::{Frame, Sender, Tcp, datagram};

/// What the two ends say, in order.
pub type Turns = Vec<(Sender, Vec<u8>)>;

/// A conversation: its opening, and what the ends say in each numbered round.
pub struct Talk {
    /// The name of its protocol, which is that of its events.
    pub protocol: &'static str,
    /// The server's port.
    pub port: u16,
    /// Whether each turn is a datagram.
    pub is_udp: bool,
    /// What comes before the rounds.
    pub opening: Turns,
    /// A round, which shows its number. Where a protocol has only a handshake, it is empty.
    pub round: fn(u8) -> Turns,
}

impl Talk {
    fn tcp(protocol: &'static str, port: u16, opening: Turns, round: fn(u8) -> Turns) -> Self {
        Self { protocol, port, is_udp: false, opening, round }
    }

    fn udp(protocol: &'static str, port: u16, round: fn(u8) -> Turns) -> Self {
        Self { protocol, port, is_udp: true, opening: Vec::new(), round }
    }

    /// The opening and these rounds.
    pub fn turns(&self, rounds: Range<u8>) -> Turns {
        self.opening.iter().cloned().chain(rounds.flat_map(self.round)).collect()
    }

    /// The same as a whole flow.
    pub fn frames(&self, rounds: Range<u8>) -> Vec<Frame> {
        let turns = self.turns(rounds).into_iter();
        if self.is_udp {
            return turns.map(|(sender, bytes)| datagram(sender, self.port, bytes)).collect();
        }
        turns.fold(&mut Tcp::open(self.port), |tcp, (sender, bytes)| tcp.send(sender, bytes)).close().take()
    }
}

/// One for each protocol.
pub fn all() -> Vec<Talk> {
    [windows::talks(), services::talks(), industrial::talks()].into_iter().flatten().collect()
}

/// That of one protocol.
///
/// # Panics
/// If there is none.
pub fn named(protocol: &str) -> Talk {
    all().into_iter().find(|talk| talk.protocol == protocol).expect("a protocol with a talk")
}

fn exchange(request: impl Into<Vec<u8>>, response: impl Into<Vec<u8>>) -> Turns {
    vec![(Client, request.into()), (Server, response.into())]
}

/// Joins anything that is bytes.
macro_rules! bytes {
    ($($part:expr),* $(,)?) => { [$(AsRef::<[u8]>::as_ref(&$part)),*].concat() };
}
use bytes;

/// `content` behind its big-endian length, which takes `width` bytes and counts `extra` more.
fn counted(width: usize, extra: usize, content: impl AsRef<[u8]>) -> Vec<u8> {
    bytes![((content.as_ref().len() + extra) as u32).to_be_bytes()[4 - width..], content]
}

fn len_le(content: impl AsRef<[u8]>) -> [u8; 2] {
    (content.as_ref().len() as u16).to_le_bytes()
}

/// A value in DER (X.690, 10), of up to 255 bytes.
fn der(tag: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let long_form: &[u8] = if content.as_ref().len() < 128 { &[] } else { &[0x81] };
    bytes![[tag], long_form, counted(1, 0, content)]
}
