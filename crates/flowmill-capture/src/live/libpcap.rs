//! Capturing through libpcap.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};

use flowmill_packet::{LinkType, Timestamp};
use pcap::{Active, Capture};

use super::interface::Interface;
use super::{Nature, PacketIo, Port, Spares, Tally};
use crate::{CaptureError, CaptureFault, Frame};

const BUFFER_BYTES: i32 = 64 << 20;
/// How long the kernel keeps a block of packets that is not full.
const TIMEOUT_MS: i32 = 10;

/// A copy of an interface's traffic in both directions, through libpcap. The host still gets its packets.
///
/// One pipeline reads, and hands flows to the others. It needs `CAP_NET_RAW`.
pub struct Libpcap {
    name: String,
    capture: Capture<Active>,
    link: LinkType,
    spares: Spares,
    tally: Tally,
    /// libpcap's own counts, which wrap.
    counted: [u32; 2],
}

impl Libpcap {
    /// Starts capturing on an interface in promiscuous mode, or on all with `any`.
    pub fn open(interface: &str) -> Result<Self, CaptureError> {
        Self::open_filtered(interface, "")
    }

    /// The same for the packets that pass a BPF filter, such as `tcp port 80`. The kernel applies it.
    pub fn open_filtered(interface: &str, filter: &str) -> Result<Self, CaptureError> {
        let capture = activate(interface, filter).map_err(|fault| CaptureError::new(interface, fault))?;
        let link = match capture.get_datalink().0 {
            // `DLT_RAW` is not the number that files have.
            12 => LinkType::RAW,
            number => LinkType::new(number as u16),
        };
        let (spares, tally, counted) = Default::default();
        let opened = Self { name: interface.into(), capture, link, spares, tally, counted };
        match link.is_supported() {
            true => Ok(opened),
            false => {
                Err(opened.error(format!("has link type {}, which flowmill cannot decode", link.number())))
            }
        }
    }

    fn error(&self, text: impl ToString) -> CaptureError {
        CaptureError::new(&self.name, CaptureFault::Unusable(text.to_string()))
    }
}

fn activate(name: &str, filter: &str) -> Result<Capture<Active>, CaptureFault> {
    if name != "any" {
        Interface::find(name)?;
    }
    // libpcap tells the cause only as text.
    let fault = |error: pcap::Error| match error.to_string() {
        text if text.contains("permitted") || text.contains("permission") => {
            CaptureFault::NotPermitted("CAP_NET_RAW")
        }
        text => CaptureFault::Unusable(text),
    };
    let inactive = Capture::from_device(name).map_err(fault)?;
    let inactive =
        inactive.promisc(name != "any").snaplen(262_144).buffer_size(BUFFER_BYTES).timeout(TIMEOUT_MS);
    let mut capture = inactive.open().and_then(Capture::setnonblock).map_err(fault)?;
    if !filter.is_empty() {
        let refused = |error| CaptureFault::Unusable(format!("the BPF filter `{filter}`: {error}"));
        capture.filter(filter, true).map_err(refused)?;
    }
    Ok(capture)
}

impl fmt::Debug for Libpcap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Libpcap({})", self.name)
    }
}

impl PacketIo for Libpcap {
    fn nature(&self) -> Nature {
        Nature::watching(self.link)
    }

    fn ports(&mut self) -> Vec<Box<dyn Port<'_> + '_>> {
        vec![Box::new(self)]
    }
}

impl<'a> Port<'a> for &'a mut Libpcap {
    fn receive(&mut self, frames: &mut Vec<Frame<'a>>, most: usize) -> Result<bool, CaptureError> {
        for _ in 0..most {
            match self.capture.next_packet() {
                Ok(pcap::Packet { header, data }) => {
                    let micros = header.ts.tv_sec as u64 * 1_000_000 + header.ts.tv_usec as u64;
                    let frame = Frame::new(self.spares.copy(&[data]), Timestamp::from_nanos(micros * 1000));
                    frames.push(Frame { wire_len: header.len, ..frame });
                }
                Err(pcap::Error::TimeoutExpired) => return Ok(true),
                Err(error) => return Err(self.error(error)),
            }
        }
        Ok(false)
    }

    fn settle(&mut self, frame: Frame<'a>) {
        self.spares.put(frame.bytes);
    }

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2] {
        [Some(self.capture.as_fd()), None]
    }

    fn tally(&mut self) -> Result<Tally, CaptureError> {
        let stats = self.capture.stats().map_err(|error| self.error(error))?;
        let [kernel, interface] = std::mem::replace(&mut self.counted, [stats.dropped, stats.if_dropped]);
        self.tally.kernel_drops += u64::from(stats.dropped.wrapping_sub(kernel));
        self.tally.interface_drops += u64::from(stats.if_dropped.wrapping_sub(interface));
        Ok(self.tally)
    }
}
