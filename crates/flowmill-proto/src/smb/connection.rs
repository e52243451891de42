//! What both versions keep of a connection: requests, shares, open files and pipes.

use std::collections::BTreeMap;
use std::ops::Range;

use flowmill_core::Direction::{self, ToClient, ToServer};
use flowmill_core::{Parse, Probe};

use super::message::{Attributes, Detail};
use super::{Smb, SmbExchange};
use crate::common::pending::Pending;
use crate::common::transfers::{Extent, Handles, Opening, Spill, Transfers};
use crate::common::wire::{Reader, Short};
use crate::dcerpc::association::{self, Association, Outcome};

/// The most pipes that are read at once.
const MOST_PIPES: usize = 64;
/// The most bytes that are kept of a share's path or a dialect's name, and of the end of an open file's name. Later
/// exchanges repeat them.
const LONGEST_REPEATED: usize = 256;
const LONGEST_NAME: usize = 1024;
/// It stands for the file of the data whose request was not seen.
const UNKNOWN_HANDLE: &[u8] = b"?";

struct Tree {
    path: Vec<u8>,
    is_pipe: bool,
}

struct Opened {
    name: Vec<u8>,
    size: Option<u64>,
}

#[derive(Default)]
struct Pipe {
    association: Association,
    /// By direction, the start of a PDU whose rest is still to come.
    unread: [Vec<u8>; 2],
    /// The command that has carried the latest request.
    carrier: SmbExchange,
}

impl Pipe {
    fn emit(carrier: &SmbExchange, outcome: Outcome<'_>, cx: &mut Parse<'_, Smb>) {
        let (Outcome::Head(call, _) | Outcome::Call(call)) = outcome;
        let status = call.kind(ToClient).map(|_| 0);
        let exchange = SmbExchange {
            status,
            detail: Detail::Call(call.clone()),
            transaction: call.transaction,
            ..carrier.clone()
        };
        match outcome {
            Outcome::Head(_, direction) => cx.emit_head_of(&exchange, direction, || false),
            Outcome::Call(_) => cx.emit(&exchange),
        }
    }

    fn read(&mut self, direction: Direction, bytes: &[u8], cx: &mut Parse<'_, Smb>) {
        let Self { association, unread, carrier } = self;
        unread[direction].extend_from_slice(bytes);
        let mut rest = Reader(&unread[direction]);
        loop {
            match association::length(rest.0).and_then(|len| Ok(rest.take(len)?)) {
                Ok(pdu) => {
                    if association.take(pdu, cx, &mut |outcome, cx| Self::emit(carrier, outcome, cx)).is_err()
                    {
                        cx.count_limit("dcerpc.malformed");
                    }
                }
                Err(Probe::NeedMore) => break,
                // Many pipes carry something else.
                Err(_) => return unread[direction].clear(),
            }
        }
        let used = unread[direction].len() - rest.0.len();
        unread[direction].drain(..used);
    }

    fn close(mut self, cx: &mut Parse<'_, Smb>) {
        self.association.finish(cx, &mut |outcome, cx| Self::emit(&self.carrier, outcome, cx));
    }
}

#[derive(Default)]
pub(super) struct Connection {
    dialect: Option<Vec<u8>>,
    requests: Pending<SmbExchange>,
    trees: Handles<Tree>,
    opened: Handles<Opened>,
    transfers: Transfers<SmbExchange>,
    pipes: BTreeMap<Vec<u8>, Pipe>,
    /// By direction, the data of the present PDU that is still to come.
    pub spills: [Option<Spill<SmbExchange>>; 2],
    /// The handle that the latest response has made, for the related commands that follow it.
    pub latest_handle: Vec<u8>,
    unknown_len: u64,
}

/// Four times and a size, as both versions send them. Times count tenths of microseconds from 1601.
pub(super) fn attributes(mut times: Reader<'_>, mut size: Reader<'_>) -> Result<Attributes, Short> {
    let mut time = || Ok((times.u64_le()? / 10_000_000).saturating_sub(11_644_473_600));
    Ok(Attributes { times: [time()?, time()?, time()?, time()?], size: size.u64_le()? })
}

pub(super) fn shortened(text: &[u8]) -> Vec<u8> {
    text[..text.len().min(LONGEST_REPEATED)].into()
}

impl Connection {
    pub(super) fn memory(&self) -> usize {
        let of_pipe = |pipe: &Pipe| {
            size_of::<Pipe>()
                + pipe.association.memory()
                + pipe.unread.iter().map(Vec::capacity).sum::<usize>()
        };
        self.requests.memory(SmbExchange::memory)
            + self.trees.memory(|tree| tree.path.capacity())
            + self.opened.memory(|opened| opened.name.capacity())
            + self.transfers.memory(SmbExchange::memory)
            + self.pipes.values().map(of_pipe).sum::<usize>()
    }

    /// An exchange with the numbers of this `header`.
    pub(super) fn begin(&self, header: &SmbExchange, cx: &mut Parse<'_, Smb>) -> SmbExchange {
        SmbExchange {
            dialect: self.dialect.clone(),
            is_notable: true,
            transaction: cx.new_transaction(),
            ..header.clone()
        }
    }

    /// Shows a request to the rules, and keeps it until the response with this `key`.
    pub(super) fn request(&mut self, key: u64, exchange: SmbExchange, cx: &mut Parse<'_, Smb>) {
        if exchange.is_notable {
            cx.emit_head_of(&exchange, ToServer, || false);
        }
        cx.grew(exchange.memory() as isize);
        if let Some(displaced) = self.requests.add(key, exchange, cx).filter(|displaced| displaced.is_notable)
        {
            cx.emit(&displaced);
        }
    }

    /// The exchange that a response with this `header` completes.
    pub(super) fn response(
        &mut self,
        key: u64,
        header: &SmbExchange,
        cx: &mut Parse<'_, Smb>,
    ) -> SmbExchange {
        let mut exchange = self.requests.take(key).unwrap_or_else(|| self.begin(header, cx));
        exchange.status = header.status;
        exchange.has_dos_status = header.has_dos_status;
        exchange.session = header.session;
        exchange
    }

    pub(super) fn complete(exchange: &SmbExchange, cx: &mut Parse<'_, Smb>) {
        const ACCESS_DENIED: u32 = 0xC000_0022;
        if exchange.is_notable || exchange.status == Some(ACCESS_DENIED) {
            cx.emit_head_of(exchange, ToClient, || false);
            cx.emit(exchange);
        }
    }

    pub(super) fn set_dialect(&mut self, exchange: &mut SmbExchange, dialect: &[u8]) {
        self.dialect = Some(shortened(dialect));
        exchange.dialect.clone_from(&self.dialect);
    }

    pub(super) fn propose_tree(exchange: &mut SmbExchange, path: Vec<u8>, service: Option<Vec<u8>>) {
        let is_pipe = path.last_chunk::<5>().is_some_and(|end| end.eq_ignore_ascii_case(b"\\IPC$"));
        exchange.detail = Detail::Tree { is_pipe, kind: None, services: [service, None] };
        exchange.share = Some(path);
    }

    pub(super) fn connect_tree(&mut self, exchange: &SmbExchange, cx: &mut Parse<'_, Smb>) {
        let is_pipe = matches!(exchange.detail, Detail::Tree { is_pipe: true, .. });
        let path = shortened(exchange.share().unwrap_or_default());
        self.trees.insert(&exchange.tree.to_le_bytes(), Tree { path, is_pipe }, cx);
    }

    /// Notes that a `handle` is the file of this exchange.
    pub(super) fn open(&mut self, handle: &[u8], exchange: &SmbExchange, cx: &mut Parse<'_, Smb>) {
        let size = if let Detail::Create { attributes: Some(known), .. } = exchange.detail {
            Some(known.size)
        } else {
            None
        };
        let name = exchange.file_name().unwrap_or_default();
        self.opened.insert(
            handle,
            Opened { name: name[name.len().saturating_sub(LONGEST_NAME)..].into(), size },
            cx,
        );
    }

    /// Gives an exchange the file with this `handle`.
    pub(super) fn name_file(&self, exchange: &mut SmbExchange, handle: &[u8]) {
        exchange.handle = handle.into();
        exchange.file_name = self.opened.get(handle).map(|opened| opened.name.clone());
    }

    pub(super) fn set_size(&mut self, handle: &[u8], size: u64) {
        if let Some(opened) = self.opened.get_mut(handle) {
            opened.size = Some(size);
        }
    }

    /// Takes a `CLOSE`. What has been written ends with the request, so that a verdict can stop that.
    pub(super) fn close(&mut self, handle: &[u8], direction: Direction, cx: &mut Parse<'_, Smb>) {
        self.transfers.close(handle, direction, cx);
        if direction == ToClient {
            self.opened.remove(handle);
            if let Some(pipe) = self.pipes.remove(handle) {
                pipe.close(cx);
            }
        }
    }

    /// Takes the data of an exchange, which is at `place` in a PDU that may be there only in part.
    pub(super) fn take_data(
        &mut self,
        exchange: &mut SmbExchange,
        direction: Direction,
        (pdu, place): (&[u8], Range<usize>),
        cx: &mut Parse<'_, Smb>,
    ) {
        exchange.is_notable = false;
        if exchange.handle.is_empty() {
            exchange.handle = UNKNOWN_HANDLE.into();
            exchange.offset = self.unknown_len;
            self.unknown_len = self.unknown_len.saturating_add(place.len() as u64);
        }
        self.deliver(
            exchange,
            direction,
            (exchange.offset, Reader(pdu).at(place.start).up_to(place.len())),
            cx,
        );
        if place.end > pdu.len() {
            self.spills[direction] = Some(Spill { owner: exchange.clone(), offset: exchange.offset, place });
        }
    }

    /// Gives bytes with their offset to the exchange's pipe or file.
    pub(super) fn deliver(
        &mut self,
        exchange: &SmbExchange,
        direction: Direction,
        (offset, bytes): (u64, &[u8]),
        cx: &mut Parse<'_, Smb>,
    ) {
        let handle = &exchange.handle[..];
        let tree = self.trees.get(&exchange.tree.to_le_bytes());
        let looks_like_pipe = || self.pipes.contains_key(handle) || association::is_start(bytes).is_ok();
        if tree.map_or_else(looks_like_pipe, |tree| tree.is_pipe) {
            return self.deliver_to_pipe(exchange, direction, bytes, cx);
        }
        let open = || Opening {
            message: SmbExchange {
                status: Some(0),
                share: tree.map(|tree| tree.path.clone()),
                ..exchange.clone()
            },
            name: exchange.file_name.clone().unwrap_or_default(),
            total: self.opened.get(handle).and_then(|opened| opened.size),
        };
        self.transfers.add(Extent { handle, direction, offset, bytes }, open, cx);
    }

    pub(super) fn deliver_to_pipe(
        &mut self,
        exchange: &SmbExchange,
        direction: Direction,
        bytes: &[u8],
        cx: &mut Parse<'_, Smb>,
    ) {
        if !self.pipes.contains_key(&exchange.handle) {
            cx.grew(size_of::<Pipe>() as isize);
            if self.pipes.len() == MOST_PIPES
                && let Some((_, other)) = self.pipes.pop_first()
            {
                cx.count_limit("smb.too_many_pipes");
                other.close(cx);
            }
        }
        let pipe = self
            .pipes
            .entry(exchange.handle.clone())
            .or_insert_with(|| Pipe { carrier: exchange.clone(), ..Pipe::default() });
        if direction == ToServer {
            pipe.carrier.command = exchange.command;
        }
        pipe.read(direction, bytes, cx);
    }

    /// Learns that bytes have been lost.
    pub(super) fn lose(&mut self, direction: Direction) {
        self.pipes.values_mut().for_each(|pipe| pipe.unread[direction].clear());
        if direction == ToServer {
            self.transfers.lose_writes();
        }
    }

    pub(super) fn finish(&mut self, cx: &mut Parse<'_, Smb>) {
        self.transfers.finish(cx);
        std::mem::take(&mut self.pipes).into_values().for_each(|pipe| pipe.close(cx));
        while let Some(exchange) = self.requests.take_oldest() {
            if exchange.is_notable {
                cx.emit(&exchange);
            }
        }
    }
}
