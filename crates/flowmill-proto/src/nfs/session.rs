//! What the versions share: XDR (RFC 4506), the calls and replies of ONC RPC (RFC 5531), and the files that cross.

use flowmill_core::Direction::{self, ToClient, ToServer};
use flowmill_core::Parse;

use super::{Nfs, NfsCall, UnixCredentials};
use crate::common::pending::Pending;
use crate::common::transfers::{Extent, Handles, Opening, Spill, Transfers};
use crate::common::wire::{Reader, Short};

const NFS_PROGRAM: u32 = 100_003;
const AUTH_UNIX: u32 = 1;
const RPCSEC_GSS: u32 = 6;
const LONGEST_HANDLE: usize = 128;
/// Servers take names of 255 bytes.
const LONGEST_NAME: usize = 1024;

/// A place in a PDU, which may be there only in part.
#[derive(Clone, Copy)]
pub(super) struct Xdr<'a> {
    pdu: &'a [u8],
    rest: Reader<'a>,
}

impl<'a> Xdr<'a> {
    pub(super) fn new(pdu: &'a [u8], offset: usize) -> Self {
        Self { pdu, rest: Reader(pdu).at(offset) }
    }

    pub(super) fn u32(&mut self) -> Result<u32, Short> {
        self.rest.u32()
    }

    pub(super) fn u64(&mut self) -> Result<u64, Short> {
        self.rest.u64()
    }

    pub(super) fn flag(&mut self) -> Result<bool, Short> {
        Ok(self.u32()? != 0)
    }

    pub(super) fn skip(&mut self, len: usize) -> Result<&mut Self, Short> {
        self.rest.take(len).map(|_| self)
    }

    pub(super) fn opaque(&mut self) -> Result<&'a [u8], Short> {
        let bytes = self.rest.counted(4)?;
        self.rest.up_to(bytes.len().wrapping_neg() % 4);
        Ok(bytes)
    }

    pub(super) fn skip_opaque(&mut self) -> Result<&mut Self, Short> {
        self.opaque().map(|_| self)
    }

    pub(super) fn handle(&mut self) -> Result<Vec<u8>, Short> {
        Some(self.opaque()?).filter(|handle| handle.len() <= LONGEST_HANDLE).map(Vec::from).ok_or(Short)
    }

    pub(super) fn name(&mut self) -> Result<Vec<u8>, Short> {
        Some(self.opaque()?).filter(|name| name.len() <= LONGEST_NAME).map(Vec::from).ok_or(Short)
    }
}

/// The call of a read or a write, and whether its data is the last.
pub(super) struct Data {
    pub call: NfsCall,
    pub is_last: bool,
}

#[derive(Default)]
pub(super) struct Session {
    calls: Pending<NfsCall>,
    pub names: Handles<Vec<u8>>,
    pub transfers: Transfers<NfsCall>,
    /// By direction, the data of the present PDU that is still to come.
    pub spills: [Option<Spill<Data>>; 2],
}

impl Session {
    pub(super) fn memory(&self) -> usize {
        self.calls.memory(NfsCall::memory)
            + self.names.memory(Vec::len)
            + self.transfers.memory(NfsCall::memory)
    }

    pub(super) fn take(&mut self, mut xdr: Xdr<'_>, cx: &mut Parse<'_, Nfs>) -> Result<(), Short> {
        self.spills[cx.direction()] = None;
        let xid = xdr.u32()?;
        if xdr.flag()? { self.take_reply(xid, xdr, cx) } else { self.take_call(xid, xdr, cx) }
    }

    fn take_call(&mut self, xid: u32, mut xdr: Xdr<'_>, cx: &mut Parse<'_, Nfs>) -> Result<(), Short> {
        let [_, program, version, procedure, flavour] =
            [xdr.u32()?, xdr.u32()?, xdr.u32()?, xdr.u32()?, xdr.u32()?];
        if program != NFS_PROGRAM {
            return Ok(());
        }
        let mut call = NfsCall {
            version,
            procedure,
            xid,
            flavour,
            transaction: cx.new_transaction(),
            ..NfsCall::default()
        };
        let mut credentials = Xdr::new(xdr.opaque()?, 4);
        xdr.skip(4)?.skip_opaque()?;
        if flavour == AUTH_UNIX {
            call.credentials = Some(UnixCredentials {
                machine_name: credentials.name()?,
                uid: credentials.u32()?,
                gid: credentials.u32()?,
            });
        } else if flavour == RPCSEC_GSS {
            // RFC 2203, 5: only data is read, and only unless it is encrypted.
            let [0, _, service @ ..=2] = [credentials.u32()?, credentials.u32()?, credentials.u32()?] else {
                return Ok(());
            };
            call.is_signed = service == 2;
        }
        xdr.skip(8 * usize::from(call.is_signed))?;
        let result = match (version, procedure) {
            (3, 1..) => self.read_v3_call(&mut call, xdr, cx),
            (4, 1) => self.read_v4_call(&mut call, xdr, cx),
            _ => Ok(()),
        };
        cx.emit_head_of(&call, ToServer, || false);
        if let Some(displaced) = self.calls.add(xid.into(), call, cx).filter(|displaced| displaced.is_notable)
        {
            cx.emit(&displaced);
        }
        result
    }

    fn take_reply(&mut self, xid: u32, xdr: Xdr<'_>, cx: &mut Parse<'_, Nfs>) -> Result<(), Short> {
        let Some(mut call) = self.calls.take(xid.into()) else { return Ok(()) };
        let result = self.read_reply(&mut call, xdr, cx);
        cx.emit_head_of(&call, ToClient, || false);
        if call.is_notable {
            cx.emit(&call);
        }
        result
    }

    fn read_reply(
        &mut self,
        call: &mut NfsCall,
        mut xdr: Xdr<'_>,
        cx: &mut Parse<'_, Nfs>,
    ) -> Result<(), Short> {
        let is_accepted = !xdr.flag()? && xdr.skip(4)?.skip_opaque()?.u32()? == 0;
        call.is_accepted = Some(is_accepted);
        if !is_accepted || call.procedure == 0 {
            return Ok(());
        }
        call.status = Some(xdr.skip(8 * usize::from(call.is_signed))?.u32()?);
        match call.version {
            3 if call.status == Some(0) => self.read_v3_reply(call, xdr, cx),
            4 => self.read_v4_reply(call, xdr, cx),
            _ => Ok(()),
        }
    }

    /// Gives a call the file with this `handle`.
    pub(super) fn name_file(&self, call: &mut NfsCall, handle: Vec<u8>) {
        call.file_name = self.names.get(&handle).cloned().unwrap_or_default();
        call.handle = handle;
    }

    /// Takes the opaque data at `xdr`. Returns whether all of it is there, so that what follows it can be read.
    pub(super) fn take_data(
        &mut self,
        data: Data,
        direction: Direction,
        xdr: &mut Xdr<'_>,
        cx: &mut Parse<'_, Nfs>,
    ) -> Result<bool, Short> {
        let len = xdr.rest.at(0).len(4)?;
        let start = xdr.pdu.len() - xdr.rest.0.len() + 4;
        let spill = Spill { offset: data.call.offset, owner: data, place: start..start.saturating_add(len) };
        self.deliver(&spill, direction, (xdr.pdu, 0), cx);
        let is_there = xdr.opaque().is_ok();
        self.spills[direction] = (!is_there).then_some(spill);
        Ok(is_there)
    }

    /// Gives a file its share of the `bytes` at an `offset` in the PDU.
    pub(super) fn deliver(
        &mut self,
        spill: &Spill<Data>,
        direction: Direction,
        (bytes, offset): (&[u8], usize),
        cx: &mut Parse<'_, Nfs>,
    ) {
        let Data { call, is_last } = &spill.owner;
        let has_end = (offset..=offset + bytes.len()).contains(&spill.place.end);
        let (offset, bytes) = spill.share(bytes, offset);
        let message = || NfsCall { is_transfer: true, status: Some(0), ..call.clone() };
        let open = || Opening { message: message(), name: call.file_name.clone(), total: None };
        self.transfers.add(Extent { handle: &call.handle, direction, offset, bytes }, open, cx);
        match direction {
            _ if !(*is_last && has_end) => {}
            ToServer => self.transfers.settle(&call.handle, cx),
            ToClient => self.transfers.set_total(
                &call.handle,
                spill.offset.saturating_add(spill.place.len() as u64),
                cx,
            ),
        }
    }

    pub(super) fn finish(&mut self, cx: &mut Parse<'_, Nfs>) {
        self.transfers.finish(cx);
        while let Some(call) = self.calls.take_oldest() {
            if call.is_notable {
                cx.emit(&call);
            }
        }
    }
}
