//! A DHCP message, as subscribers get it.

use std::fmt;
use std::net::Ipv4Addr;
use std::ops::Range;

use crate::common::text::before_nul;
use crate::common::wire::{Reader, Short};

/// The fixed part, and the two fields in it that may hold further options (RFC 2131, 4.1).
const HEADER_LEN: usize = 236;
const SERVER_NAME: Range<usize> = 44..108;
const BOOT_FILE: Range<usize> = 108..236;
const COOKIE: [u8; 4] = [99, 130, 83, 99];

const PAD: u8 = 0;
const HOST_NAME: u8 = 12;
const OVERLOAD: u8 = 52;
const MESSAGE_TYPE: u8 = 53;
const END: u8 = 255;

/// A request or a reply of DHCP or BOOTP, for IPv4.
#[derive(Clone, Default)]
pub struct DhcpMessage {
    header: Vec<u8>,
    /// Each code with its value. Those that were sent in several parts are joined (RFC 3396).
    options: Vec<(u8, Vec<u8>)>,
}

impl DhcpMessage {
    /// Reads as much as is sound. It fails unless that is all, and leaves nothing if even the fixed part is cut.
    pub(super) fn load(&mut self, datagram: &[u8]) -> Result<(), Short> {
        self.header.clear();
        self.options.clear();
        let mut reader = Reader(datagram);
        self.header.extend_from_slice(reader.take(HEADER_LEN)?);
        let Some(options) = reader.0.strip_prefix(&COOKIE) else { return Ok(()) };
        self.add_options(Reader(options))?;
        let overload = self.option(OVERLOAD).and_then(|value| value.first().copied()).unwrap_or(0);
        let fields = [(1, BOOT_FILE), (2, SERVER_NAME)].into_iter().filter(|(bit, _)| overload & bit != 0);
        fields.into_iter().try_for_each(|(_, field)| self.add_options(Reader(&datagram[field])))
    }

    fn add_options(&mut self, mut reader: Reader<'_>) -> Result<(), Short> {
        while let Ok(code) = reader.u8()
            && code != END
        {
            if code != PAD {
                let value = reader.counted(1)?;
                match self.options.iter_mut().find(|option| option.0 == code) {
                    Some((_, earlier)) => earlier.extend_from_slice(value),
                    None => self.options.push((code, value.into())),
                }
            }
        }
        Ok(())
    }

    pub(super) fn is_loaded(&self) -> bool {
        !self.header.is_empty()
    }

    fn word_at(&self, offset: usize) -> u32 {
        Reader(&self.header).at(offset).u32().unwrap_or_default()
    }

    /// Whether a server has sent it.
    pub fn is_reply(&self) -> bool {
        self.header.first() == Some(&2)
    }

    /// The number that a client gives to an exchange.
    pub fn id(&self) -> u32 {
        self.word_at(4)
    }

    /// The type in option 53, such as 1 for a discover and 5 for an acknowledgement. BOOTP has none.
    pub fn kind(&self) -> Option<u8> {
        self.option(MESSAGE_TYPE)?.first().copied()
    }

    /// The address that the client has, or 0.0.0.0.
    pub fn client_ip(&self) -> Ipv4Addr {
        self.word_at(12).into()
    }

    /// The address that the server gives it, or 0.0.0.0.
    pub fn assigned_ip(&self) -> Ipv4Addr {
        self.word_at(16).into()
    }

    /// The server from which it is to boot, or 0.0.0.0.
    pub fn next_server_ip(&self) -> Ipv4Addr {
        self.word_at(20).into()
    }

    /// The relay agent, or 0.0.0.0.
    pub fn relay_ip(&self) -> Ipv4Addr {
        self.word_at(24).into()
    }

    /// The client's hardware address.
    pub fn client_mac(&self) -> &[u8] {
        let len = self.header.get(2).map_or(0, |&len| usize::from(len).min(16));
        Reader(&self.header).at(28).up_to(len)
    }

    /// The client's name, without a terminator.
    pub fn host_name(&self) -> Option<&[u8]> {
        self.option(HOST_NAME).map(before_nul)
    }

    /// The value of an option (RFC 2132).
    pub fn option(&self, code: u8) -> Option<&[u8]> {
        self.options.iter().find(|option| option.0 == code).map(|option| &option.1[..])
    }
}

impl fmt::Debug for DhcpMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DhcpMessage({:?} {:#x} {})", self.kind(), self.id(), self.assigned_ip())
    }
}
