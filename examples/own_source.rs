//! A source of one's own, for Linux: it makes two TUN devices, passes packets between them through two pipelines, and
//! prints the HTTP exchanges. Given a capture in place of their names, it reads that through a socket.
//!
//! `cargo run --example own_source -- examples/captures/sample.pcap`
#![cfg_attr(not(target_os = "linux"), no_main)]
#![cfg(target_os = "linux")]

use std::fs::File;
use std::io::{ErrorKind::WouldBlock, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, bail};
use flowmill::live::{Nature, PacketIo, Port};
use flowmill::{CaptureError, Engine, Flow, Frame, LinkType, PcapFile, Timestamp, http::HttpExchange};

/// Each read of a side gives one packet, and none waits.
struct Devices {
    sides: [File; 2],
    nature: Nature,
}

impl PacketIo for Devices {
    fn nature(&self) -> Nature {
        self.nature
    }

    fn ports(&mut self) -> Vec<Box<dyn Port<'_> + '_>> {
        vec![Box::new(&*self)]
    }
}

impl<'a> Port<'a> for &'a Devices {
    fn receive(&mut self, frames: &mut Vec<Frame<'a>>, most: usize) -> Result<bool, CaptureError> {
        let mut buffer: [u8; 65_536] = [0; _];
        for is_from_second in [false, true].into_iter().cycle().take(most) {
            match (&self.sides[usize::from(is_from_second)]).read(&mut buffer) {
                Ok(len) => frames
                    .push(Frame { is_from_second, ..Frame::new(buffer[..len].to_vec(), Timestamp::now()) }),
                Err(error) if error.kind() != WouldBlock => return Err(CaptureError::new("TUN", error)),
                Err(_) if is_from_second && frames.is_empty() => return Ok(true),
                Err(_) => {}
            }
        }
        Ok(false)
    }

    fn settle(&mut self, frame: Frame<'a>) {
        for (packet, is_to_second) in frame.outgoing().filter(|_| self.nature.is_inline) {
            // A device that is down refuses packets, and they are lost as on any link.
            let _ = (&self.sides[usize::from(is_to_second)]).write(packet);
        }
    }

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2] {
        self.sides.each_ref().map(|side| Some(side.as_fd()))
    }
}

fn tun(name: &str) -> Result<File> {
    let device = tun_rs::DeviceBuilder::new().name(name).build_sync()?;
    device.set_nonblocking(true)?;
    Ok(device.as_fd().try_clone_to_owned()?.into())
}

/// Sends a capture of Ethernet frames into a socket, and then sets `stop`.
fn replay(capture: PcapFile, stop: Arc<AtomicBool>) -> Result<Devices> {
    let (sender, receiver) = UnixDatagram::pair()?;
    receiver.set_nonblocking(true)?;
    let sides = [receiver.try_clone()?, receiver].map(|socket| OwnedFd::from(socket).into());
    std::thread::spawn(move || {
        if let Err(error) = capture.for_each(|frame| anyhow::Ok(sender.send(frame.bytes).map(drop)?)) {
            eprintln!("{error}");
        }
        stop.store(true, Relaxed);
    });
    Ok(Devices { sides, nature: Nature::watching(LinkType::ETHERNET) })
}

fn main() -> Result<()> {
    let stop: Arc<AtomicBool> = Arc::default();
    let devices = match &std::env::args().skip(1).collect::<Vec<String>>()[..] {
        [capture] => replay(PcapFile::open(capture)?, stop.clone())?,
        [first, second] => {
            Devices { sides: [tun(first)?, tun(second)?], nature: Nature::inline(LinkType::RAW) }
        }
        _ => bail!("usage: own_source (TUN TUN | CAPTURE)"),
    };
    let engine = Engine::builder().pipelines(2).stop_on(stop);
    engine.on(|flow: &Flow, http: &HttpExchange| println!("{} {http}", flow.client())).run(devices)?;
    Ok(())
}
