//! The identity of a flow, which is the same in both directions, and its hashes.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// The protocol above IP, by its IANA number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transport(u8);

impl Transport {
    /// ICMP for IPv4.
    pub const ICMP: Self = Self(1);
    /// TCP.
    pub const TCP: Self = Self(6);
    /// UDP.
    pub const UDP: Self = Self(17);
    /// The Encapsulating Security Payload of IPsec.
    pub const ESP: Self = Self(50);
    /// ICMP for IPv6.
    pub const ICMPV6: Self = Self(58);
    /// SCTP.
    pub const SCTP: Self = Self(132);

    /// The protocol with this number.
    pub const fn new(number: u8) -> Self {
        Self(number)
    }

    /// The IANA number.
    pub const fn number(self) -> u8 {
        self.0
    }

    /// The IANA keyword, for the common protocols.
    pub const fn name(self) -> Option<&'static str> {
        Some(match self.0 {
            1 => "ICMP",
            2 => "IGMP",
            4 => "IPv4",
            6 => "TCP",
            17 => "UDP",
            41 => "IPv6",
            46 => "RSVP",
            47 => "GRE",
            50 => "ESP",
            58 => "IPv6-ICMP",
            59 => "IPv6-NoNxt",
            88 => "EIGRP",
            89 => "OSPFIGP",
            103 => "PIM",
            112 => "VRRP",
            115 => "L2TP",
            132 => "SCTP",
            136 => "UDPLite",
            _ => return None,
        })
    }

    /// Whether the protocol's flows are told apart by ports.
    pub const fn has_ports(self) -> bool {
        matches!(self, Self::TCP | Self::UDP | Self::SCTP)
    }

    /// Whether this is ICMP of either version.
    pub const fn is_icmp(self) -> bool {
        matches!(self, Self::ICMP | Self::ICMPV6)
    }

    /// Whether its payload is itself a packet of IPv4 or IPv6 (RFC 2003, RFC 4213).
    pub const fn is_ip_in_ip(self) -> bool {
        matches!(self.number(), 4 | 41)
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.pad(name),
            None => self.0.fmt(f),
        }
    }
}

/// The ICMP type that answers `kind` or that it answers, as the Community ID specification pairs them.
pub fn icmp_counterpart(transport: Transport, kind: u8) -> Option<u8> {
    let pairs: &[(u8, u8)] = match transport {
        Transport::ICMP => &[(8, 0), (10, 9), (13, 14), (15, 16), (17, 18)],
        _ => &[(128, 129), (130, 131), (133, 134), (135, 136), (139, 140), (144, 145)],
    };
    pairs
        .iter()
        .find_map(|&(ask, answer)| (kind == ask).then_some(answer).or((kind == answer).then_some(ask)))
}

/// One of a key's two endpoints. Which of them is the client is the flow's business.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The endpoint that sorts first, by address and then port.
    Low,
    /// The other one.
    High,
}

impl Side {
    /// The opposite endpoint.
    #[inline]
    pub const fn other(self) -> Self {
        match self {
            Self::Low => Self::High,
            Self::High => Self::Low,
        }
    }
}

/// Two endpoints in sorted order, their transport, and a zone that stands for VLAN and tunnel ids.
#[derive(Clone, Copy, Debug, Eq)]
pub struct FlowKey {
    /// The upper and lower halves of each address. IPv4 uses the lower half.
    addresses: [[u64; 2]; 2],
    /// From the lowest bit: two ports, the transport, one bit for IPv6, and the zone.
    rest: u64,
}

impl PartialEq for FlowKey {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        let ([[a, b], [c, d]], [[e, f], [g, h]]) = (self.addresses, other.addresses);
        (a ^ e) | (b ^ f) | (c ^ g) | (d ^ h) | (self.rest ^ other.rest) == 0
    }
}

impl FlowKey {
    /// Zones are numbers below this prime, which is the largest that fits the key's spare bits.
    pub(crate) const ZONES: u64 = 8_388_593;

    /// The key of an IPv4 packet, and the side that sent it. Both arrays have the source first.
    #[inline(always)]
    pub fn v4(addresses: [u32; 2], ports: [u16; 2], transport: Transport, zone: u32) -> (Self, Side) {
        let [source, destination] = [0, 1].map(|i| u64::from(addresses[i]) << 16 | u64::from(ports[i]));
        let (low, high) = (source.min(destination), source.max(destination));
        let key = Self {
            addresses: [[0, low >> 16], [0, high >> 16]],
            rest: Self::pack([low as u16, high as u16], transport, false, zone),
        };
        (key, if source <= destination { Side::Low } else { Side::High })
    }

    /// The key of an IPv6 packet, and the side that sent it. Both arrays have the source first.
    #[inline]
    pub fn v6(
        mut addresses: [u128; 2],
        mut ports: [u16; 2],
        transport: Transport,
        zone: u32,
    ) -> (Self, Side) {
        let sender =
            if (addresses[0], ports[0]) <= (addresses[1], ports[1]) { Side::Low } else { Side::High };
        if sender == Side::High {
            addresses.reverse();
            ports.reverse();
        }
        let addresses = addresses.map(|address| [(address >> 64) as u64, address as u64]);
        (Self { addresses, rest: Self::pack(ports, transport, true, zone) }, sender)
    }

    #[inline(always)]
    fn pack(ports: [u16; 2], transport: Transport, ipv6: bool, zone: u32) -> u64 {
        let ports = u64::from(ports[0]) | u64::from(ports[1]) << 16;
        ports | u64::from(transport.0) << 32 | u64::from(ipv6) << 40 | u64::from(zone) << 41
    }

    /// The protocol above IP.
    #[inline]
    pub fn transport(&self) -> Transport {
        Transport((self.rest >> 32) as u8)
    }

    /// Whether the addresses are IPv6.
    #[inline]
    pub fn is_ipv6(&self) -> bool {
        self.rest >> 40 & 1 == 1
    }

    /// The port of one side. For ICMP it is the type that the side sends, or the code of a one-way type.
    /// For ESP the two may be the halves of the security parameters index, of which the sender has the upper.
    #[inline]
    pub fn port(&self, side: Side) -> u16 {
        (self.rest >> (16 * side as u32)) as u16
    }

    /// The address and port of one side.
    #[inline]
    pub fn endpoint(&self, side: Side) -> SocketAddr {
        let [upper, lower] = self.addresses[side as usize];
        let address = match self.is_ipv6() {
            true => IpAddr::V6(Ipv6Addr::from(u128::from(upper) << 64 | u128::from(lower))),
            false => IpAddr::V4(Ipv4Addr::from(lower as u32)),
        };
        SocketAddr::new(address, self.port(side))
    }

    /// The key's hash under `seed`.
    #[inline(always)]
    pub fn hash(&self, seed: &HashSeed) -> u64 {
        let ([[a, b], [c, d]], seed) = (self.addresses, &seed.0);
        let addresses = mix(b ^ seed[0], d ^ seed[1]) ^ mix(a ^ seed[2], c ^ seed[3]);
        mix(addresses ^ seed[4], self.rest ^ seed[5])
    }

    /// The key that all flows between this one's two hosts have in common, in its zone.
    #[inline(always)]
    pub fn hosts(&self) -> Self {
        const PORTS_AND_TRANSPORT: u64 = (1 << 40) - 1;
        Self { rest: self.rest & !PORTS_AND_TRANSPORT, ..*self }
    }

    /// The key of a packet from the first of `ends` to the second, with this one's transport and zone, and the side
    /// that sends it. There is none unless both are of this one's IP version.
    pub fn with_ends(&self, ends: [SocketAddr; 2]) -> Option<(Self, Side)> {
        let ports = ends.map(|end| end.port());
        match (ends.map(|end| end.ip()), self.is_ipv6()) {
            ([IpAddr::V4(source), IpAddr::V4(destination)], false) => {
                Some(Self::v4([source.into(), destination.into()], ports, self.transport(), self.zone()))
            }
            ([IpAddr::V6(source), IpAddr::V6(destination)], true) => {
                Some(Self::v6([source.into(), destination.into()], ports, self.transport(), self.zone()))
            }
            _ => None,
        }
    }

    /// The same key in the zone of `other`.
    pub(crate) fn in_zone_of(&self, other: &Self) -> Self {
        const ZONE: u64 = u64::MAX << 41;
        Self { rest: self.rest & !ZONE | other.rest & ZONE, ..*self }
    }

    /// The number that stands for the VLAN and tunnel ids, where those are a part of the key.
    pub fn zone(&self) -> u32 {
        (self.rest >> 41) as u32
    }

    /// Which of `count` equal shares the flow belongs to. It is the same in every run, and unrelated
    /// to a random seed's hash.
    #[inline(always)]
    pub fn share(&self, count: usize) -> usize {
        (((self.hash(&HashSeed::FIXED) & 0xFFFF_FFFF) * count as u64) >> 32) as usize
    }

    /// The same by other bits of the hash, so that a shard's flows spread over all of its pipelines.
    /// Sensors of different releases must agree on it.
    pub fn shard(&self, count: usize) -> usize {
        // The associations between two gateways of IPsec stay together.
        let key = if self.transport() == Transport::ESP {
            Self { rest: self.rest & !0xFFFF_FFFF, ..*self }
        } else {
            *self
        };
        (((key.hash(&HashSeed::FIXED) >> 32) * count as u64) >> 32) as usize
    }
}

/// The two halves of a full product, folded together.
#[inline(always)]
fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

/// The secret of a keyed flow hash.
#[derive(Clone, Copy, Debug)]
pub struct HashSeed([u64; 6]);

impl HashSeed {
    /// The seed for results that must repeat: the fractions of the first six primes' square roots.
    pub const FIXED: Self = Self([
        0x6A09_E667_F3BC_C908,
        0xBB67_AE85_84CA_A73B,
        0x3C6E_F372_FE94_F82B,
        0xA54F_F53A_5F1D_36F1,
        0x510E_527F_ADE6_82D1,
        0x9B05_688C_2B3E_6C1F,
    ]);

    /// A seed that a sender cannot guess, so that it cannot aim flows at one bucket.
    pub fn random() -> Self {
        let state = RandomState::new();
        Self(std::array::from_fn(|i| state.hash_one(i)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_directions_have_one_key() {
        let (there, sender) = FlowKey::v4([9, 3], [1000, 80], Transport::TCP, 0);
        let (back, replier) = FlowKey::v4([3, 9], [80, 1000], Transport::TCP, 0);
        assert_eq!((there, sender.other()), (back, replier));
        assert_eq!(there.endpoint(sender).to_string(), "0.0.0.9:1000");
        assert_ne!(there, FlowKey::v6([9, 3], [1000, 80], Transport::TCP, 0).0);
    }

    #[test]
    fn shares_are_even_when_only_one_field_varies() {
        let by_port = |n: u32| FlowKey::v4([1, 2], [2 * n as u16, 80], Transport::TCP, 0).0;
        let by_address = |n: u32| FlowKey::v4([0x0A00_0000 + n, 2], [5, 5], Transport::UDP, 0).0;
        let by_prefix = |n: u32| FlowKey::v6([u128::from(n) << 64, 2], [5, 5], Transport::UDP, 0).0;
        for key in [&by_port as &dyn Fn(u32) -> FlowKey, &by_address, &by_prefix] {
            let mut shares = [0; 4];
            (0..8000).for_each(|n| shares[key(n).share(4)] += 1);
            assert!(shares.iter().all(|share| (1800..2200).contains(share)), "{shares:?}");
        }
    }
}
