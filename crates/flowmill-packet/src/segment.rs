//! The changes that an inline engine makes to TCP segments.

use std::ops::Range;

use crate::checksum::{self, sum};
use crate::edit::{Checksum, change, within_tunnels};
use crate::tcp_flags::{FIN, URG};
use crate::view::MAXIMUM_SEGMENT_SIZE;
use crate::{Headers, LinkType, TcpHeader};

/// Changes the TCP segment in a frame, and keeps its decoded headers and all checksums in step.
#[derive(Debug)]
pub struct SegmentEditor<'a> {
    frame: &'a mut [u8],
    headers: &'a mut Headers,
    link: LinkType,
}

impl<'a> SegmentEditor<'a> {
    /// `headers` must be those of a TCP segment in `frame`.
    pub fn new(link: LinkType, frame: &'a mut [u8], headers: &'a mut Headers) -> Self {
        Self { frame, headers, link }
    }

    /// Edits the segment, which is `new_len` bytes long afterwards.
    fn edit(&mut self, new_len: usize, edit: impl FnOnce(&mut [u8])) {
        let headers = *self.headers;
        let network = headers.network as usize;
        let segment = headers.transport as usize..headers.end as usize;
        within_tunnels(self.link, self.frame, network, |frame| {
            // The length is a part of the pseudo-header.
            let before = sum(&frame[segment.clone()], segment.len() as u32);
            edit(&mut frame[segment.clone()]);
            frame[segment.start + new_len..segment.end].fill(0);
            let after = sum(&frame[segment.clone()], new_len as u32);
            if let Some(checksum) = Checksum::of_transport(&headers) {
                checksum.adjust(frame, before, after);
            }
            if new_len < segment.len() {
                shorten_ip(frame, &headers, segment.len() - new_len);
            }
        });
        self.headers.end = (segment.start + new_len) as u32;
    }

    fn len(&self) -> usize {
        (self.headers.end - self.headers.transport) as usize
    }

    fn header_len(&self) -> usize {
        (self.headers.payload - self.headers.transport) as usize
    }

    /// Clears these flags, and with `URG` the urgent pointer.
    pub fn clear_flags(&mut self, flags: u8) {
        self.edit(self.len(), |segment| {
            segment[13] &= !flags;
            if flags & URG != 0 {
                segment[18..20].fill(0);
            }
        });
        self.headers.flags &= !flags;
    }

    /// Replaces the payload with another of its length.
    pub fn set_payload(&mut self, payload: &[u8]) {
        let header_len = self.header_len();
        self.edit(self.len(), |segment| segment[header_len..].copy_from_slice(payload));
    }

    /// Whether the IP header states where the segment ends, so that [it can be cut](Self::cut_payload).
    pub fn has_length(&self) -> bool {
        let at = length_field(self.headers);
        self.frame[at..at + 2] != [0, 0]
    }

    /// Keeps only a part of the payload, at its own sequence numbers. Zeros pad the frame to its length.
    pub fn cut_payload(&mut self, keep: Range<usize>) {
        let header_len = self.header_len();
        let seq = self.headers.seq.wrapping_add(keep.start as u32);
        self.edit(header_len + keep.len(), |segment| {
            segment[4..8].copy_from_slice(&seq.to_be_bytes());
            segment[header_len..].copy_within(keep, 0);
        });
        self.headers.seq = seq;
    }

    /// Makes a whole segment of one whose end was not captured. It must be in no tunnel.
    pub fn end_where_captured(&mut self) {
        shorten_ip(self.frame, self.headers, self.headers.missing.into());
        self.headers.missing = 0;
        self.clear_flags(FIN);
        checksum::complete(self.frame, self.headers);
    }

    /// Lowers the segment size that a SYN offers to `most`, and returns whether it was higher.
    pub fn clamp_mss(&mut self, most: u16) -> bool {
        let header = TcpHeader::new(self.frame, self.headers);
        let is_higher = |value: &Range<usize>| {
            self.frame[self.headers.transport as usize..][value.clone()]
                .try_into()
                .is_ok_and(|size| u16::from_be_bytes(size) > most)
        };
        let Some(value) = header.ranges_of(MAXIMUM_SEGMENT_SIZE).find(is_higher) else { return false };
        self.edit(self.len(), |segment| segment[value].copy_from_slice(&most.to_be_bytes()));
        true
    }

    /// How much of the frame is to be sent. The padding stays where an outer header's length may cover it.
    pub fn frame_len(&self) -> usize {
        /// The shortest Ethernet frame, without its check sequence.
        const SHORTEST: usize = 60;
        let end = self.headers.end as usize;
        match self.headers.network {
            0 => end,
            14 | 18 if self.link == LinkType::ETHERNET => end.max(SHORTEST).min(self.frame.len()),
            _ => self.frame.len(),
        }
    }
}

fn length_field(headers: &Headers) -> usize {
    headers.network as usize + if headers.key.is_ipv6() { 4 } else { 2 }
}

fn shorten_ip(frame: &mut [u8], headers: &Headers, by: usize) {
    let at = length_field(headers);
    let checksum = (!headers.key.is_ipv6()).then_some(Checksum::of_ipv4(headers.network as usize));
    change(frame, at..at + 2, [checksum, None], |field| {
        let len = u16::from_be_bytes([field[0], field[1]]).saturating_sub(by as u16);
        field.copy_from_slice(&len.to_be_bytes());
    });
}
