//! The structures that the host shares with `kernels/dfa.cu`.

use cust::memory::DeviceCopy;
use flowmill_match::Start;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Automaton {
    pub table: u32,
    pub start: u32,
    pub resume: u32,
    pub first_match: u32,
    pub classes: [u8; 256],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Chunk {
    automaton: u32,
    stream: u32,
    offset: u32,
    len: u32,
    next: u32,
    flags: u32,
}

impl From<&flowmill_match::Chunk> for Chunk {
    fn from(chunk: &flowmill_match::Chunk) -> Self {
        let &flowmill_match::Chunk { automaton, stream, offset, len, .. } = chunk;
        let start = match chunk.start {
            Start::Continue => 0,
            Start::Fresh => 2,
            Start::AfterGap => 4,
        };
        Self {
            automaton,
            stream,
            offset,
            len,
            next: chunk.next.unwrap_or(u32::MAX),
            flags: u32::from(chunk.is_head) | start,
        }
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Span {
    pub entry: u32,
    pub exit: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Hit {
    pub chunk: u32,
    pub read: u32,
    pub state: u32,
}

// SAFETY: it holds only integers.
unsafe impl DeviceCopy for Automaton {}
// SAFETY: it holds only integers.
unsafe impl DeviceCopy for Chunk {}
// SAFETY: it holds only integers.
unsafe impl DeviceCopy for Span {}
// SAFETY: it holds only integers.
unsafe impl DeviceCopy for Hit {}
