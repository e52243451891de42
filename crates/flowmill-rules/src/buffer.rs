//! What rules look into.

/// The place of a message's buffer in the [catalog](crate::catalog::Catalog).
pub(crate) type BufferId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Buffer {
    Payload,
    Header(Header),
    /// The address of the source, as 0, or of the destination.
    Address(u8),
    /// A field of a message.
    Field(BufferId),
    Body(BufferId),
    /// The content of each file.
    Files(BufferId),
    /// What is known about a file, such as its name.
    FileField(BufferId),
}

/// A header of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Header {
    Ipv4,
    Ipv6,
    Tcp,
    Udp,
    Icmpv4,
    Icmpv6,
}

impl Buffer {
    /// The parts of a packet, with their sticky keywords.
    pub(crate) const OF_PACKETS: [(&str, Self); 9] = [
        ("pkt_data", Self::Payload),
        ("ip.src", Self::Address(0)),
        ("ip.dst", Self::Address(1)),
        ("ipv4.hdr", Self::Header(Header::Ipv4)),
        ("ipv6.hdr", Self::Header(Header::Ipv6)),
        ("tcp.hdr", Self::Header(Header::Tcp)),
        ("udp.hdr", Self::Header(Header::Udp)),
        ("icmpv4.hdr", Self::Header(Header::Icmpv4)),
        ("icmpv6.hdr", Self::Header(Header::Icmpv6)),
    ];

    /// Its id, if it is a part of a message.
    #[inline]
    pub(crate) fn id(self) -> Option<BufferId> {
        match self {
            Self::Field(id) | Self::Body(id) | Self::Files(id) | Self::FileField(id) => Some(id),
            Self::Payload | Self::Header(_) | Self::Address(_) => None,
        }
    }

    #[inline]
    pub(crate) fn is_body(self) -> bool {
        matches!(self, Self::Body(_) | Self::Files(_))
    }

    /// Whether it is most of the traffic.
    #[inline]
    pub(crate) fn is_bulk(self) -> bool {
        self == Self::Payload || self.is_body()
    }
}
