//! A bounded single-producer, single-consumer ring.
//!
//! Each side publishes one index, on a cache line of its own, and keeps a private copy of the other
//! side's. It reads the shared one only when the copy says that the ring is full or empty.
//!
//! ```
//! let (mut producer, mut consumer) = flowmill_ring::ring(4);
//! assert_eq!(producer.push_slice(&[1, 2, 3, 4, 5]), 4);
//! assert_eq!(consumer.pop(), Some(1));
//!
//! let mut rest = Vec::new();
//! consumer.pop_into(&mut rest, 8);
//! assert_eq!(rest, [2, 3, 4]);
//! ```

#[allow(unsafe_code)]
mod ring;
mod sync;

pub use ring::{Consumer, Producer, ring};
