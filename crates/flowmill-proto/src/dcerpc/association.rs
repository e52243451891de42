//! The PDUs of one connection or pipe, joined into calls (DCE 1.1: RPC, chapter 12, and MS-RPCE, 2.2.2).

use flowmill_core::Direction::{self, ToClient, ToServer};
use flowmill_core::{Parse, Parser, Probe};

use super::{DcerpcCall, DcerpcInterface};
use crate::common::pending::Pending;
use crate::common::wire::{Reader, Short};
use crate::detect::require;

const REQUEST: u8 = 0;
const RESPONSE: u8 = 2;
const FAULT: u8 = 3;
const REJECT: u8 = 6;
const BIND: u8 = 11;
const BIND_ACK: u8 = 12;
const BIND_NAK: u8 = 13;
const ALTER_CONTEXT: u8 = 14;
const ALTER_CONTEXT_RESPONSE: u8 = 15;

const HEADER_LEN: usize = 16;
const DATAGRAM_HEADER_LEN: usize = 80;
/// The most bytes that are kept of one direction's stub, and the most interfaces of a connection.
const MAX_STUB: usize = 1 << 20;
const MAX_CONTEXTS: usize = 256;

/// A reader in the byte order that a PDU's sender has chosen.
struct Ndr<'a> {
    reader: Reader<'a>,
    is_little_endian: bool,
}

impl<'a> Ndr<'a> {
    /// For a PDU from `offset` on.
    fn of(pdu: &'a [u8], offset: usize) -> Self {
        Self {
            reader: Reader(pdu).at(offset),
            is_little_endian: pdu.get(4).is_some_and(|format| format & 0x10 != 0),
        }
    }

    fn u16(&mut self) -> Result<u16, Short> {
        if self.is_little_endian { self.reader.u16_le() } else { self.reader.u16() }
    }

    fn u32(&mut self) -> Result<u32, Short> {
        if self.is_little_endian { self.reader.u32_le() } else { self.reader.u32() }
    }

    fn uuid(&mut self) -> Result<[u8; 16], Short> {
        let mut uuid: [u8; 16] = self.reader.array()?;
        if self.is_little_endian {
            [0..4, 4..6, 6..8].into_iter().for_each(|group| uuid[group].reverse());
        }
        Ok(uuid)
    }

    fn version(&mut self) -> Result<(u16, u16), Short> {
        self.u32().map(|both| (both as u16, (both >> 16) as u16))
    }
}

/// The length of the PDU that `bytes` start with, on a connection.
pub(crate) fn length(bytes: &[u8]) -> Result<usize, Probe> {
    let len = usize::from(Ndr::of(bytes, 8).u16()?);
    require(bytes[0] == 5 && bytes[1] <= 1 && len >= HEADER_LEN).map(|()| len)
}

pub(crate) fn is_start(bytes: &[u8]) -> Result<(), Probe> {
    let start = Reader(bytes).array()?;
    require(matches!(start, [5, 0, REQUEST | RESPONSE | FAULT | BIND..=16, _, 0 | 0x10, 0, 0, 0]))?;
    let credentials_len = Ndr::of(bytes, 10).u16()?;
    require(usize::from(credentials_len) + HEADER_LEN <= length(bytes)?)
}

/// What comes of a PDU.
pub(crate) enum Outcome<'a> {
    /// One direction's part of a call is complete.
    Head(&'a DcerpcCall, Direction),
    /// The call is over, or has been given up.
    Call(&'a DcerpcCall),
}

pub(crate) type Sink<'a, P> = &'a mut dyn FnMut(Outcome<'_>, &mut Parse<'_, P>);

/// One fragment of a request or a response.
struct Fragment<'a> {
    kind: u8,
    stub: &'a [u8],
    is_last: bool,
    is_little_endian: bool,
}

#[derive(Default)]
pub(crate) struct Association {
    /// The interfaces that the client has proposed and the server has not refused.
    contexts: Vec<DcerpcInterface>,
    calls: Pending<DcerpcCall>,
}

impl Association {
    pub(crate) fn memory(&self) -> usize {
        self.calls.memory(DcerpcCall::memory) + self.contexts.capacity() * size_of::<DcerpcInterface>()
    }

    /// Takes a PDU of a connection.
    pub(crate) fn take<P: Parser>(
        &mut self,
        pdu: &[u8],
        cx: &mut Parse<'_, P>,
        sink: Sink<'_, P>,
    ) -> Result<(), Short> {
        const LAST_FRAGMENT: u8 = 0x02;
        const HAS_OBJECT: u8 = 0x80;
        let [major, minor, kind, flags] = Reader(pdu).array()?;
        let mut fields = Ndr::of(pdu, 10);
        let credentials_len = usize::from(fields.u16()?);
        let id = fields.u32()?;
        let direction = match kind {
            REQUEST | BIND | ALTER_CONTEXT => ToServer,
            RESPONSE | FAULT | BIND_ACK | BIND_NAK | ALTER_CONTEXT_RESPONSE => ToClient,
            _ => return Ok(()),
        };
        let mut call = self.resume(id.into(), direction, cx, sink);
        call.id = id;
        call.version = (major, minor);
        let mut fragment = Fragment {
            kind,
            stub: &[],
            is_last: flags & LAST_FRAGMENT != 0,
            is_little_endian: fields.is_little_endian,
        };
        match kind {
            REQUEST | RESPONSE => {
                fields.u32()?;
                let (context, opnum) = (fields.u16()?, fields.u16()?);
                if kind == REQUEST && call.opnum.is_none() {
                    call.opnum = Some(opnum);
                    call.interfaces.extend(self.contexts.iter().find(|known| known.context == context));
                }
                fields.reader.take(if kind == REQUEST && flags & HAS_OBJECT != 0 { 16 } else { 0 })?;
                fragment.stub = without_credentials(fields.reader.0, credentials_len);
            }
            BIND | ALTER_CONTEXT => self.propose(&mut call, fields, cx)?,
            BIND_ACK | ALTER_CONTEXT_RESPONSE => self.answer(&mut call, fields)?,
            _ => {}
        }
        self.add(id.into(), call, direction, fragment, cx, sink);
        Ok(())
    }

    /// Takes a PDU that is a datagram. Fragments are joined in the order in which they come.
    pub(crate) fn take_datagram<P: Parser>(
        &mut self,
        pdu: &[u8],
        cx: &mut Parse<'_, P>,
        sink: Sink<'_, P>,
    ) -> Result<(), Short> {
        const LAST_FRAGMENT: u8 = 0x02;
        const IS_FRAGMENT: u8 = 0x04;
        let [major, kind, flags] = Reader(pdu).array()?;
        let direction = match kind {
            REQUEST => ToServer,
            RESPONSE | FAULT | REJECT => ToClient,
            _ => return Ok(()),
        };
        let mut fields = Ndr::of(pdu, 24);
        let (uuid, activity) = (fields.uuid()?, fields.uuid()?);
        fields.u32()?;
        let (version, id, opnum) = (fields.version()?, fields.u32()?, fields.u16()?);
        let stub = Reader(pdu).at(DATAGRAM_HEADER_LEN).up_to(Ndr::of(pdu, 74).u16()?.into());
        let key = Reader(&activity).u64()? ^ u64::from(id);
        let interfaces = vec![DcerpcInterface { uuid, version, ..DcerpcInterface::default() }];
        let earlier = self.resume(key, direction, cx, sink);
        let call = DcerpcCall {
            id,
            version: (major, 0),
            opnum: Some(opnum),
            interfaces,
            activity: Some(activity),
            ..earlier
        };
        let is_last = flags & IS_FRAGMENT == 0 || flags & LAST_FRAGMENT != 0;
        self.add(
            key,
            call,
            direction,
            Fragment { kind, stub, is_last, is_little_endian: fields.is_little_endian },
            cx,
            sink,
        );
        Ok(())
    }

    /// The call that a PDU belongs to, or a new one.
    fn resume<P: Parser>(
        &mut self,
        key: u64,
        direction: Direction,
        cx: &mut Parse<'_, P>,
        sink: Sink<'_, P>,
    ) -> DcerpcCall {
        match self.calls.take(key) {
            Some(call) if !call.halves[direction].is_complete => return call,
            Some(call) => give_up(&call, cx, sink),
            None => {}
        }
        DcerpcCall { transaction: cx.new_transaction(), ..DcerpcCall::default() }
    }

    fn add<P: Parser>(
        &mut self,
        key: u64,
        mut call: DcerpcCall,
        direction: Direction,
        Fragment { kind, stub, is_last, is_little_endian }: Fragment<'_>,
        cx: &mut Parse<'_, P>,
        sink: Sink<'_, P>,
    ) {
        // A server that answers has had all of the request that it needs.
        if direction == ToClient
            && call.kind(ToServer).is_some()
            && !std::mem::replace(&mut call.halves[ToServer].is_complete, true)
        {
            sink(Outcome::Head(&call, ToServer), cx);
        }
        let half = &mut call.halves[direction];
        let room = MAX_STUB - half.stub.len();
        if stub.len() > room && half.stub_len <= MAX_STUB as u64 {
            cx.count_limit("dcerpc.stub_too_long");
        }
        half.kind = Some(kind);
        half.is_little_endian = is_little_endian;
        half.fragments = half.fragments.saturating_add(matches!(kind, REQUEST | RESPONSE).into());
        half.stub_len += stub.len() as u64;
        half.stub.extend_from_slice(&stub[..stub.len().min(room)]);
        half.is_complete = is_last;
        if is_last {
            sink(Outcome::Head(&call, direction), cx);
        }
        if is_last && direction == ToClient {
            sink(Outcome::Call(&call), cx);
        } else if let Some(displaced) = self.calls.add(key, call, cx) {
            give_up(&displaced, cx, sink);
        }
    }

    fn propose(
        &mut self,
        call: &mut DcerpcCall,
        mut fields: Ndr<'_>,
        cx: &mut Parse<'_, impl Parser>,
    ) -> Result<(), Short> {
        const SYNTAX_LEN: usize = 20;
        fields.reader.take(8)?;
        let [count, ..] = fields.reader.array::<4>()?;
        call.interfaces.clear();
        for _ in 0..count {
            let context = fields.u16()?;
            let [syntaxes, _] = fields.reader.array()?;
            let interface =
                DcerpcInterface { context, uuid: fields.uuid()?, version: fields.version()?, result: None };
            fields.reader.take(SYNTAX_LEN * usize::from(syntaxes))?;
            call.interfaces.push(interface);
            // A server keeps the interface that it has accepted for a context, whatever is proposed later.
            self.contexts.retain(|known| known.context != context || known.result.is_some());
            if self.contexts.len() == MAX_CONTEXTS {
                cx.count_limit("dcerpc.too_many_interfaces");
                self.contexts.remove(0);
            }
            self.contexts.push(interface);
        }
        Ok(())
    }

    fn answer(&mut self, call: &mut DcerpcCall, mut fields: Ndr<'_>) -> Result<(), Short> {
        fields.reader.take(8)?;
        let address_len = usize::from(fields.u16()?);
        fields.reader.take((address_len + 2).next_multiple_of(4) - 2)?;
        let [count, ..] = fields.reader.array::<4>()?;
        for interface in call.interfaces.iter_mut().take(count.into()) {
            let result = (fields.u16()?, fields.u16()?);
            fields.reader.take(20)?;
            interface.result = Some(result);
            let is_replaced = |known: &DcerpcInterface| {
                known.context == interface.context && (result.0 == 0 || known.result.is_none())
            };
            self.contexts.retain(|known| !is_replaced(known));
            self.contexts.extend((result.0 == 0 && self.contexts.len() < MAX_CONTEXTS).then_some(*interface));
        }
        Ok(())
    }

    pub(crate) fn finish<P: Parser>(&mut self, cx: &mut Parse<'_, P>, sink: Sink<'_, P>) {
        while let Some(call) = self.calls.take_oldest() {
            give_up(&call, cx, sink);
        }
    }
}

/// Rules get what there is of a call that will not be completed.
fn give_up<P: Parser>(call: &DcerpcCall, cx: &mut Parse<'_, P>, sink: Sink<'_, P>) {
    for direction in Direction::BOTH {
        if call.kind(direction).is_some() && !call.halves[direction].is_complete {
            sink(Outcome::Head(call, direction), cx);
        }
    }
    sink(Outcome::Call(call), cx);
}

/// A stub without the credentials at the PDU's end, their header, and the padding before that.
fn without_credentials(body: &[u8], credentials_len: usize) -> &[u8] {
    const TRAILER_LEN: usize = 8;
    match body.len().checked_sub(credentials_len + TRAILER_LEN).filter(|_| credentials_len > 0) {
        Some(end) => &body[..end.saturating_sub(body[end + 2].into())],
        None => body,
    }
}
