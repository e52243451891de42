//! A TCP connection, told as a scenario.

use std::net::SocketAddr;

use crate::Frame;
use crate::wire::{self, ACK, FIN, RST, SYN};

/// Who sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    /// The end that opened the flow.
    Client,
    /// The other end.
    Server,
}

use Sender::{Client, Server};

pub(crate) fn usual_ends(port: u16) -> [SocketAddr; 2] {
    [([10, 0, 0, 1], 40_000).into(), ([10, 0, 0, 2], port).into()]
}

/// A connection that gathers its frames. Each segment acknowledges all that the other end has sent.
#[derive(Clone, Debug)]
pub struct Tcp {
    ends: [SocketAddr; 2],
    /// The sequence number of each stream's first byte.
    bases: [u32; 2],
    sent: [u32; 2],
    mss: usize,
    frames: Vec<Frame>,
}

impl Tcp {
    /// A connection between these ends that has sent nothing.
    pub fn between(client: SocketAddr, server: SocketAddr) -> Self {
        Self { ends: [client, server], bases: [1001, 5001], sent: [0; 2], mss: 1460, frames: Vec::new() }
    }

    /// The same from 10.0.0.1:40000 to `port` of 10.0.0.2.
    pub fn midstream(port: u16) -> Self {
        let [client, server] = usual_ends(port);
        Self::between(client, server)
    }

    /// That connection after its handshake.
    pub fn open(port: u16) -> Self {
        Self::midstream(port).handshake().clone()
    }

    /// Sets the initial sequence numbers.
    pub fn numbers(&mut self, client: u32, server: u32) -> &mut Self {
        self.bases = [client.wrapping_add(1), server.wrapping_add(1)];
        self
    }

    /// Sets the most bytes in a segment.
    pub fn mss(&mut self, mss: usize) -> &mut Self {
        self.mss = mss;
        self
    }

    /// Sends one segment that starts at `offset` in its stream, and moves nothing on.
    pub fn segment(
        &mut self,
        sender: Sender,
        offset: i64,
        flags: u8,
        payload: impl AsRef<[u8]>,
    ) -> &mut Self {
        let (own, peer) = (sender as usize, 1 - sender as usize);
        let ack = if flags & ACK == 0 { 0 } else { self.bases[peer].wrapping_add(self.sent[peer]) };
        let (ends, seq) = ([self.ends[own], self.ends[peer]], self.bases[own].wrapping_add(offset as u32));
        self.frames.push(wire::ethernet(&wire::tcp(ends, seq, ack, flags, payload.as_ref())));
        self
    }

    fn next(&mut self, sender: Sender, flags: u8, payload: &[u8]) -> &mut Self {
        self.segment(sender, self.sent[sender as usize].into(), flags, payload)
            .unseen(sender, payload.len() + usize::from(flags & FIN))
    }

    /// SYN, SYN-ACK and ACK.
    pub fn handshake(&mut self) -> &mut Self {
        self.segment(Client, -1, SYN, "").segment(Server, -1, SYN | ACK, "").ack(Client)
    }

    /// Sends the next bytes of a stream.
    pub fn send(&mut self, sender: Sender, bytes: impl AsRef<[u8]>) -> &mut Self {
        bytes.as_ref().chunks(self.mss).fold(self, |this, piece| this.next(sender, ACK, piece))
    }

    /// Sends the client's next bytes.
    pub fn client(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.send(Client, bytes)
    }

    /// Sends the server's next bytes.
    pub fn server(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.send(Server, bytes)
    }

    /// Moves a stream on by bytes that the capture does not get.
    pub fn unseen(&mut self, sender: Sender, len: usize) -> &mut Self {
        self.sent[sender as usize] += len as u32;
        self
    }

    /// A bare acknowledgement.
    pub fn ack(&mut self, sender: Sender) -> &mut Self {
        self.next(sender, ACK, &[])
    }

    /// Ends one stream.
    pub fn fin(&mut self, sender: Sender) -> &mut Self {
        self.next(sender, FIN | ACK, &[])
    }

    /// A reset.
    pub fn reset(&mut self, sender: Sender) -> &mut Self {
        self.next(sender, RST | ACK, &[])
    }

    /// Both FINs and the last acknowledgement.
    pub fn close(&mut self) -> &mut Self {
        self.fin(Client).fin(Server).ack(Client)
    }

    /// The frames since the last call.
    pub fn take(&mut self) -> Vec<Frame> {
        std::mem::take(&mut self.frames)
    }
}
