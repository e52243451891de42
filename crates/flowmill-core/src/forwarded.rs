//! A packet that a module may change on its way.

use std::net::SocketAddr;

use flowmill_packet::{Editor, End};

use crate::event::Packet;
use crate::flow::Direction;

/// A packet that is about to be sent on. It keeps its length, and its checksums are kept right.
///
/// In a tunnel it is the innermost packet. Fragments appear as their datagram, and each gets its part of
/// the changes. It has the flow's own addresses, since a [translation](crate::Context::translate) comes after these hooks.
#[derive(Debug)]
pub struct Forwarded<'a> {
    #[doc(hidden)]
    pub editor: Editor<'a>,
    /// The packet without its frame.
    #[doc(hidden)]
    pub about: Packet<'a>,
    #[doc(hidden)]
    pub mark: &'a mut Option<u32>,
    #[doc(hidden)]
    pub is_from_second: bool,
}

impl Forwarded<'_> {
    /// The packet as it now is.
    pub fn packet(&self) -> Packet<'_> {
        Packet { frame: self.editor.frame(), ..self.about }
    }

    /// Which way it goes.
    pub fn direction(&self) -> Direction {
        self.about.direction
    }

    /// Whether it came in through a bridge's second interface.
    pub fn is_from_second_interface(&self) -> bool {
        self.is_from_second
    }

    /// Its source as it now is. The port is 0 where the transport has none.
    pub fn source(&self) -> SocketAddr {
        self.editor.endpoint(End::Source)
    }

    /// Its destination as it now is.
    pub fn destination(&self) -> SocketAddr {
        self.editor.endpoint(End::Destination)
    }

    /// Sets the source's address, unless it is of the other IP version, and in TCP and UDP its port.
    pub fn set_source(&mut self, source: SocketAddr) {
        self.editor.set_endpoint(End::Source, source);
    }

    /// The same for the destination.
    pub fn set_destination(&mut self, destination: SocketAddr) {
        self.editor.set_endpoint(End::Destination, destination);
    }

    /// Sets the time to live, or the hop limit.
    pub fn set_ttl(&mut self, ttl: u8) {
        self.editor.set_ttl(ttl);
    }

    /// Sets the class of service (DSCP) to the lowest six bits of `dscp`.
    pub fn set_dscp(&mut self, dscp: u8) {
        self.editor.set_dscp(dscp);
    }

    /// Gives `edit` the payload of TCP, UDP or ICMP to change. For another transport it is not called.
    /// A retransmitted segment comes here again, and must be changed in the same way.
    pub fn edit_payload(&mut self, edit: impl FnOnce(&mut [u8])) {
        self.editor.edit_payload(edit);
    }

    /// Sets the mark by which `tc`, `ip rule` and netfilter can tell the packet. Only NFQUEUE has marks.
    pub fn set_mark(&mut self, mark: u32) {
        *self.mark = Some(mark);
    }
}
