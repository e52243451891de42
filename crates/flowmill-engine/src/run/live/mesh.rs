//! How the threads of a live run hand frames to each other, and how one wakes another.
//!
//! Each thread has one inbox, which takes batches from all others. So a thread's cost grows with the batches that it
//! sends and gets, and not with the number of threads.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

/// What the others can see of one thread.
#[repr(align(128))]
struct ThreadState {
    wakeup: Arc<OwnedFd>,
    is_asleep: AtomicBool,
    /// It has handed on all frames that arrived before this stamp.
    watermark: AtomicU64,
}

fn signal(wakeup: &OwnedFd) {
    let _ = rustix::io::write(wakeup, &1u64.to_ne_bytes());
}

impl ThreadState {
    fn wake(&self) {
        if self.is_asleep.load(Relaxed) && self.is_asleep.swap(false, Relaxed) {
            signal(&self.wakeup);
        }
    }
}

pub(super) struct Mesh {
    threads: Vec<ThreadState>,
    /// The threads whose ports may still have frames out.
    unfinished: AtomicUsize,
    /// Whether a port has failed, so that all stop reading.
    pub is_broken: AtomicBool,
}

impl Mesh {
    pub(super) fn new(count: usize) -> io::Result<Self> {
        let thread = |_| {
            let wakeup = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into();
            Ok(ThreadState { wakeup, is_asleep: AtomicBool::new(false), watermark: AtomicU64::new(0) })
        };
        let threads = (0..count).map(thread).collect::<io::Result<_>>()?;
        Ok(Self { threads, unfinished: AtomicUsize::new(count), is_broken: AtomicBool::new(false) })
    }

    /// An end for each thread.
    pub(super) fn nodes<T>(&self) -> Vec<Node<'_, T>> {
        let (senders, inboxes): (Vec<_>, Vec<_>) = self.threads.iter().map(|_| channel()).unzip();
        let senders: Arc<[Sender<Vec<T>>]> = senders.into();
        let node = |(index, inbox)| Node {
            mesh: self,
            index,
            inbox,
            senders: senders.clone(),
            outboxes: self.threads.iter().map(|_| Vec::new()).collect(),
            addressed: Vec::new(),
            spares: Vec::new(),
            is_finished: false,
        };
        inboxes.into_iter().enumerate().map(node).collect()
    }
}

/// One thread's end of the mesh.
pub(super) struct Node<'a, T> {
    pub mesh: &'a Mesh,
    pub index: usize,
    /// The ports bound what it holds, by the frames that they let out.
    inbox: Receiver<Vec<T>>,
    senders: Arc<[Sender<Vec<T>>]>,
    /// The next batch for each thread, and the threads for which that has items.
    outboxes: Vec<Vec<T>>,
    addressed: Vec<usize>,
    /// Batches that have come and have been emptied.
    spares: Vec<Vec<T>>,
    is_finished: bool,
}

impl<T> Node<'_, T> {
    /// What any other thread can call to end this one's present or next sleep.
    pub(super) fn waker(&self) -> Arc<dyn Fn() + Send + Sync> {
        let wakeup = self.mesh.threads[self.index].wakeup.clone();
        Arc::new(move || signal(&wakeup))
    }

    /// Queues an item for another thread.
    #[inline]
    pub(super) fn post(&mut self, to: usize, item: T) {
        let outbox = &mut self.outboxes[to];
        if outbox.is_empty() {
            *outbox = self.spares.pop().unwrap_or_default();
            self.addressed.push(to);
        }
        outbox.push(item);
    }

    /// Sends what was posted.
    pub(super) fn deliver(&mut self) {
        for &to in &self.addressed {
            // An inbox is closed only after its thread has failed, which ends the run.
            let _ = self.senders[to].send(std::mem::take(&mut self.outboxes[to]));
        }
        // Either the other thread finds the items before it sleeps, or this one finds it asleep.
        fence(SeqCst);
        for to in self.addressed.drain(..) {
            self.mesh.threads[to].wake();
        }
    }

    /// Appends all that has come, each sender's in order.
    pub(super) fn collect(&mut self, items: &mut Vec<T>) {
        for mut batch in self.inbox.try_iter() {
            items.append(&mut batch);
            if self.spares.len() < 2 * self.outboxes.len() {
                self.spares.push(batch);
            }
        }
    }

    /// Waits until items come, which are appended, or one of `descriptors` is readable.
    pub(super) fn sleep<'d>(
        &mut self,
        descriptors: impl Iterator<Item = BorrowedFd<'d>>,
        longest: Duration,
        items: &mut Vec<T>,
    ) {
        let thread = &self.mesh.threads[self.index];
        thread.is_asleep.store(true, Relaxed);
        fence(SeqCst);
        self.collect(items);
        if items.is_empty() {
            let mut polled: Vec<PollFd<'_>> = vec![PollFd::new(&thread.wakeup, PollFlags::IN)];
            descriptors
                .for_each(|descriptor| polled.push(PollFd::from_borrowed_fd(descriptor, PollFlags::IN)));
            let _ = poll(&mut polled, Timespec::try_from(longest).ok().as_ref());
            if !polled[0].revents().is_empty() {
                let _ = rustix::io::read(thread.wakeup.as_fd(), &mut [0; 8]);
            }
        }
        thread.is_asleep.store(false, Relaxed);
    }

    /// All frames before `stamp` must have been delivered.
    pub(super) fn set_watermark(&self, stamp: u64) {
        self.mesh.threads[self.index].watermark.store(stamp, Release);
    }

    /// The stamp before which all frames will be among those that are collected next.
    pub(super) fn horizon(&self, readers: usize) -> u64 {
        self.mesh.threads[..readers]
            .iter()
            .map(|thread| thread.watermark.load(Acquire))
            .min()
            .unwrap_or(u64::MAX)
    }

    /// Wakes the readers that have not said that they are past `stamp`.
    pub(super) fn nudge(&self, readers: usize, stamp: u64) {
        self.mesh.threads[..readers]
            .iter()
            .filter(|thread| thread.watermark.load(Relaxed) < stamp)
            .for_each(ThreadState::wake);
    }

    /// Says that this thread's ports have all their frames back and will give no more.
    pub(super) fn finish(&mut self) {
        if !std::mem::replace(&mut self.is_finished, true) && self.mesh.unfinished.fetch_sub(1, SeqCst) == 1 {
            self.mesh.threads.iter().for_each(ThreadState::wake);
        }
    }

    pub(super) fn is_all_finished(&self) -> bool {
        self.mesh.unfinished.load(Relaxed) == 0
    }
}
