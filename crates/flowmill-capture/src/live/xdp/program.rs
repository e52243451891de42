//! The XDP program that sends an interface's frames to its sockets. It is loaded without a compiler.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

const MAP_CREATE: i32 = 0;
const MAP_UPDATE: i32 = 2;
const PROGRAM_LOAD: i32 = 5;
const LINK_CREATE: i32 = 28;
const XSKMAP: u32 = 17;
const XDP_PROGRAM: u32 = 6;
const XDP_ATTACHMENT: u32 = 37;
const GENERIC_MODE: u32 = 2;
const DRIVER_MODE: u32 = 4;

/// The bytes that a stamping program puts before each frame: its time of arrival. They are no XDP metadata,
/// which not every driver and kernel has.
pub(super) const STAMP: usize = 8;

#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: i32,
}

fn op(code: u8, to: u8, from: u8, offset: i16, value: i32) -> Instruction {
    let registers = if cfg!(target_endian = "little") { to | from << 4 } else { to << 4 | from };
    Instruction { code, registers, offset, value }
}

/// Redirects a frame to the socket of its queue, or without one drops it. The codes are those of RFC 9669.
fn instructions(map: i32, stamps: bool) -> Vec<Instruction> {
    const MOVE: u8 = 0xBF;
    const SET: u8 = 0xB7;
    const ADD: u8 = 0x07;
    const LOAD_32: u8 = 0x61;
    const STORE_64: u8 = 0x7B;
    const SET_64: u8 = 0x18;
    const SKIP_IF_GREATER: u8 = 0x2D;
    const CALL: u8 = 0x85;
    const EXIT: u8 = 0x95;
    const DROP: i32 = 1;
    let stamp = [
        op(SET, 2, 0, 0, -(STAMP as i32)),
        op(CALL, 0, 0, 0, 44), // bpf_xdp_adjust_head, for which every driver leaves room
        op(CALL, 0, 0, 0, 5),  // bpf_ktime_get_ns
        op(LOAD_32, 1, 6, 0, 0), // data
        op(LOAD_32, 2, 6, 4, 0), // data_end
        op(MOVE, 3, 1, 0, 0),
        op(ADD, 3, 0, 0, STAMP as i32),
        op(SKIP_IF_GREATER, 3, 2, 1, 0),
        op(STORE_64, 1, 0, 0, 0),
    ];
    let redirect = [
        op(SET_64, 1, 1, 0, map),
        op(0, 0, 0, 0, 0),
        op(LOAD_32, 2, 6, 16, 0), // rx_queue_index
        op(SET, 3, 0, 0, DROP),
        op(CALL, 0, 0, 0, 51), // bpf_redirect_map
        op(EXIT, 0, 0, 0, 0),
    ];
    [op(MOVE, 6, 1, 0, 0)].into_iter().chain(stamp.into_iter().filter(|_| stamps)).chain(redirect).collect()
}

/// # Safety
/// `attributes` must be the start of `bpf_attr` for the command, and what it points to must be alive.
unsafe fn bpf<T>(command: i32, attributes: &T) -> io::Result<i32> {
    // SAFETY: the caller's promise. None of the commands that are used writes to memory.
    match unsafe { libc::syscall(libc::SYS_bpf, command, std::ptr::from_ref(attributes), size_of::<T>()) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
/// As for [`bpf`], and the command must be one that returns a new descriptor.
unsafe fn create<T>(command: i32, attributes: &T) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise, by which nothing else owns the descriptor.
    unsafe { bpf(command, attributes).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}

/// A program for one interface, with its map from queues to sockets.
pub(super) struct Program {
    map: OwnedFd,
    code: OwnedFd,
}

impl Program {
    pub(super) fn load(queues: u32, stamps: bool) -> io::Result<Self> {
        // SAFETY: these are the type, the sizes of a key and a value, and the number of entries.
        let map = unsafe { create(MAP_CREATE, &[XSKMAP, 4, 4, queues])? };
        #[repr(C)]
        struct Load([u32; 2], u64, u64, [u64; 3], [u8; 16]);
        let (instructions, licence) = (instructions(map.as_raw_fd(), stamps), c"MIT");
        let (head, name) = ([XDP_PROGRAM, instructions.len() as u32], *b"flowmill\0\0\0\0\0\0\0\0");
        let load = Load(head, instructions.as_ptr() as u64, licence.as_ptr() as u64, [0; 3], name);
        // SAFETY: these are the type and length, the code, the licence, no log or flags, and the name.
        Ok(Self { code: unsafe { create(PROGRAM_LOAD, &load)? }, map })
    }

    pub(super) fn add(&self, queue: u32, socket: BorrowedFd<'_>) -> io::Result<()> {
        #[repr(C)]
        struct Update([i32; 2], u64, u64);
        let socket = socket.as_raw_fd();
        let update = Update([self.map.as_raw_fd(), 0], &raw const queue as u64, &raw const socket as u64);
        // SAFETY: these are the map, and pointers to a key and a value of four bytes each.
        unsafe { bpf(MAP_UPDATE, &update).map(drop) }
    }

    /// Runs the program in the driver, or with `is_generic` above it, until the result is closed.
    /// The kernel does that even for a process that is killed.
    pub(super) fn attach(&self, interface: u32, is_generic: bool) -> io::Result<OwnedFd> {
        let mode = if is_generic { GENERIC_MODE } else { DRIVER_MODE };
        // SAFETY: these are the program, the interface, the kind of attachment and its flags.
        unsafe { create(LINK_CREATE, &[self.code.as_raw_fd() as u32, interface, XDP_ATTACHMENT, mode]) }
    }
}
