//! Made-up traffic for tests, benchmarks and the sample capture, and a network to send it on.
//!
//! It shares no code with the engine, so a mistake in one does not hide the same mistake in the other.
//!
//! ```
//! use flowmill_traffic::{Capture, Tcp};
//!
//! let frames = Tcp::open(80).client("GET / HTTP/1.0\r\n\r\n").server("HTTP/1.0 204 No\r\n\r\n").close().take();
//! assert_eq!(Capture::of(frames).packets.len(), 8);
//! ```
#![forbid(unsafe_code)]

mod capture;
pub mod encapsulations;
pub mod fix;
#[cfg(target_os = "linux")]
pub mod lab;
pub mod quic;
pub mod talks;
mod tcp;
pub mod wire;
pub mod workload;

pub use capture::{Capture, Packet, interleave};
pub use tcp::{Sender, Tcp};

/// The bytes of one frame.
pub type Frame = Vec<u8>;

/// An address and port, such as `10.0.0.1:80`.
///
/// # Panics
/// If `text` is none.
pub fn endpoint(text: &str) -> std::net::SocketAddr {
    text.parse().expect("an address and a port")
}

/// A UDP datagram between the usual client, on port 40000, and `port` of the usual server.
pub fn datagram(sender: Sender, port: u16, payload: impl AsRef<[u8]>) -> Frame {
    let ends = tcp::usual_ends(port);
    wire::ethernet(&wire::udp(ends[sender as usize], ends[1 - sender as usize], payload.as_ref()))
}
