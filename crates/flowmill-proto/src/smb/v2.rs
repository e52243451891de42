//! The commands of SMB2 and SMB3 (MS-SMB2, 2.2). Offsets count from a command's header, unless they are in its body.

use std::ops::Range;

use flowmill_core::Direction::{ToClient, ToServer};
use flowmill_core::Parse;

use super::connection::{Connection, attributes};
use super::message::Detail;
use super::{Smb, SmbExchange, security};
use crate::common::text::from_utf16;
use crate::common::wire::{Reader, Short};

const NEGOTIATE: u16 = 0;
const SESSION_SETUP: u16 = 1;
const TREE_CONNECT: u16 = 3;
const CREATE: u16 = 5;
const CLOSE: u16 = 6;
const READ: u16 = 8;
const WRITE: u16 = 9;
const IOCTL: u16 = 11;
const CANCEL: u16 = 12;
const CHANGE_NOTIFY: u16 = 15;
const QUERY_INFO: u16 = 16;
const SET_INFO: u16 = 17;
const OPLOCK_BREAK: u16 = 18;

const HEADER_LEN: usize = 64;
const IS_RESPONSE: u32 = 1;
const IS_ASYNC: u32 = 2;
const PENDING: u32 = 0x103;
/// A pipe has more to read than was asked for.
pub(super) const BUFFER_OVERFLOW: u32 = 0x8000_0005;
const PIPE_TRANSCEIVE: u32 = 0x11_C017;
/// In a compound, it stands for the file that an earlier command opens.
const RELATED: [u8; 16] = [0xFF; 16];

/// One command, which starts at `start` in its PDU.
#[derive(Clone, Copy)]
struct Command<'a> {
    pdu: &'a [u8],
    start: usize,
}

impl<'a> Command<'a> {
    fn header(self, offset: usize) -> Reader<'a> {
        Reader(self.pdu).at(self.start).at(offset)
    }

    fn body(self, offset: usize) -> Reader<'a> {
        self.header(HEADER_LEN + offset)
    }

    fn handle(self, offset: usize) -> Result<&'a [u8], Short> {
        self.body(offset).take(16)
    }

    /// The bytes whose offset and length, of two bytes each, are at this place in the body.
    fn buffer(self, place: usize) -> Result<&'a [u8], Short> {
        self.header(self.body(place).len_le(2)?).take(self.body(place + 2).len_le(2)?)
    }

    /// The same for numbers of four bytes, and as far as the bytes are there.
    fn long_buffer(self, place: usize) -> Result<&'a [u8], Short> {
        Ok(self.header(self.body(place).len_le(4)?).up_to(self.body(place + 4).len_le(4)?))
    }

    /// The PDU, and where in it so many bytes at `offset` lie.
    fn data(self, offset: usize, len: usize) -> (&'a [u8], Range<usize>) {
        let start = self.start.saturating_add(offset);
        (self.pdu, start..start.saturating_add(len))
    }
}

fn dialect_name(number: u16) -> Vec<u8> {
    if number == 0x02FF { b"2.??".into() } else { format!("{:x}.{:02x}", number >> 8, number & 0xFF).into() }
}

impl Connection {
    /// Takes the commands of a PDU, the first of which is at `start`.
    pub(super) fn take_smb2(
        &mut self,
        pdu: &[u8],
        mut start: usize,
        cx: &mut Parse<'_, Smb>,
    ) -> Result<(), Short> {
        loop {
            let next = Command { pdu, start }.header(20).len_le(4)?;
            // A command reads nothing of those after it, so a compound costs no more than its length.
            let end = if next == 0 { pdu.len() } else { start.saturating_add(next).min(pdu.len()) };
            self.take_command(Command { pdu: &pdu[..end], start }, cx)?;
            if next == 0 {
                return Ok(());
            }
            start = end;
        }
    }

    fn take_command(&mut self, command: Command<'_>, cx: &mut Parse<'_, Smb>) -> Result<(), Short> {
        let flags = command.header(16).u32_le()?;
        let key = command.header(24).u64_le()?;
        let header = SmbExchange {
            command: command.header(12).u16_le()?,
            status: (flags & IS_RESPONSE != 0).then_some(command.header(8).u32_le()?),
            tree: if flags & IS_ASYNC == 0 { command.header(36).u32_le()? } else { 0 },
            session: command.header(40).u64_le()?,
            ..SmbExchange::default()
        };
        if header.status.is_none() && header.command != CANCEL {
            let mut exchange = self.begin(&header, cx);
            self.read_request(command, &mut exchange, cx)?;
            self.request(key, exchange, cx);
        } else if header.status.is_some_and(|status| status != PENDING) {
            let mut exchange = self.response(key, &header, cx);
            exchange.is_notable &= !matches!(header.command, READ | WRITE | QUERY_INFO | OPLOCK_BREAK);
            let result = self.read_response(command, &header, &mut exchange, cx);
            Self::complete(&exchange, cx);
            return result;
        }
        Ok(())
    }

    fn read_request(
        &mut self,
        command: Command<'_>,
        exchange: &mut SmbExchange,
        cx: &mut Parse<'_, Smb>,
    ) -> Result<(), Short> {
        match exchange.command {
            NEGOTIATE => {
                let numbers = command.body(36).up_to(2 * command.body(2).len_le(2)?.min(64)).as_chunks().0;
                let dialects = numbers.iter().map(|&pair| dialect_name(u16::from_le_bytes(pair))).collect();
                let guids = [Some(command.body(12).array()?), None];
                exchange.detail = Detail::Negotiate { dialects, guids, most_read_and_written: None };
            }
            SESSION_SETUP => exchange.detail = security::session(command.buffer(12)?),
            TREE_CONNECT => Self::propose_tree(exchange, from_utf16(command.buffer(4)?), None),
            CREATE => {
                const DELETE_ON_CLOSE: u32 = 0x1000;
                let deletes_on_close = command.body(40).u32_le()? & DELETE_ON_CLOSE != 0;
                exchange.detail = Detail::Create {
                    disposition: command.body(36).u32_le()?,
                    deletes_on_close,
                    attributes: None,
                };
                exchange.file_name = Some(from_utf16(command.buffer(44)?));
                self.close(&RELATED, ToServer, cx);
                self.open(&RELATED, exchange, cx);
            }
            CLOSE => {
                self.name_file(exchange, command.handle(8)?);
                self.close(&exchange.handle, ToServer, cx);
            }
            READ | WRITE => {
                self.name_file(exchange, command.handle(16)?);
                exchange.offset = command.body(8).u64_le()?;
                exchange.is_notable = false;
                if exchange.command == WRITE {
                    self.take_data(
                        exchange,
                        ToServer,
                        command.data(command.body(2).len_le(2)?, command.body(4).len_le(4)?),
                        cx,
                    );
                }
            }
            IOCTL => {
                self.name_file(exchange, command.handle(8)?);
                let code = command.body(4).u32_le()?;
                exchange.detail = Detail::Control(code);
                if code == PIPE_TRANSCEIVE {
                    exchange.is_notable = false;
                    self.deliver_to_pipe(exchange, ToServer, command.long_buffer(24)?, cx);
                }
            }
            SET_INFO => self.read_set_info(command, exchange)?,
            QUERY_INFO | CHANGE_NOTIFY | OPLOCK_BREAK => exchange.is_notable = false,
            _ => {}
        }
        Ok(())
    }

    /// The classes of a file's information are those of MS-FSCC, 2.4.
    fn read_set_info(&mut self, command: Command<'_>, exchange: &mut SmbExchange) -> Result<(), Short> {
        const RENAME: [u8; 2] = [1, 10];
        const DISPOSITION: [u8; 2] = [1, 13];
        const END_OF_FILE: [u8; 2] = [1, 20];
        self.name_file(exchange, command.handle(16)?);
        let mut information = command.header(command.body(8).len_le(2)?);
        match command.body(2).array()? {
            RENAME => {
                exchange.detail =
                    Detail::Rename(from_utf16(information.at(20).take(information.at(16).len_le(4)?)?))
            }
            DISPOSITION if information.at(0).u8()? != 0 => exchange.detail = Detail::Delete,
            END_OF_FILE => self.set_size(&exchange.handle, information.u64_le()?),
            _ => {}
        }
        exchange.is_notable = !matches!(exchange.detail, Detail::None);
        Ok(())
    }

    fn read_response(
        &mut self,
        command: Command<'_>,
        header: &SmbExchange,
        exchange: &mut SmbExchange,
        cx: &mut Parse<'_, Smb>,
    ) -> Result<(), Short> {
        if !matches!(header.status, Some(0 | BUFFER_OVERFLOW)) {
            return Ok(());
        } else if exchange.handle == RELATED {
            exchange.handle.clone_from(&self.latest_handle);
        }
        match (header.command, &mut exchange.detail) {
            (NEGOTIATE, detail) => {
                if let Detail::Negotiate { guids, most_read_and_written, .. } = detail {
                    guids[ToClient] = Some(command.body(8).array()?);
                    *most_read_and_written = Some([command.body(32).u32_le()?, command.body(36).u32_le()?]);
                }
                self.set_dialect(exchange, &dialect_name(command.body(4).u16_le()?));
            }
            (TREE_CONNECT, detail) => {
                let kind = command.body(2).u8()?;
                *detail = Detail::Tree { is_pipe: kind == 2, kind: Some(kind), services: Default::default() };
                exchange.tree = header.tree;
                self.connect_tree(exchange, cx);
            }
            (CREATE, detail) => {
                if let Detail::Create { attributes: known, .. } = detail {
                    *known = Some(attributes(command.body(8), command.body(48))?);
                }
                exchange.handle = command.handle(64)?.into();
                self.latest_handle.clone_from(&exchange.handle);
                self.open(&exchange.handle, exchange, cx);
            }
            (CLOSE, _) => self.close(&exchange.handle, ToClient, cx),
            (READ, _) => self.take_data(
                exchange,
                ToClient,
                command.data(command.body(2).len_le(1)?, command.body(4).len_le(4)?),
                cx,
            ),
            (IOCTL, _) if command.body(4).u32_le()? == PIPE_TRANSCEIVE => {
                exchange.is_notable = false;
                self.deliver_to_pipe(exchange, ToClient, command.long_buffer(32)?, cx);
            }
            _ => {}
        }
        Ok(())
    }
}
