//! The steps that open an RDP connection, as subscribers get them (MS-RDPBCGR, 2.2.1).

use memchr::memmem;

use crate::common::text::{before_nul, from_utf16};
use crate::common::wire::{Reader, Short};

/// What a client says of itself, where the connection does not start with TLS.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RdpClient {
    /// Its host's name, in UTF-8.
    pub name: Vec<u8>,
    /// The number of its build of Windows.
    pub build: u32,
    /// The width and the height of its desktop.
    pub desktop: (u16, u16),
    /// Windows' number for its keyboard's layout.
    pub keyboard_layout: u32,
    /// The virtual channels that it asks for, such as `cliprdr`.
    pub channels: Vec<Vec<u8>>,
    pub(super) version: u32,
    pub(super) keyboard_type: u32,
    pub(super) function_keys: u32,
    pub(super) product: Option<u16>,
    pub(super) colour_depth: Option<u16>,
    pub(super) capabilities: u16,
    pub(super) id: Vec<u8>,
}

/// One step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum RdpMessage {
    /// The client's first.
    Request {
        /// The user's name, or its first nine characters.
        cookie: Option<Vec<u8>>,
        /// A bit for each kind of security that it offers: 1 for TLS, 2 for CredSSP.
        protocols: Option<u32>,
    },
    /// The server's first.
    Response {
        /// The kind that it has chosen, or the code of its refusal.
        choice: Option<Result<u32, u32>>,
    },
    /// The client's settings.
    Connect(RdpClient),
    /// The server's.
    Connected,
}

impl RdpMessage {
    /// Reads the X.224 PDU in a TPKT, if it is one of these.
    pub(super) fn parse(pdu: &[u8]) -> Option<Self> {
        let variable = Reader(pdu).at(11).0;
        match Reader(pdu).at(5).0 {
            [0xE0, ..] => {
                let line_end = memmem::find(variable, b"\r\n").filter(|_| variable[0] != 1);
                let cookie = line_end
                    .and_then(|end| variable[..end].strip_prefix(b"Cookie: mstshash="))
                    .map(Vec::from);
                let negotiation = Reader(variable).at(line_end.map_or(0, |end| end + 2));
                Some(Self::Request { cookie, protocols: negotiation.at(4).u32_le().ok() })
            }
            [0xD0, ..] => {
                let number = Reader(variable).at(4).u32_le().ok();
                Some(Self::Response {
                    choice: number.map(|number| if variable[0] == 2 { Ok(number) } else { Err(number) }),
                })
            }
            [0xF0, _, 0x7F, 0x65, settings @ ..] => RdpClient::parse(settings).ok().map(Self::Connect),
            [0xF0, _, 0x7F, 0x66, ..] => Some(Self::Connected),
            _ => None,
        }
    }
}

impl RdpClient {
    /// The blocks follow the key `Duca` of T.124's user data, and their length in one or two bytes.
    fn parse(settings: &[u8]) -> Result<Self, Short> {
        const CORE: u16 = 0xC001;
        const NETWORK: u16 = 0xC003;
        const MOST_CHANNELS: usize = 31;
        let mut blocks = Reader(settings).at(memmem::find(settings, b"Duca").ok_or(Short)? + 4);
        let is_long = blocks.u8()? >= 0x80;
        blocks.take(is_long.into())?;
        let mut client = Self::default();
        while let (Ok(kind), Ok(len @ 4..)) = (blocks.u16_le(), blocks.len_le(2)) {
            let block = Reader(blocks.up_to(len - 4));
            if kind == CORE {
                client = Self { channels: client.channels, ..Self::parse_core(block)? };
            } else if kind == NETWORK {
                let definitions = block.at(4).0.as_chunks::<12>().0.iter().take(MOST_CHANNELS);
                client.channels = definitions.map(|definition| before_nul(&definition[..8]).into()).collect();
            }
        }
        Ok(client)
    }

    /// The fields after the first 128 bytes are optional.
    fn parse_core(block: Reader<'_>) -> Result<Self, Short> {
        Ok(Self {
            version: block.at(0).u32_le()?,
            desktop: (block.at(4).u16_le()?, block.at(6).u16_le()?),
            keyboard_layout: block.at(12).u32_le()?,
            build: block.at(16).u32_le()?,
            name: from_utf16(block.at(20).take(32)?),
            keyboard_type: block.at(52).u32_le()?,
            function_keys: block.at(60).u32_le()?,
            product: block.at(130).u16_le().ok(),
            colour_depth: block.at(136).u16_le().ok(),
            capabilities: block.at(140).u16_le().unwrap_or(0),
            id: from_utf16(block.at(142).up_to(64)),
            channels: Vec::new(),
        })
    }
}
