//! The index of a batch: what each of a device's threads is to walk.
//!
//! An expression's state depends on all bytes before, so one thread walks a stream's chain of jobs. A string can be
//! found from where it starts, so a job for strings is cut into pieces with a thread each, however long its chain is.

/// Chains are grouped by their lengths in steps of this, so that a warp's threads finish together.
const STEP: u32 = 32;
const GROUPS: usize = 64;
/// The bytes of a piece, as in `kernels/match.cu`.
pub(crate) const PIECE: u32 = 128;

/// Bytes for one table. It mirrors `Job` in `kernels/match.cu`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Job {
    /// Where they start. Those before the first multiple of 16 are read one by one.
    pub offset: u32,
    /// Their number.
    pub len: u32,
    /// The table's number.
    pub table: u32,
    /// The state that a chain starts in, or with [`EARLIER`](Self::EARLIER) the job of the plan before whose exit that is.
    pub entry: u32,
    /// The job that goes on from this one's exit, or 0.
    pub next: u32,
    /// If it is cut, the thread of its first piece.
    pub first_piece: u32,
}

impl Job {
    /// A bit of [`entry`](Self::entry).
    pub const EARLIER: u32 = 1 << 31;
}

/// Jobs in chains.
#[derive(Debug, Default)]
pub struct Plan {
    /// A job comes after the one that it goes on from.
    pub jobs: Vec<Job>,
    /// The first job of each chain that one thread walks, the longest first.
    pub order: Vec<u32>,
    /// The job of each piece.
    pub pieces: Vec<u32>,
    /// The bytes of all jobs.
    pub bytes: u64,
    /// Each chain's first job and its length.
    chains: Vec<(u32, u32)>,
}

impl Plan {
    pub(crate) fn clear(&mut self) {
        self.jobs.clear();
        self.chains.clear();
        self.pieces.clear();
        self.bytes = 0;
    }

    /// Adds a job that starts a chain, or else goes on from the last.
    #[inline]
    pub fn push(&mut self, job: Job, goes_on: bool) {
        let index = self.jobs.len() as u32;
        match self.jobs.last_mut().zip(self.chains.last_mut()).filter(|_| goes_on) {
            Some((last, chain)) => (last.next, chain.1) = (index, chain.1.saturating_add(job.len)),
            None => self.chains.push((index, job.len)),
        }
        self.jobs.push(job);
        self.bytes += u64::from(job.len);
    }

    /// The same for a job that is cut into pieces. Its table must be one of strings.
    #[inline]
    pub fn push_cut(&mut self, job: Job, goes_on: bool) {
        let index = self.jobs.len() as u32;
        if let Some(last) = self.jobs.last_mut().filter(|_| goes_on) {
            last.next = index;
        }
        self.jobs.push(Job { first_piece: self.pieces.len() as u32, ..job });
        // Even an empty job has a thread, which carries its entry on.
        self.pieces.extend(std::iter::repeat_n(index, job.len.div_ceil(PIECE).max(1) as usize));
        self.bytes += u64::from(job.len);
    }

    /// The bytes of the longest chain that one thread walks.
    pub(crate) fn longest_chain(&self) -> u32 {
        self.chains.iter().map(|chain| chain.1).max().unwrap_or(0)
    }

    /// Puts the chains in order.
    pub fn finish(&mut self) {
        let (group, mut starts) =
            (|len: u32| GROUPS - 1 - (GROUPS - 1).min((len / STEP) as usize), [0; GROUPS]);
        self.chains.iter().for_each(|chain| starts[group(chain.1)] += 1);
        starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        self.order.resize(self.chains.len(), 0);
        for &(first, len) in &self.chains {
            self.order[starts[group(len)]] = first;
            starts[group(len)] += 1;
        }
    }
}
