//! Why a packet is not inspected.

/// The reason for which a packet reached no flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    /// The capture's link type is not supported.
    UnknownLink,
    /// The frame holds no IP: ARP, spanning tree, 802.11 management and the like.
    NotIp,
    /// A protected 802.11 frame, or encrypted MACsec.
    Encrypted,
    /// The frame ends inside a header.
    Truncated,
    /// A header contradicts itself.
    Malformed,
    /// More layers than the decoder follows.
    TooDeep,
    /// A checksum is wrong, and verification was asked for.
    BadChecksum,
    /// A fragment whose datagram never completed.
    FragmentIncomplete,
    /// A fragment given up to stay within the memory limit.
    FragmentLimit,
    /// Its flow belongs to another sensor.
    OtherShard,
    /// It was forwarded unseen, because the pipelines could not keep up.
    Overload,
}

impl Skip {
    /// Every reason, in the order of its discriminant.
    pub const ALL: [Self; 11] = [
        Self::UnknownLink,
        Self::NotIp,
        Self::Encrypted,
        Self::Truncated,
        Self::Malformed,
        Self::TooDeep,
        Self::BadChecksum,
        Self::FragmentIncomplete,
        Self::FragmentLimit,
        Self::OtherShard,
        Self::Overload,
    ];

    /// The counter's name.
    pub const fn name(self) -> &'static str {
        match self {
            Self::UnknownLink => "unknown_link",
            Self::NotIp => "not_ip",
            Self::Encrypted => "encrypted",
            Self::Truncated => "truncated",
            Self::Malformed => "malformed",
            Self::TooDeep => "too_deep",
            Self::BadChecksum => "bad_checksum",
            Self::FragmentIncomplete => "fragment_incomplete",
            Self::FragmentLimit => "fragment_limit",
            Self::OtherShard => "other_shard",
            Self::Overload => "overload",
        }
    }
}
