//! The identification strings, as subscribers get them.

use std::fmt;

use flowmill_core::Direction;
use md5::{Digest, Md5};

use super::START;

/// What the two ends of an SSH connection say that they are.
#[derive(Clone, Default)]
pub struct SshBanners {
    /// Each without its line ending, or while it is being read, the line so far.
    pub(super) lines: [Vec<u8>; 2],
    /// The text of each end's HASSH, or nothing.
    pub(super) offers: [Vec<u8>; 2],
}

/// One end's identification string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SshBanner<'a> {
    /// Such as `2.0`.
    pub protocol: &'a [u8],
    /// Such as `OpenSSH_9.2p1`.
    pub software: &'a [u8],
    /// What follows a space, such as `Debian-2`.
    pub comment: &'a [u8],
}

impl SshBanners {
    pub(super) fn banner(&self, direction: Direction) -> Option<SshBanner<'_>> {
        let mut parts = self.lines[direction].strip_prefix(START)?.splitn(2, |&byte| byte == b'-');
        let (protocol, mut rest) = (parts.next()?, parts.next()?.splitn(2, |&byte| byte == b' '));
        Some(SshBanner { protocol, software: rest.next()?, comment: rest.next().unwrap_or_default() })
    }

    /// The HASSH fingerprint of the algorithms that the sender in `direction` has offered, if they were seen.
    pub fn hassh(&self, direction: Direction) -> Option<String> {
        let offer = &self.offers[direction];
        (!offer.is_empty()).then(|| const_hex::encode(Md5::digest(offer)))
    }

    /// The client's, if it was seen.
    pub fn client(&self) -> Option<SshBanner<'_>> {
        self.banner(Direction::ToServer)
    }

    /// The server's, if it was seen.
    pub fn server(&self) -> Option<SshBanner<'_>> {
        self.banner(Direction::ToClient)
    }
}

impl fmt::Debug for SshBanners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SshBanners({}, {})", self.lines[0].escape_ascii(), self.lines[1].escape_ascii())
    }
}
