//! A packet socket, and the ring of blocks that it shares with the kernel (`TPACKET_V3`).

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use libc::{SOL_PACKET, SOL_SOCKET, sockaddr_ll, tpacket_block_desc, tpacket_hdr_v1, tpacket3_hdr};
use memmap2::{MmapOptions, MmapRaw};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use crate::live::interface::set_option;

/// A block must hold the largest packet, which with segmentation offload is far above the MTU.
const BLOCK_BYTES: usize = 256 << 10;
/// How long the kernel keeps a block that is not full.
const TIMEOUT_MS: u32 = 10;
/// Where a block's own header lies in it.
const BLOCK_HEADER: usize = offset_of!(tpacket_block_desc, hdr);

/// A packet in a block.
pub(super) struct Captured<'a> {
    pub header: tpacket3_hdr,
    pub address: sockaddr_ll,
    pub bytes: &'a [u8],
}

pub(super) struct Ring {
    pub socket: OwnedFd,
    map: MmapRaw,
    /// Where the block starts that is read next.
    block: usize,
    /// While that block is ours, the packets that are left in it, and where the next of them starts.
    left: u32,
    next: usize,
}

impl Ring {
    /// Opens a socket that takes nothing until it is [started](Self::start). An `interface` of 0 is all of them.
    pub(super) fn open(interface: u32, kind: SocketType, bytes: usize) -> io::Result<Self> {
        let socket = socket_with(AddressFamily::PACKET, kind, SocketFlags::CLOEXEC, None)?;
        let blocks = (bytes / BLOCK_BYTES) as u32;
        let layout = libc::tpacket_req3 {
            tp_block_size: BLOCK_BYTES as u32,
            tp_block_nr: blocks,
            // In this version frames have no fixed size, but the numbers must still agree.
            tp_frame_size: BLOCK_BYTES as u32,
            tp_frame_nr: blocks,
            tp_retire_blk_tov: TIMEOUT_MS,
            tp_sizeof_priv: 0,
            tp_feature_req_word: 0,
        };
        // Until all rings have joined their group, each would get a copy of every packet.
        let mut take_nothing =
            libc::sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: 0 };
        let filter = libc::sock_fprog { len: 1, filter: &raw mut take_nothing };
        // SAFETY: each value is of the type that its option takes, and the filter's one instruction is alive.
        unsafe {
            set_option(&socket, SOL_SOCKET, libc::SO_ATTACH_FILTER, &filter)?;
            set_option(
                &socket,
                SOL_PACKET,
                libc::PACKET_VERSION,
                &(libc::tpacket_versions::TPACKET_V3 as u32),
            )?;
            set_option(&socket, SOL_PACKET, libc::PACKET_RX_RING, &layout)?;
        }
        let map = MmapOptions::new().len(blocks as usize * BLOCK_BYTES).map_raw(socket.as_raw_fd())?;
        let address = sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
            sll_ifindex: interface as i32,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        };
        let len = size_of_val(&address) as libc::socklen_t;
        // SAFETY: the address is of the socket's family, and has this length.
        if unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), len) } != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { socket, map, block: 0, left: 0, next: 0 })
    }

    /// Joins a group of rings that share the packets, or starts one. Returns its id.
    ///
    /// All packets between two hosts go to one ring. So a related flow never overtakes the one that announces it,
    /// and fragments and the two directions of a tunnel stay in order too.
    pub(super) fn join(&self, group: Option<u16>) -> io::Result<u16> {
        let mode =
            libc::PACKET_FANOUT_CBPF | if group.is_none() { libc::PACKET_FANOUT_FLAG_UNIQUEID } else { 0 };
        let request: u32 = mode << 16 | u32::from(group.unwrap_or(0));
        let mut instructions = hash_of_hosts();
        let program = libc::sock_fprog { len: instructions.len() as u16, filter: instructions.as_mut_ptr() };
        // SAFETY: the options take an integer and a program, whose instructions are alive.
        unsafe {
            set_option(&self.socket, SOL_PACKET, libc::PACKET_FANOUT, &request)?;
            set_option(&self.socket, SOL_PACKET, libc::PACKET_FANOUT_DATA, &program)?;
        }
        self.read_option(libc::PACKET_FANOUT).map(|[joined]| joined as u16)
    }

    pub(super) fn start(&self) -> io::Result<()> {
        // SAFETY: the option takes an integer, which it ignores.
        unsafe { set_option(&self.socket, SOL_SOCKET, libc::SO_DETACH_FILTER, &0u32) }
    }

    /// The packets that have found the ring full since the last call.
    pub(super) fn take_drops(&self) -> io::Result<u32> {
        self.read_option(libc::PACKET_STATISTICS).map(|[_, drops, _]| drops)
    }

    fn read_option<const WORDS: usize>(&self, name: i32) -> io::Result<[u32; WORDS]> {
        let mut value: [u32; WORDS] = [0; WORDS];
        let mut len = size_of_val(&value) as libc::socklen_t;
        // SAFETY: the kernel writes at most `len` bytes, and any bytes are valid integers.
        match unsafe {
            libc::getsockopt(
                self.socket.as_raw_fd(),
                SOL_PACKET,
                name,
                value.as_mut_ptr().cast(),
                &raw mut len,
            )
        } {
            0 => Ok(value),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// A field of the present block's header.
    fn word(&self, field: usize) -> &AtomicU32 {
        // SAFETY: the word is aligned and in the mapping. The kernel writes it only while the block is its own.
        unsafe { AtomicU32::from_ptr(self.map.as_mut_ptr().add(self.block + BLOCK_HEADER + field).cast()) }
    }

    /// Shows `take` the next packet, and returns whether there was one.
    pub(super) fn read(&mut self, take: impl FnOnce(Captured<'_>)) -> bool {
        while self.left == 0 {
            if self.word(offset_of!(tpacket_hdr_v1, block_status)).load(Acquire) & libc::TP_STATUS_USER == 0 {
                return false;
            }
            self.left = self.word(offset_of!(tpacket_hdr_v1, num_pkts)).load(Acquire);
            self.next = self.block
                + self.word(offset_of!(tpacket_hdr_v1, offset_to_first_pkt)).load(Acquire) as usize;
            self.return_if_empty();
        }
        // SAFETY: the block is ours until it is returned. At this offset the kernel has put a header, then an
        // address, and then the bytes where the header says, all within the block.
        let captured = unsafe {
            let start = self.map.as_ptr().add(self.next);
            let header: tpacket3_hdr = start.cast::<tpacket3_hdr>().read_unaligned();
            let address = start.add(size_of::<tpacket3_hdr>()).cast::<sockaddr_ll>().read_unaligned();
            let bytes =
                std::slice::from_raw_parts(start.add(header.tp_mac.into()), header.tp_snaplen as usize);
            Captured { header, address, bytes }
        };
        self.next += captured.header.tp_next_offset as usize;
        self.left -= 1;
        take(captured);
        self.return_if_empty();
        true
    }

    fn return_if_empty(&mut self) {
        if self.left == 0 {
            self.word(offset_of!(tpacket_hdr_v1, block_status)).store(libc::TP_STATUS_KERNEL, Release);
            self.block = (self.block + BLOCK_BYTES) % self.map.len();
        }
    }
}

/// A classic BPF program that gives a symmetric hash of the last four bytes of an IP packet's two addresses.
fn hash_of_hosts() -> [libc::sock_filter; 15] {
    use libc::{
        BPF_A, BPF_ABS, BPF_ALU, BPF_JA, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_MISC, BPF_MUL, BPF_RET, BPF_RSH,
    };
    use libc::{BPF_TAX, BPF_W, BPF_X, BPF_XOR, SKF_AD_OFF, SKF_AD_PROTOCOL, SKF_NET_OFF};
    let op = |code: u32, value: i32| libc::sock_filter { code: code as u16, jt: 0, jf: 0, k: value as u32 };
    let unless =
        |value: i32, skipped: u8| libc::sock_filter { jf: skipped, ..op(BPF_JMP | BPF_JEQ | BPF_K, value) };
    let load = |offset: i32| op(BPF_LD | BPF_W | BPF_ABS, offset);
    let save = op(BPF_MISC | BPF_TAX, 0);
    [
        load(SKF_AD_OFF + SKF_AD_PROTOCOL),
        unless(libc::ETH_P_IP, 4),
        load(SKF_NET_OFF + 12),
        save,
        load(SKF_NET_OFF + 16),
        op(BPF_JMP | BPF_JA, 4),
        unless(libc::ETH_P_IPV6, 7),
        load(SKF_NET_OFF + 20),
        save,
        load(SKF_NET_OFF + 36),
        op(BPF_ALU | BPF_XOR | BPF_X, 0),
        op(BPF_ALU | BPF_MUL | BPF_K, 0x61C8_8647),
        op(BPF_ALU | BPF_RSH | BPF_K, 16),
        op(BPF_RET | BPF_A, 0),
        op(BPF_RET | BPF_K, 0),
    ]
}
