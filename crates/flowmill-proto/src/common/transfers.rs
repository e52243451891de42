//! The files that a flow reads and writes by their handles and at any offsets, as in SMB and NFS.

use std::collections::BTreeMap;
use std::ops::Range;

use flowmill_core::{Direction, OpenFile, Parse, Parser};

use super::wire::Reader;

/// The most files that one flow has under way. Beyond it, one is closed as it stands.
const MOST_OPEN: usize = 256;

struct Transfer<M> {
    /// It is there if a module wants it.
    file: Option<OpenFile>,
    message: M,
    /// The offset after the furthest byte, and the length of the original if that is known.
    reached: u64,
    total: Option<u64>,
    /// Whether the sender has said since the latest bytes that they are all for now.
    is_settled: bool,
}

/// What is known of a file when its first bytes cross.
pub(crate) struct Opening<M> {
    /// It is emitted when the file ends.
    pub message: M,
    pub name: Vec<u8>,
    pub total: Option<u64>,
}

/// Bytes of the file with a `handle`.
pub(crate) struct Extent<'a> {
    pub handle: &'a [u8],
    pub direction: Direction,
    pub offset: u64,
    pub bytes: &'a [u8],
}

pub(crate) struct Transfers<M>([BTreeMap<Vec<u8>, Transfer<M>>; 2]);

impl<M> Default for Transfers<M> {
    fn default() -> Self {
        Self([BTreeMap::new(), BTreeMap::new()])
    }
}

impl<M> Transfer<M> {
    fn close(self, has_ended_well: bool, cx: &mut Parse<'_, impl Parser<Message = M>>) {
        if let Some(file) = self.file {
            cx.close_file(file, &self.message, has_ended_well);
        }
        cx.emit(&self.message);
    }
}

impl<M> Transfers<M> {
    /// `of` gives what a message points to.
    pub(crate) fn memory(&self, of: impl Fn(&M) -> usize) -> usize {
        let one = |transfer: &Transfer<M>| {
            size_of_val(transfer) + of(&transfer.message) + transfer.file.as_ref().map_or(0, OpenFile::memory)
        };
        self.0.iter().flat_map(BTreeMap::values).map(one).sum()
    }

    /// Takes bytes of a file, which `open` describes if it is not under way.
    pub(crate) fn add<P: Parser<Message = M>>(
        &mut self,
        Extent { handle, direction, offset, bytes }: Extent<'_>,
        open: impl FnOnce() -> Opening<M>,
        cx: &mut Parse<'_, P>,
    ) {
        if bytes.is_empty() {
            return;
        }
        let transfers = &mut self.0[direction];
        // Bytes that are written again may differ, so they are a file of their own.
        let is_rewritten =
            |transfer: &Transfer<M>| transfer.file.as_ref().is_some_and(|file| offset < file.end());
        let rewrites = direction == Direction::ToServer && transfers.get(handle).is_some_and(is_rewritten);
        if rewrites && let Some(earlier) = transfers.remove(handle) {
            let is_settled = earlier.is_settled;
            earlier.close(is_settled, cx);
        }
        if !transfers.contains_key(handle) {
            if transfers.len() == MOST_OPEN
                && let Some((_, other)) = transfers.pop_first()
            {
                let is_settled = other.is_settled;
                other.close(is_settled, cx);
            }
            let Opening { message, name, total } = open();
            let mut file = cx.wants_files().then(|| cx.open_file(direction, &name, b""));
            if let Some(file) = &mut file {
                file.start_at(if rewrites { offset } else { 0 });
                file.set_total(total.unwrap_or(0));
            }
            cx.grew((size_of::<Transfer<M>>() + 2 * name.len()) as isize);
            transfers.insert(handle.into(), Transfer { file, message, reached: 0, total, is_settled: false });
        }
        let Some(transfer) = transfers.get_mut(handle) else { return };
        transfer.is_settled = false;
        transfer.reached = transfer.reached.max(offset.saturating_add(bytes.len() as u64));
        if let Some(file) = &mut transfer.file {
            cx.file_data_at(file, &transfer.message, offset, bytes);
        }
        self.close_if_read(handle, direction, cx);
    }

    /// Learns the length of a file that is being read.
    pub(crate) fn set_total(
        &mut self,
        handle: &[u8],
        total: u64,
        cx: &mut Parse<'_, impl Parser<Message = M>>,
    ) {
        if let Some(transfer) = self.0[Direction::ToClient].get_mut(handle) {
            transfer.total = Some(total);
            self.close_if_read(handle, Direction::ToClient, cx);
        }
    }

    /// A file that has been read to its end is closed at once, so that a verdict on it stops its last bytes.
    fn close_if_read(
        &mut self,
        handle: &[u8],
        direction: Direction,
        cx: &mut Parse<'_, impl Parser<Message = M>>,
    ) {
        let is_read = |transfer: &Transfer<M>| {
            let end = transfer.file.as_ref().map_or(transfer.reached, OpenFile::end);
            direction == Direction::ToClient && transfer.total.is_some_and(|total| total > 0 && end >= total)
        };
        if self.0[direction].get(handle).is_some_and(is_read)
            && let Some(transfer) = self.0[direction].remove(handle)
        {
            transfer.close(true, cx);
        }
    }

    /// Learns that what has been written is all for now. A client writes whole pages up to a file's end, so the file is
    /// closed unless it ends with one.
    pub(crate) fn settle(&mut self, handle: &[u8], cx: &mut Parse<'_, impl Parser<Message = M>>) {
        const PAGE: u64 = 4096;
        if let Some(transfer) = self.0[Direction::ToServer].get_mut(handle) {
            transfer.is_settled = true;
            if !transfer.reached.is_multiple_of(PAGE) {
                self.close(handle, Direction::ToServer, cx);
            }
        }
    }

    pub(crate) fn close(
        &mut self,
        handle: &[u8],
        direction: Direction,
        cx: &mut Parse<'_, impl Parser<Message = M>>,
    ) {
        if let Some(transfer) = self.0[direction].remove(handle) {
            transfer.close(true, cx);
        }
    }

    /// Notes that written bytes may have been lost. Those at a file's end would leave no other trace.
    pub(crate) fn lose_writes(&mut self) {
        let files = self.0[Direction::ToServer].values_mut().filter_map(|transfer| transfer.file.as_mut());
        files.for_each(|file| file.skip(0));
    }

    pub(crate) fn finish(&mut self, cx: &mut Parse<'_, impl Parser<Message = M>>) {
        for transfer in std::mem::take(self).0.into_iter().flat_map(BTreeMap::into_values) {
            let is_settled = transfer.is_settled;
            transfer.close(is_settled, cx);
        }
    }
}

/// The latest names that a flow has given to handles.
pub(crate) struct Handles<T> {
    /// When the first is full, it takes the place of the second.
    generations: [BTreeMap<Vec<u8>, T>; 2],
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self { generations: [BTreeMap::new(), BTreeMap::new()] }
    }
}

impl<T> Handles<T> {
    const GENERATION: usize = 4096;
    /// What an entry costs besides its value.
    const OVERHEAD: usize = 96;

    pub(crate) fn memory(&self, of: impl Fn(&T) -> usize) -> usize {
        self.generations
            .iter()
            .flat_map(BTreeMap::values)
            .map(|value| Self::OVERHEAD + size_of::<T>() + of(value))
            .sum()
    }

    pub(crate) fn insert(&mut self, handle: &[u8], value: T, cx: &mut Parse<'_, impl Parser>) {
        if self.generations[0].len() == Self::GENERATION {
            self.generations = [BTreeMap::new(), std::mem::take(&mut self.generations[0])];
        }
        self.generations[0].insert(handle.into(), value);
        cx.grew((Self::OVERHEAD + size_of::<T>()) as isize);
    }

    pub(crate) fn get(&self, handle: &[u8]) -> Option<&T> {
        self.generations.iter().find_map(|generation| generation.get(handle))
    }

    pub(crate) fn get_mut(&mut self, handle: &[u8]) -> Option<&mut T> {
        self.generations.iter_mut().find_map(|generation| generation.get_mut(handle))
    }

    pub(crate) fn remove(&mut self, handle: &[u8]) -> Option<T> {
        let [newer, older] = self.generations.each_mut().map(|generation| generation.remove(handle));
        newer.or(older)
    }
}

/// Bytes of a file that reach beyond the gathered start of their PDU.
pub(crate) struct Spill<T> {
    /// What they belong to, and their offset in the file.
    pub owner: T,
    pub offset: u64,
    /// Where they lie in the PDU.
    pub place: Range<usize>,
}

impl<T> Spill<T> {
    /// Its share of `bytes`, which lie at `offset` in the PDU, with the offset of that in the file.
    pub(crate) fn share<'a>(&self, bytes: &'a [u8], offset: usize) -> (u64, &'a [u8]) {
        let start = self.place.start.max(offset);
        let share = Reader(bytes).at(start - offset).up_to(self.place.end.saturating_sub(start));
        (self.offset.saturating_add((start - self.place.start) as u64), share)
    }
}
