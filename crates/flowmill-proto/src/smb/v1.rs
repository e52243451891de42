//! The commands of SMB1 (MS-CIFS and MS-SMB, 2.2.4). Each has parameter words and then bytes, and may chain another.

use std::ops::Range;

use flowmill_core::Direction::{ToClient, ToServer};
use flowmill_core::Parse;

use super::connection::{Connection, attributes, shortened};
use super::message::Detail;
use super::v2::BUFFER_OVERFLOW;
use super::{Smb, SmbExchange, security};
use crate::common::text::{before_nul, from_utf16};
use crate::common::wire::{Reader, Short};

const CLOSE: u16 = 0x04;
const DELETE: u16 = 0x06;
const RENAME: u16 = 0x07;
const WRITE: u16 = 0x0B;
const LOCKING: u16 = 0x24;
const TRANSACTION: u16 = 0x25;
const WRITE_AND_CLOSE: u16 = 0x2C;
const OPEN: u16 = 0x2D;
const READ_ANDX: u16 = 0x2E;
const WRITE_ANDX: u16 = 0x2F;
const TRANSACTION2: u16 = 0x32;
const NEGOTIATE: u16 = 0x72;
const SESSION_SETUP: u16 = 0x73;
const LOGOFF: u16 = 0x74;
const TREE_CONNECT: u16 = 0x75;
const NT_CREATE: u16 = 0xA2;
const NO_FURTHER_COMMAND: u8 = 0xFF;

const HEADER_LEN: usize = 32;
const TRANSACT_PIPE: u16 = 0x26;
/// Real chains are short. In a long one, each command could read the same text.
const LONGEST_CHAIN: usize = 16;

/// One command. `base` is where the header is in the PDU, and `start` where the command is from there.
#[derive(Clone, Copy)]
struct Command<'a> {
    pdu: &'a [u8],
    base: usize,
    start: usize,
    is_unicode: bool,
}

impl<'a> Command<'a> {
    fn at(self, offset: usize) -> Reader<'a> {
        Reader(self.pdu).at(self.base).at(offset)
    }

    fn word_count(self) -> Result<usize, Short> {
        self.at(self.start).len(1)
    }

    /// Its parameters, from so many bytes into them.
    fn words(self, offset: usize) -> Reader<'a> {
        self.at(self.start + 1 + offset)
    }

    /// Where its bytes start.
    fn bytes_offset(self) -> Result<usize, Short> {
        Ok(self.start + 3 + 2 * self.word_count()?)
    }

    /// Reads a terminated text at `offset`, and moves that past it. Unicode starts at an even offset.
    fn text(self, offset: &mut usize) -> Vec<u8> {
        if !self.is_unicode {
            let text = before_nul(self.at(*offset).0);
            *offset += text.len() + 1;
            return text.into();
        }
        let bytes = self.at(offset.next_multiple_of(2)).0;
        let units = bytes.as_chunks::<2>().0.iter().take_while(|unit| **unit != [0; 2]).count();
        *offset = offset.next_multiple_of(2) + 2 * units + 2;
        from_utf16(bytes)
    }

    fn data(self, offset: usize, len: usize) -> (&'a [u8], Range<usize>) {
        (self.pdu, self.base + offset..(self.base + offset).saturating_add(len))
    }

    /// The offset of a read or a write, whose upper half is there only in the longer form of the command.
    fn file_offset(self, upper_place: usize) -> Result<u64, Short> {
        let upper =
            if 2 * self.word_count()? >= upper_place + 4 { self.words(upper_place).u32_le()? } else { 0 };
        Ok(u64::from(upper) << 32 | u64::from(self.words(6).u32_le()?))
    }
}

impl Connection {
    /// Takes the commands of a PDU whose header is at `base`.
    pub(super) fn take_smb1(
        &mut self,
        pdu: &[u8],
        base: usize,
        cx: &mut Parse<'_, Smb>,
    ) -> Result<(), Short> {
        const IS_RESPONSE: u8 = 0x80;
        const HAS_NT_STATUS: u16 = 0x4000;
        const IS_UNICODE: u16 = 0x8000;
        let fields = Reader(pdu).at(base);
        let more_flags = fields.at(10).u16_le()?;
        let mut header = SmbExchange {
            is_smb1: true,
            command: fields.at(4).u8()?.into(),
            status: (fields.at(9).u8()? & IS_RESPONSE != 0).then_some(fields.at(5).u32_le()?),
            has_dos_status: more_flags & HAS_NT_STATUS == 0,
            tree: fields.at(24).u16_le()?.into(),
            session: fields.at(28).u16_le()?.into(),
            ..SmbExchange::default()
        };
        let ids = u64::from(fields.at(26).u16_le()?) << 16 | u64::from(fields.at(30).u16_le()?);
        let mut command = Command { pdu, base, start: HEADER_LEN, is_unicode: more_flags & IS_UNICODE != 0 };
        for _ in 0..LONGEST_CHAIN {
            // The response to a negotiation may be the first of SMB2, which has the id 0.
            let key =
                if header.command == NEGOTIATE { 0 } else { 1 << 63 | u64::from(header.command) << 32 | ids };
            if header.status.is_none() {
                let mut exchange = self.begin(&header, cx);
                self.read_smb1_request(command, &mut exchange, cx)?;
                self.request(key, exchange, cx);
            } else {
                let mut exchange = self.response(key, &header, cx);
                exchange.is_notable &=
                    !matches!(header.command, READ_ANDX | WRITE_ANDX | TRANSACTION2 | LOCKING);
                let result = self.read_smb1_response(command, &header, &mut exchange, cx);
                Self::complete(&exchange, cx);
                result?;
            }
            let may_chain = matches!(
                header.command,
                LOCKING | OPEN..=WRITE_ANDX | SESSION_SETUP | LOGOFF | TREE_CONNECT | NT_CREATE
            );
            if !may_chain || command.word_count()? < 2 || command.words(0).u8()? == NO_FURTHER_COMMAND {
                return Ok(());
            }
            header.command = command.words(0).u8()?.into();
            command.start = command.words(2).len_le(2)?;
        }
        Err(Short)
    }

    fn read_smb1_request(
        &mut self,
        command: Command<'_>,
        exchange: &mut SmbExchange,
        cx: &mut Parse<'_, Smb>,
    ) -> Result<(), Short> {
        let mut offset = command.bytes_offset()?;
        match exchange.command {
            NEGOTIATE => {
                let names =
                    command.at(offset).0.split(|&byte| byte == 0).filter_map(|name| name.strip_prefix(&[2]));
                let dialects = names.take(64).map(shortened).collect();
                exchange.detail =
                    Detail::Negotiate { dialects, guids: [None; 2], most_read_and_written: None };
            }
            SESSION_SETUP => {
                let is_extended = command.word_count()? == 12;
                let first_len = command.words(14).len_le(2)?;
                exchange.detail =
                    security::session(if is_extended { command.at(offset).up_to(first_len) } else { &[] });
                offset +=
                    first_len + if command.word_count()? == 13 { command.words(16).len_le(2)? } else { 0 };
                if !is_extended {
                    // The account and its domain follow the passwords.
                    command.text(&mut offset);
                    command.text(&mut offset);
                }
                if let Detail::Session { software, .. } = &mut exchange.detail {
                    software[ToServer] = Some([(); 2].map(|()| shortened(&command.text(&mut offset))));
                }
            }
            TREE_CONNECT => {
                offset += command.words(6).len_le(2)?;
                let path = command.text(&mut offset);
                Self::propose_tree(exchange, path, Some(shortened(before_nul(command.at(offset).0))));
            }
            NT_CREATE => {
                const DELETE_ON_CLOSE: u32 = 0x1000;
                let deletes_on_close = command.words(39).u32_le()? & DELETE_ON_CLOSE != 0;
                exchange.detail = Detail::Create {
                    disposition: command.words(35).u32_le()?,
                    deletes_on_close,
                    attributes: None,
                };
                exchange.file_name = Some(command.text(&mut offset));
            }
            OPEN => exchange.file_name = Some(command.text(&mut offset)),
            // A byte that tells the format comes before each name.
            DELETE | RENAME => {
                offset += 1;
                exchange.file_name = Some(command.text(&mut offset));
                if exchange.command == RENAME {
                    exchange.detail = Detail::Rename(command.text(&mut (offset + 1)));
                }
            }
            CLOSE => {
                self.name_file(exchange, command.words(0).take(2)?);
                self.close(&exchange.handle, ToServer, cx);
            }
            TRANSACTION if command.word_count()? == 16 && command.words(28).u16_le()? == TRANSACT_PIPE => {
                self.name_file(exchange, command.words(30).take(2)?);
                exchange.is_notable = false;
                let data = command.at(command.words(24).len_le(2)?).up_to(command.words(22).len_le(2)?);
                self.deliver_to_pipe(exchange, ToServer, data, cx);
            }
            TRANSACTION2 | LOCKING => exchange.is_notable = false,
            _ => self.read_smb1_transfer(command, exchange, cx)?,
        }
        Ok(())
    }

    fn read_smb1_transfer(
        &mut self,
        command: Command<'_>,
        exchange: &mut SmbExchange,
        cx: &mut Parse<'_, Smb>,
    ) -> Result<(), Short> {
        match exchange.command {
            READ_ANDX => {
                self.name_file(exchange, command.words(4).take(2)?);
                exchange.offset = command.file_offset(20)?;
                exchange.is_notable = false;
            }
            WRITE_ANDX => {
                self.name_file(exchange, command.words(4).take(2)?);
                exchange.offset = command.file_offset(24)?;
                let len = command.words(18).len_le(2)? << 16 | command.words(20).len_le(2)?;
                self.take_data(exchange, ToServer, command.data(command.words(22).len_le(2)?, len), cx);
            }
            WRITE | WRITE_AND_CLOSE => {
                self.name_file(exchange, command.words(0).take(2)?);
                exchange.offset = command.words(4).u32_le()?.into();
                let offset = command.bytes_offset()? + if exchange.command == WRITE { 3 } else { 1 };
                self.take_data(exchange, ToServer, command.data(offset, command.words(2).len_le(2)?), cx);
                if exchange.command == WRITE_AND_CLOSE {
                    self.close(&exchange.handle, ToServer, cx);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn read_smb1_response(
        &mut self,
        command: Command<'_>,
        header: &SmbExchange,
        exchange: &mut SmbExchange,
        cx: &mut Parse<'_, Smb>,
    ) -> Result<(), Short> {
        let has_succeeded = matches!(header.status, Some(0 | BUFFER_OVERFLOW));
        let has_words = command.word_count()? > 0;
        match (header.command, &mut exchange.detail) {
            (CLOSE, _) => self.close(&exchange.handle, ToClient, cx),
            (SESSION_SETUP, Detail::Session { software, .. }) if has_words => {
                let mut offset = command.bytes_offset()?
                    + if command.word_count()? == 4 { command.words(6).len_le(2)? } else { 0 };
                software[ToClient] = Some([(); 2].map(|()| command.text(&mut offset)));
            }
            _ if !has_succeeded || !has_words => {}
            (NEGOTIATE, Detail::Negotiate { dialects, guids, .. }) => {
                const EXTENDED_SECURITY: u32 = 1 << 31;
                if command.word_count()? == 17 && command.words(19).u32_le()? & EXTENDED_SECURITY != 0 {
                    guids[ToClient] = command.at(command.bytes_offset()?).array().ok();
                }
                if let Some(chosen) = dialects.get(command.words(0).len_le(2)?).cloned() {
                    self.set_dialect(exchange, &chosen);
                }
            }
            (TREE_CONNECT, Detail::Tree { is_pipe, services, .. }) => {
                let service = before_nul(command.at(command.bytes_offset()?).0);
                *is_pipe = service == b"IPC";
                services[ToClient] = Some(service.into());
                exchange.tree = header.tree;
                self.connect_tree(exchange, cx);
            }
            (NT_CREATE | OPEN, detail) => {
                if let Detail::Create { attributes: known, .. } = detail {
                    *known = Some(attributes(command.words(11), command.words(55))?);
                }
                exchange.handle = command.words(if header.command == OPEN { 4 } else { 5 }).take(2)?.into();
                self.open(&exchange.handle, exchange, cx);
            }
            (READ_ANDX, _) => {
                let len = command.words(14).len_le(2)? << 16 | command.words(10).len_le(2)?;
                self.take_data(exchange, ToClient, command.data(command.words(12).len_le(2)?, len), cx);
            }
            (TRANSACTION, _) if !exchange.handle.is_empty() => {
                let data = command.at(command.words(14).len_le(2)?).up_to(command.words(12).len_le(2)?);
                self.deliver_to_pipe(exchange, ToClient, data, cx);
            }
            _ => {}
        }
        Ok(())
    }
}
