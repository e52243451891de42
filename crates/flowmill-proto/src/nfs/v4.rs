//! The compounds of NFS version 4 (RFC 7530, 16, and RFC 8881, 18).
//!
//! An operation has no length, so a compound is read up to the first that is not known here. Clients put the one that
//! matters before those.

use flowmill_core::Direction::{ToClient, ToServer};
use flowmill_core::Parse;

use super::session::{Data, Session, Xdr};
use super::{Nfs, NfsCall};
use crate::common::wire::Short;

const ACCESS: u32 = 3;
const CLOSE: u32 = 4;
const COMMIT: u32 = 5;
const CREATE: u32 = 6;
const GETATTR: u32 = 9;
const GETFH: u32 = 10;
const LINK: u32 = 11;
const LOOKUP: u32 = 15;
const LOOKUPP: u32 = 16;
const OPEN: u32 = 18;
const PUTFH: u32 = 22;
const PUTPUBFH: u32 = 23;
const PUTROOTFH: u32 = 24;
const READ: u32 = 25;
const READDIR: u32 = 26;
const REMOVE: u32 = 28;
const RENAME: u32 = 29;
const RENEW: u32 = 30;
const RESTOREFH: u32 = 31;
const SAVEFH: u32 = 32;
const SETATTR: u32 = 34;
const WRITE: u32 = 38;
const SEQUENCE: u32 = 53;
const STATE_ID_LEN: usize = 16;

fn skip_bitmap<'a, 'b>(xdr: &'a mut Xdr<'b>) -> Result<&'a mut Xdr<'b>, Short> {
    let words = xdr.u32()? as usize;
    xdr.skip(words.saturating_mul(4))
}

fn skip_attributes(xdr: &mut Xdr<'_>) -> Result<(), Short> {
    skip_bitmap(xdr)?.opaque().map(drop)
}

/// Reads the arguments of an `OPEN`, and returns the name that it opens, unless it opens the present handle.
fn read_open(xdr: &mut Xdr<'_>) -> Result<Option<Vec<u8>>, Short> {
    if xdr.skip(20)?.skip_opaque()?.flag()? {
        match xdr.u32()? {
            0 | 1 => skip_attributes(xdr)?,
            2 => _ = xdr.skip(8)?,
            _ => skip_attributes(xdr.skip(8)?)?,
        }
    }
    match xdr.u32()? {
        0 | 3 => xdr.name().map(Some),
        1 => xdr.skip(4).map(|_| None),
        2 => xdr.skip(STATE_ID_LEN)?.name().map(Some),
        5 => xdr.skip(STATE_ID_LEN).map(|_| None),
        _ => Ok(None),
    }
}

fn skip_open_results(xdr: &mut Xdr<'_>) -> Result<(), Short> {
    // A delegation for writing also limits the space.
    match skip_bitmap(xdr.skip(STATE_ID_LEN + 24)?)?.u32()? {
        kind @ (1 | 2) => xdr.skip(STATE_ID_LEN + 16 + if kind == 2 { 12 } else { 0 })?.opaque().map(drop),
        3 if matches!(xdr.u32()?, 1 | 2) => xdr.skip(4).map(drop),
        _ => Ok(()),
    }
}

impl Session {
    pub(super) fn read_v4_call(
        &mut self,
        call: &mut NfsCall,
        mut xdr: Xdr<'_>,
        cx: &mut Parse<'_, Nfs>,
    ) -> Result<(), Short> {
        for _ in 0..xdr.skip_opaque()?.skip(4)?.u32()? {
            let operation = xdr.u32()?;
            let is_notable = matches!(operation, CREATE | LINK | OPEN | READDIR | REMOVE | RENAME | SETATTR);
            if is_notable
                || matches!(operation, READ | WRITE)
                || matches!(operation, CLOSE | COMMIT | LOOKUP) && call.procedure == 1
            {
                call.procedure = operation;
                call.is_notable |= is_notable;
            }
            match operation {
                SEQUENCE => _ = xdr.skip(32)?,
                ACCESS => _ = xdr.skip(4)?,
                RENEW => _ = xdr.skip(8)?,
                GETATTR => _ = skip_bitmap(&mut xdr)?,
                GETFH | LOOKUPP | PUTPUBFH | PUTROOTFH | RESTOREFH | SAVEFH => {}
                PUTFH => self.name_file(call, xdr.handle()?),
                LOOKUP | LINK | REMOVE => call.file_name = xdr.name()?,
                OPEN => call.file_name = read_open(&mut xdr)?.unwrap_or_else(|| call.file_name.clone()),
                SETATTR => skip_attributes(xdr.skip(STATE_ID_LEN)?)?,
                RENAME => {
                    call.file_name = xdr.name()?;
                    call.new_name = Some(xdr.name()?);
                }
                CREATE => {
                    // A device has its numbers first, and a link its target.
                    call.file_name = match xdr.u32()? {
                        3 | 4 => xdr.skip(8)?.name()?,
                        5 => xdr.skip_opaque()?.name()?,
                        _ => xdr.name()?,
                    };
                    skip_attributes(&mut xdr)?;
                }
                READ => {
                    call.offset = xdr.skip(STATE_ID_LEN)?.u64()?;
                    xdr.skip(4)?;
                }
                WRITE => {
                    call.offset = xdr.skip(STATE_ID_LEN)?.u64()?;
                    let data = Data { call: call.clone(), is_last: xdr.flag()? };
                    if !self.take_data(data, ToServer, &mut xdr, cx)? {
                        break;
                    }
                }
                COMMIT => {
                    self.transfers.settle(&call.handle, cx);
                    xdr.skip(12)?;
                }
                CLOSE => {
                    self.transfers.close(&call.handle, ToServer, cx);
                    xdr.skip(4 + STATE_ID_LEN)?;
                }
                _ => break,
            }
        }
        Ok(())
    }

    pub(super) fn read_v4_reply(
        &mut self,
        call: &mut NfsCall,
        mut xdr: Xdr<'_>,
        cx: &mut Parse<'_, Nfs>,
    ) -> Result<(), Short> {
        for _ in 0..xdr.skip_opaque()?.u32()? {
            let (operation, has_failed) = (xdr.u32()?, xdr.flag()?);
            match operation {
                _ if has_failed => break,
                SEQUENCE => _ = xdr.skip(36)?,
                ACCESS => _ = xdr.skip(8)?,
                GETATTR => skip_attributes(&mut xdr)?,
                LOOKUP | LOOKUPP | PUTFH | PUTPUBFH | PUTROOTFH | RENEW | RESTOREFH | SAVEFH => {}
                OPEN => skip_open_results(&mut xdr)?,
                GETFH => {
                    call.handle = xdr.handle()?;
                    self.names.insert(&call.handle, call.file_name.clone(), cx);
                }
                READ => {
                    let data = Data { call: call.clone(), is_last: xdr.flag()? };
                    if !self.take_data(data, ToClient, &mut xdr, cx)? {
                        break;
                    }
                }
                _ => break,
            }
        }
        Ok(())
    }
}
