//! The Internet checksum (RFC 1071).

use crate::{Headers, Transport};

/// The ones' complement sum of `bytes` as big-endian words, plus `initial`.
/// Data that includes its own correct checksum sums to `0xFFFF`.
pub fn sum(bytes: &[u8], initial: u32) -> u16 {
    // The sum is the same in either byte order but for a final swap, so wide native loads will do.
    let (words, tail) = bytes.as_chunks::<4>();
    let mut last = [0; 4];
    last[..tail.len()].copy_from_slice(tail);
    let total: u64 = words.iter().chain([&last]).map(|word| u64::from(u32::from_le_bytes(*word))).sum();
    fold(u64::from(fold(total).swap_bytes()) + u64::from(initial))
}

fn fold(mut total: u64) -> u16 {
    while total > 0xFFFF {
        total = (total & 0xFFFF) + (total >> 16);
    }
    total as u16
}

/// Whether the TCP, UDP or ICMP checksum holds. One that cannot be computed, because the packet is
/// cut short or has not reached the destination of its routing header, is given the benefit.
pub fn transport_holds(frame: &[u8], headers: &Headers) -> bool {
    let segment = &frame[headers.transport as usize..headers.end as usize];
    let protocol = headers.key.transport();
    let pseudo_header = || {
        let (start, len) = if headers.key.is_ipv6() { (8, 32) } else { (12, 8) };
        let addresses = &frame[headers.network as usize + start..][..len];
        u32::from(sum(addresses, u32::from(protocol.number()) + segment.len() as u32))
    };
    match protocol {
        _ if headers.missing > 0 || headers.source_routed => true,
        // RFC 768: zero means that the sender computed none. RFC 6935 extends that to IPv6 tunnels.
        Transport::UDP if segment[6..8] == [0, 0] => true,
        Transport::TCP | Transport::UDP | Transport::ICMPV6 => sum(segment, pseudo_header()) == 0xFFFF,
        Transport::ICMP => sum(segment, 0) == 0xFFFF,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::sum;

    #[test]
    fn the_example_of_rfc_1071_and_an_odd_length() {
        assert_eq!(sum(&[0x00, 0x01, 0xF2, 0x03, 0xF4, 0xF5, 0xF6, 0xF7], 0), 0xDDF2);
        assert_eq!(sum(&[0x01, 0x02, 0x03], 1), 0x0403);
    }
}
