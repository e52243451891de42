//! A DCE/RPC call, as subscribers get it.

use std::fmt;

use flowmill_core::Direction;

use crate::common::text::uuid;

/// An interface that a client proposes or calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DcerpcInterface {
    /// Its UUID, in the order in which that is written.
    pub uuid: [u8; 16],
    /// Its major and its minor version.
    pub version: (u16, u16),
    /// The server's answer to the proposal, which is 0 for yes, and its reason.
    pub result: Option<(u16, u16)>,
    pub(super) context: u16,
}

impl DcerpcInterface {
    /// Its UUID as text.
    pub fn name(&self) -> String {
        uuid(self.uuid)
    }
}

/// One direction's fragments of a call.
#[derive(Clone, Default)]
pub(crate) struct Half {
    pub kind: Option<u8>,
    pub fragments: u32,
    pub stub_len: u64,
    pub stub: Vec<u8>,
    pub is_little_endian: bool,
    /// Whether its last fragment has come.
    pub is_complete: bool,
}

/// A request with its response, or a binding with its answer.
#[derive(Clone, Default)]
pub struct DcerpcCall {
    pub(crate) id: u32,
    pub(crate) version: (u8, u8),
    pub(crate) halves: [Half; 2],
    pub(crate) opnum: Option<u16>,
    pub(crate) interfaces: Vec<DcerpcInterface>,
    /// Without a connection, the UUID that stands for one.
    pub(crate) activity: Option<[u8; 16]>,
    pub(crate) transaction: u32,
}

impl DcerpcCall {
    /// The number that the client has given it.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The type of the PDUs in one direction, such as 0 for a request, 2 for a response, 3 for a fault and 11 for a binding.
    pub fn kind(&self, direction: Direction) -> Option<u8> {
        self.halves[direction].kind
    }

    /// The number of the operation that a request calls.
    pub fn opnum(&self) -> Option<u16> {
        self.opnum
    }

    /// Those that a binding proposes, or the one that a request calls if its binding was seen.
    pub fn interfaces(&self) -> &[DcerpcInterface] {
        &self.interfaces
    }

    /// The first MiB of the marshalled arguments or results, from all fragments. They may be encrypted.
    pub fn stub(&self, direction: Direction) -> &[u8] {
        &self.halves[direction].stub
    }

    /// One direction's half, if that is a request or a response.
    pub(crate) fn fragmented(&self, direction: Direction) -> Option<&Half> {
        Some(&self.halves[direction]).filter(|half| half.fragments > 0)
    }

    /// The interface of a request.
    pub(crate) fn called(&self) -> Option<&DcerpcInterface> {
        self.opnum.and(self.interfaces.first())
    }

    /// The stub of the latest half that has one, which is what rules are tried on.
    pub(crate) fn latest_stub(&self) -> Option<&[u8]> {
        let half = self.halves.iter().rfind(|half| half.kind.is_some())?;
        Some(&half.stub[..]).filter(|stub| !stub.is_empty())
    }

    /// Whether the numbers in that stub have their lowest byte first.
    pub(crate) fn is_latest_little_endian(&self) -> bool {
        self.halves.iter().rfind(|half| half.kind.is_some()).is_some_and(|half| half.is_little_endian)
    }

    pub(crate) fn memory(&self) -> usize {
        self.halves.iter().map(|half| half.stub.capacity()).sum::<usize>() + size_of_val(&self.interfaces[..])
    }
}

impl fmt::Debug for DcerpcCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DcerpcCall({} {:?} {:?})", self.id, self.called().map(DcerpcInterface::name), self.opnum)
    }
}
