//! The texts that rules search, and the forms of them that are made once for all rules.

use flowmill_match::Literals;
use foldhash::HashMap;

use crate::buffer::Header;
use crate::transform::Transforms;

/// A text gets its [`Grams`] once it has been searched for this many rules.
const SEARCHES_BEFORE_GRAMS: u32 = 8;

/// Tells apart the texts that rules are tried on at one time.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) enum TextId {
    #[default]
    Payload,
    /// Payload behind the bytes that rules look back on.
    Stream,
    Header(Header),
    Address(u8),
    /// The buffer of a message at this place among them.
    Buffer(usize),
    Body,
    /// The file at this place in the body.
    File(usize),
}

/// A buffer, or a window on a long one.
#[derive(Clone, Copy, Default)]
pub(super) struct Text<'a> {
    pub id: TextId,
    /// The bytes that have the id. A rule sees them from `start` on.
    pub whole: &'a [u8],
    pub start: usize,
    /// The bytes before the window.
    pub skipped: u64,
    /// Whether more are to come.
    pub is_open: bool,
    /// Whether its message has its numbers with the lowest byte first.
    pub is_little_endian: bool,
}

impl<'a> Text<'a> {
    #[inline]
    pub(super) fn new(id: TextId, whole: &'a [u8]) -> Self {
        Self { id, whole, ..Self::default() }
    }

    #[inline]
    pub(super) fn bytes(&self) -> &'a [u8] {
        &self.whole[self.start..]
    }
}

/// A Bloom filter of each four bytes of a text, whatever their letter case. It shows at once that most contents are
/// absent, so that a text which is made to have many rules' fast patterns is not searched for each of those rules.
#[derive(Default)]
pub(super) struct Grams(Vec<u64>);

impl Grams {
    #[inline(always)]
    fn place(&self, gram: [u8; 4]) -> (usize, u64) {
        let hash = u64::from(u32::from_le_bytes(gram) | 0x2020_2020).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((hash >> 32) as usize & (self.0.len() - 1), 1 << (hash >> 58))
    }

    fn fill(&mut self, text: &[u8]) {
        self.0.resize((text.len() / 8).next_power_of_two(), 0);
        for &gram in text.array_windows() {
            let (word, bit) = self.place(gram);
            self.0[word] |= bit;
        }
    }

    #[inline]
    pub(super) fn may_contain(&self, content: &[u8]) -> bool {
        content.array_windows().rev().map(|&gram| self.place(gram)).all(|(word, bit)| self.0[word] & bit != 0)
    }
}

/// What searches have made of one text.
#[derive(Default)]
pub(super) struct Derived {
    /// The text in lower case, once a search needs it.
    pub lowered: Vec<u8>,
    grams: Grams,
    searches: u32,
}

impl Derived {
    /// Counts a search of `text`, and returns its filter if there have been many.
    #[inline]
    pub(super) fn grams(&mut self, text: &[u8]) -> Option<&Grams> {
        self.searches = self.searches.saturating_add(1);
        if self.searches == SEARCHES_BEFORE_GRAMS {
            self.grams.fill(text);
        }
        (self.searches >= SEARCHES_BEFORE_GRAMS).then_some(&self.grams)
    }
}

#[derive(Default)]
struct Form {
    /// The result of the transforms, with padding for a scan. It is empty without transforms.
    transformed: Vec<u8>,
    derived: Derived,
}

#[derive(Default)]
pub(super) struct TextCache {
    /// By a text and the key of its transforms, the place of their form.
    places: HashMap<(TextId, u64), usize>,
    /// Those beyond the places are kept for their memory.
    forms: Vec<Form>,
    spare: Vec<u8>,
}

impl TextCache {
    /// Forgets all texts, so that their ids may be used for others.
    #[inline]
    pub(super) fn clear(&mut self) {
        const MOST_SPARES: usize = 32;
        if !self.places.is_empty() {
            self.places.clear();
            self.places.shrink_to(MOST_SPARES);
            self.forms.truncate(MOST_SPARES);
        }
    }

    fn form(&mut self, text: &Text<'_>, transforms: &Transforms) -> &mut Form {
        let next = self.places.len();
        let place = *self.places.entry((text.id, transforms.key())).or_insert(next);
        if place == self.forms.len() {
            self.forms.push(Form::default());
        }
        let form = &mut self.forms[place];
        if place == next {
            form.transformed.clear();
            form.derived.lowered.clear();
            form.derived.grams.0.clear();
            form.derived.searches = 0;
            if !transforms.is_empty() {
                transforms.apply(text.whole, &mut form.transformed, &mut self.spare);
                form.transformed.extend_from_slice(&[0; Literals::PADDING]);
            }
        }
        form
    }

    /// A text after `transforms`, and what has been made of that.
    #[inline]
    pub(super) fn get<'a>(
        &'a mut self,
        text: Text<'a>,
        transforms: &Transforms,
    ) -> (Text<'a>, &'a mut Derived) {
        let Form { transformed, derived } = self.form(&text, transforms);
        match transformed.len().checked_sub(Literals::PADDING) {
            Some(len) => (Text { whole: &transformed[..len], start: 0, ..text }, derived),
            None => (text, derived),
        }
    }

    /// A text after `transforms`, of which there is at least one, with padding for a scan.
    pub(super) fn padded(&mut self, text: &Text<'_>, transforms: &Transforms) -> &[u8] {
        &self.form(text, transforms).transformed
    }
}
