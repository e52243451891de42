//! The kinds of frame that a capture can hold.

/// What a frame starts with, as a number of the `LINKTYPE_` registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinkType(u16);

impl LinkType {
    /// BSD loopback: an address family in the capturing host's byte order.
    pub const NULL: Self = Self(0);
    /// Ethernet.
    pub const ETHERNET: Self = Self(1);
    /// PPP, with or without HDLC framing.
    pub const PPP: Self = Self(9);
    /// An IPv4 or IPv6 header.
    pub const RAW: Self = Self(101);
    /// Cisco HDLC.
    pub const CISCO_HDLC: Self = Self(104);
    /// Linux cooked capture, version 1.
    pub const LINUX_SLL: Self = Self(113);
    /// A radiotap header and an 802.11 frame.
    pub const RADIOTAP: Self = Self(127);
    /// Linux netfilter log messages.
    pub const NFLOG: Self = Self(239);
    /// Linux cooked capture, version 2.
    pub const LINUX_SLL2: Self = Self(276);

    /// The link type with this registry number.
    pub const fn new(number: u16) -> Self {
        Self(number)
    }

    /// The registry number.
    pub const fn number(self) -> u16 {
        self.0
    }

    /// Whether flowmill decodes frames of this type.
    pub fn is_supported(self) -> bool {
        crate::decode::first_layer(self).is_some()
    }
}
