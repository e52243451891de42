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

/// The sum of the pseudo-header of `len` bytes of a transport, in the IP packet that `ip` starts with.
#[inline]
pub(crate) fn pseudo_header(ip: &[u8], transport: Transport, len: usize) -> u16 {
    let addresses = if ip[0] >> 4 == 6 { &ip[8..40] } else { &ip[12..20] };
    sum(addresses, u32::from(transport.number()) + len as u32)
}

#[inline]
fn pseudo_header_of(frame: &[u8], headers: &Headers) -> u16 {
    let len = (headers.end - headers.transport) as usize;
    pseudo_header(&frame[headers.network as usize..], headers.key.transport(), len)
}

/// Whether the TCP, UDP or ICMP checksum holds. One that cannot be computed, because the packet is
/// cut short or has not reached the destination of its routing header, is given the benefit.
pub fn transport_holds(frame: &[u8], headers: &Headers) -> bool {
    let segment = &frame[headers.transport as usize..headers.end as usize];
    match headers.key.transport() {
        _ if headers.missing > 0 || headers.source_routed => true,
        // RFC 768: zero means that the sender computed none. RFC 6935 extends that to IPv6 tunnels.
        Transport::UDP if segment[6..8] == [0, 0] => true,
        Transport::TCP | Transport::UDP | Transport::ICMPV6 => {
            sum(segment, pseudo_header_of(frame, headers).into()) == 0xFFFF
        }
        Transport::ICMP => sum(segment, 0) == 0xFFFF,
        _ => true,
    }
}

/// Where the checksum of a whole TCP or UDP packet lies.
#[inline]
fn field_of(headers: &Headers) -> Option<usize> {
    let offset = match headers.key.transport() {
        Transport::TCP => 16,
        Transport::UDP => 6,
        _ => return None,
    };
    (headers.missing == 0).then_some(headers.transport as usize + offset)
}

/// Whether the sender has left a TCP or UDP checksum to its network card. The field then holds the sum of
/// the pseudo-header, and a virtual interface passes it on like that.
#[inline]
pub fn is_offloaded(frame: &[u8], headers: &Headers) -> bool {
    field_of(headers).is_some_and(|at| frame[at..at + 2] == pseudo_header_of(frame, headers).to_be_bytes())
}

/// Computes the checksum of a whole TCP or UDP packet, as a network card would.
///
/// The tunnels around it are left alone, since a sender that offloads sums them as if this had been done.
pub fn complete(frame: &mut [u8], headers: &Headers) {
    if let Some(at) = field_of(headers) {
        let pseudo_header = pseudo_header_of(frame, headers);
        let start = headers.transport as usize;
        fill_in(&mut frame[start..headers.end as usize], at - start, pseudo_header);
    }
}

/// Writes the checksum of `bytes` and `initial` into the field at `at`.
pub(crate) fn fill_in(bytes: &mut [u8], at: usize, initial: u16) {
    bytes[at..at + 2].fill(0);
    // Both forms of zero verify, and in UDP all zeros would mean that there is no checksum.
    let checksum = match !sum(bytes, initial.into()) {
        0 => u16::MAX,
        checksum => checksum,
    };
    bytes[at..at + 2].copy_from_slice(&checksum.to_be_bytes());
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
