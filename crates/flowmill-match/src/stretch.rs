//! Leaving inputs where they lie in a capture, if they are most of it.

use std::ops::Range;
use std::sync::Arc;

use crate::strings::Sieve;

/// Density is judged over this much of a capture, so a smaller buffer is never registered.
const SAMPLE: usize = 1 << 20;
/// An input that would make a stretch longer than this is packed.
const LONGEST: usize = 16 << 20;

/// Memory that inputs may lie in.
pub type Capture = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// The part of a capture that goes with a batch, headers and all.
pub struct Stretch {
    /// The whole.
    pub capture: Capture,
    /// The part.
    pub range: Range<usize>,
}

impl Stretch {
    /// The bytes from its start to the end of the capture.
    #[inline]
    pub(crate) fn onward(&self) -> &[u8] {
        &(*self.capture).as_ref()[self.range.start..]
    }
}

fn addresses(capture: &Capture) -> Range<usize> {
    let Range { start, end } = (**capture).as_ref().as_ptr_range();
    start.addr()..end.addr()
}

/// The capture that inputs come from now, and how dense they are in it.
pub(crate) struct Lent {
    capture: Capture,
    addresses: Range<usize>,
    /// What the inputs have spanned since density was last judged, and how much of that they fill.
    sample: Range<usize>,
    filled: usize,
    is_dense: bool,
}

impl Lent {
    /// What is known of an `earlier` hold on the same memory carries over.
    pub(crate) fn new(capture: Capture, earlier: Option<Self>) -> Self {
        let addresses = addresses(&capture);
        match earlier.filter(|earlier| earlier.addresses == addresses) {
            Some(earlier) => Self { capture, ..earlier },
            None => Self { capture, addresses, sample: 0..0, filled: 0, is_dense: false },
        }
    }

    /// Bytes that come again, for another set, count once.
    fn weigh(&mut self, input: &Range<usize>) {
        self.filled += input.end.saturating_sub(input.start.max(self.sample.end));
        self.sample.end = self.sample.end.max(input.end);
        if self.sample.len() >= SAMPLE {
            self.is_dense = 2 * self.filled >= self.sample.len();
            (self.sample.start, self.filled) = (self.sample.end, 0);
        }
    }

    /// Extends a batch's stretch over `bytes` and returns their offset in it, unless they are to be packed.
    pub(crate) fn cover(&mut self, bytes: &[u8], stretch: &mut Option<Stretch>) -> Option<u32> {
        let start = bytes.as_ptr().addr().checked_sub(self.addresses.start)?;
        let input = start..start + bytes.len();
        if input.end + Sieve::SLACK > self.addresses.len() {
            return None;
        }
        self.weigh(&input);
        if !self.is_dense {
            return None;
        }
        let Stretch { capture, range } =
            stretch.get_or_insert_with(|| Stretch { capture: self.capture.clone(), range: input.clone() });
        let offset = start.checked_sub(range.start)?;
        (offset + bytes.len() <= LONGEST && addresses(capture) == self.addresses).then(|| {
            range.end = range.end.max(input.end);
            offset as u32
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of the inputs, of `len` bytes in every 1,000 of 3 MB, stay in place.
    fn in_place(len: usize, times: usize) -> Vec<bool> {
        let bytes = Arc::new(vec![0; 3_000_000]);
        let (mut lent, mut stretch) = (Lent::new(bytes.clone(), None), None);
        let inputs = bytes.chunks(1000).flat_map(|record| vec![&record[1000 - len..]; times]);
        inputs.map(|input| lent.cover(input, &mut stretch).is_some()).collect()
    }

    #[test]
    fn inputs_stay_in_place_once_they_have_filled_half_of_a_sample() {
        let dense = in_place(510, 1);
        assert_eq!(dense.iter().position(|&stays| stays), Some(SAMPLE / 1000));
        assert!(dense[SAMPLE / 1000..2999].iter().all(|&stays| stays));
        assert!(!dense[2999], "no padding follows the last");
        assert!(!in_place(490, 1).contains(&true));
        assert!(!in_place(490, 3).contains(&true));
    }

    #[test]
    fn a_stretch_stays_within_one_capture_and_its_limit() {
        let [first, second] = [(); 2].map(|()| Arc::new(vec![0; 3 * LONGEST]));
        let (mut lent, mut stretch) = (Lent::new(first.clone(), None), None);
        assert_eq!(lent.cover(&first[9..9 + SAMPLE], &mut stretch), Some(0));
        lent = Lent::new(first.clone(), Some(lent));
        assert_eq!(lent.cover(&first[SAMPLE + 19..][..5], &mut stretch), Some(SAMPLE as u32 + 10));
        assert_eq!(lent.cover(&first[..20], &mut stretch), None);
        assert_eq!(lent.cover(&second[..20], &mut stretch), None);
        assert_eq!(lent.cover(&first[SAMPLE..2 * LONGEST], &mut stretch), None);
        lent = Lent::new(second.clone(), Some(lent));
        assert_eq!(lent.cover(&second[9..9 + SAMPLE], &mut stretch), None);
        assert_eq!(stretch.unwrap().range, 9..SAMPLE + 24);
        assert_eq!(lent.cover(&second[SAMPLE + 9..][..5], &mut None), Some(0));
    }
}
