//! The procedures of NFS version 3 (RFC 1813, 3.3).

use flowmill_core::Direction::{ToClient, ToServer};
use flowmill_core::Parse;

use super::session::{Data, Session, Xdr};
use super::{Nfs, NfsCall};
use crate::common::wire::Short;

const SETATTR: u32 = 2;
const LOOKUP: u32 = 3;
const READ: u32 = 6;
const WRITE: u32 = 7;
const CREATE: u32 = 8;
const RMDIR: u32 = 13;
const RENAME: u32 = 14;
const LINK: u32 = 15;
const READDIR: u32 = 16;
const READDIRPLUS: u32 = 17;
const COMMIT: u32 = 21;
const ATTRIBUTES_LEN: usize = 84;

fn skip_attributes<'a, 'b>(xdr: &'a mut Xdr<'b>) -> Result<&'a mut Xdr<'b>, Short> {
    if xdr.flag()? { xdr.skip(ATTRIBUTES_LEN) } else { Ok(xdr) }
}

impl Session {
    pub(super) fn read_v3_call(
        &mut self,
        call: &mut NfsCall,
        mut xdr: Xdr<'_>,
        cx: &mut Parse<'_, Nfs>,
    ) -> Result<(), Short> {
        self.name_file(call, xdr.handle()?);
        call.is_notable = matches!(call.procedure, SETATTR | CREATE..=LINK | READDIR | READDIRPLUS);
        match call.procedure {
            LOOKUP | CREATE..=RMDIR => call.file_name = xdr.name()?,
            RENAME => {
                call.file_name = xdr.name()?;
                call.new_name = Some(xdr.skip_opaque()?.name()?);
            }
            READ => call.offset = xdr.u64()?,
            WRITE => {
                call.offset = xdr.u64()?;
                let is_stable = xdr.skip(4)?.flag()?;
                self.take_data(Data { call: call.clone(), is_last: is_stable }, ToServer, &mut xdr, cx)?;
            }
            COMMIT => self.transfers.settle(&call.handle, cx),
            _ => {}
        }
        Ok(())
    }

    /// Reads the results of a call that has succeeded.
    pub(super) fn read_v3_reply(
        &mut self,
        call: &NfsCall,
        mut xdr: Xdr<'_>,
        cx: &mut Parse<'_, Nfs>,
    ) -> Result<(), Short> {
        match call.procedure {
            LOOKUP => self.names.insert(&xdr.handle()?, call.file_name.clone(), cx),
            CREATE if xdr.flag()? => self.names.insert(&xdr.handle()?, call.file_name.clone(), cx),
            READ => {
                let is_last = skip_attributes(&mut xdr)?.skip(4)?.flag()?;
                self.take_data(Data { call: call.clone(), is_last }, ToClient, &mut xdr, cx)?;
            }
            // A long listing is gathered only in part.
            READDIRPLUS => _ = self.read_listing(xdr, cx),
            _ => {}
        }
        Ok(())
    }

    /// Linux learns most handles from listings, and then needs no lookups.
    fn read_listing(&mut self, mut xdr: Xdr<'_>, cx: &mut Parse<'_, Nfs>) -> Result<(), Short> {
        skip_attributes(&mut xdr)?.skip(8)?;
        while xdr.flag()? {
            let name = xdr.skip(8)?.name()?;
            if skip_attributes(xdr.skip(8)?)?.flag()? {
                let handle = xdr.handle()?;
                if !matches!(&name[..], b"." | b"..") {
                    self.names.insert(&handle, name, cx);
                }
            }
        }
        Ok(())
    }
}
