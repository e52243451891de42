//! The rings between every two threads of a live run, and how one wakes another.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};
use std::time::Duration;

use flowmill_ring::{Consumer, Producer, ring};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

/// The items in all rings that lead to one thread, and the fewest in one.
const INBOX_ITEMS: usize = 4096;
const LEAST_RING: usize = 16;

/// What the others can see of one thread.
#[repr(align(128))]
struct Door {
    bell: OwnedFd,
    is_asleep: AtomicBool,
    /// It has handed on all frames that arrived before this stamp.
    watermark: AtomicU64,
}

impl Door {
    fn wake(&self) {
        if self.is_asleep.load(Relaxed) && self.is_asleep.swap(false, Relaxed) {
            let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        }
    }
}

pub(super) struct Mesh {
    doors: Vec<Door>,
    /// The threads whose ports may still have frames out.
    unfinished: AtomicUsize,
    /// Whether a port has failed, so that all stop reading.
    pub is_broken: AtomicBool,
}

impl Mesh {
    pub(super) fn new(count: usize) -> io::Result<Self> {
        let door = |_| {
            let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
            Ok(Door { bell, is_asleep: AtomicBool::new(false), watermark: AtomicU64::new(0) })
        };
        let doors = (0..count).map(door).collect::<io::Result<_>>()?;
        Ok(Self { doors, unfinished: AtomicUsize::new(count), is_broken: AtomicBool::new(false) })
    }

    /// An end for each thread.
    pub(super) fn nodes<T>(&self) -> Vec<Node<'_, T>> {
        let count = self.doors.len();
        let node =
            |index| Node { mesh: self, index, outboxes: Vec::new(), inboxes: Vec::new(), is_finished: false };
        let mut nodes: Vec<Node<'_, T>> = (0..count).map(node).collect();
        for (from, to) in (0..count * count).map(|pair| (pair / count, pair % count)) {
            let (ring, inbox) = ring(if from == to { 1 } else { (INBOX_ITEMS / count).max(LEAST_RING) });
            nodes[from].outboxes.push(Outbox { ring, overflow: VecDeque::new(), has_news: false });
            nodes[to].inboxes.push(inbox);
        }
        nodes
    }
}

struct Outbox<T> {
    ring: Producer<T>,
    /// What the ring had no room for. The ports bound it, by the frames that they let out.
    overflow: VecDeque<T>,
    has_news: bool,
}

pub(super) struct Node<'a, T> {
    pub mesh: &'a Mesh,
    pub index: usize,
    outboxes: Vec<Outbox<T>>,
    inboxes: Vec<Consumer<T>>,
    is_finished: bool,
}

impl<T> Node<'_, T> {
    pub(super) fn count(&self) -> usize {
        self.outboxes.len()
    }

    /// Queues an item for another thread.
    #[inline]
    pub(super) fn post(&mut self, to: usize, item: T) {
        let outbox = &mut self.outboxes[to];
        outbox.has_news = true;
        if !outbox.overflow.is_empty() {
            outbox.overflow.push_back(item);
        } else if let Err(item) = outbox.ring.stage(item) {
            outbox.overflow.push_back(item);
        }
    }

    /// Publishes what was posted, and returns whether all of it fitted.
    pub(super) fn deliver(&mut self) -> bool {
        let mut has_fitted = true;
        for (outbox, door) in
            self.outboxes.iter_mut().zip(&self.mesh.doors).filter(|(outbox, _)| outbox.has_news)
        {
            while let Some(item) = outbox.overflow.pop_front() {
                if let Err(item) = outbox.ring.stage(item) {
                    outbox.overflow.push_front(item);
                    break;
                }
            }
            outbox.ring.publish();
            // Either the other thread finds the items before it sleeps, or this one finds it asleep.
            fence(SeqCst);
            door.wake();
            outbox.has_news = !outbox.overflow.is_empty();
            has_fitted &= !outbox.has_news;
        }
        has_fitted
    }

    /// Appends all that has come, each sender's in order.
    pub(super) fn collect(&mut self, items: &mut Vec<T>) {
        for inbox in &mut self.inboxes {
            inbox.pop_into(items, usize::MAX);
        }
    }

    /// Waits until items come, which are appended, or one of `descriptors` is readable.
    pub(super) fn sleep<'d>(
        &mut self,
        descriptors: impl Iterator<Item = BorrowedFd<'d>>,
        longest: Duration,
        items: &mut Vec<T>,
    ) {
        let door = &self.mesh.doors[self.index];
        door.is_asleep.store(true, Relaxed);
        fence(SeqCst);
        self.collect(items);
        if items.is_empty() {
            let mut polled: Vec<PollFd<'_>> = vec![PollFd::new(&door.bell, PollFlags::IN)];
            descriptors
                .for_each(|descriptor| polled.push(PollFd::from_borrowed_fd(descriptor, PollFlags::IN)));
            let _ = poll(&mut polled, Timespec::try_from(longest).ok().as_ref());
            if !polled[0].revents().is_empty() {
                let _ = rustix::io::read(door.bell.as_fd(), &mut [0; 8]);
            }
        }
        door.is_asleep.store(false, Relaxed);
    }

    /// All frames before `stamp` must have been delivered.
    pub(super) fn set_watermark(&self, stamp: u64) {
        self.mesh.doors[self.index].watermark.store(stamp, Release);
    }

    /// The stamp before which all frames will be among those that are collected next.
    pub(super) fn horizon(&self, readers: usize) -> u64 {
        self.mesh.doors[..readers].iter().map(|door| door.watermark.load(Acquire)).min().unwrap_or(u64::MAX)
    }

    /// Wakes the readers that have not said that they are past `stamp`.
    pub(super) fn nudge(&self, readers: usize, stamp: u64) {
        self.mesh.doors[..readers]
            .iter()
            .filter(|door| door.watermark.load(Relaxed) < stamp)
            .for_each(Door::wake);
    }

    /// Says that this thread's ports have all their frames back and will give no more.
    pub(super) fn finish(&mut self) {
        if !std::mem::replace(&mut self.is_finished, true) && self.mesh.unfinished.fetch_sub(1, SeqCst) == 1 {
            self.mesh.doors.iter().for_each(Door::wake);
        }
    }

    pub(super) fn is_all_finished(&self) -> bool {
        self.mesh.unfinished.load(Relaxed) == 0
    }
}
