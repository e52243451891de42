//! The steps of a search through one buffer. Each may move the cursor, which relative ones count from.

use std::sync::Arc;

use memchr::memmem::Finder;

use crate::condition::{Compare, Relation};
use crate::feeds::Lookup;
use crate::regex::Regex;

/// The most variables in a rule.
pub(crate) const VARIABLES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    Number(i64),
    /// What `byte_extract` or `byte_math` made.
    Variable(u8),
}

impl Default for Operand {
    fn default() -> Self {
        Self::Number(0)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Content {
    /// In lower case if it is caseless.
    pub bytes: Vec<u8>,
    pub is_caseless: bool,
    pub is_negated: bool,
    pub is_relative: bool,
    pub is_at_end: bool,
    /// Whether the rule names it as its fast pattern.
    pub is_preferred: bool,
    /// `offset` or `distance`.
    pub skip: Option<Operand>,
    /// `depth` or `within`, which count from the end of the skip.
    pub reach: Option<Operand>,
    /// The searcher for its bytes, unless it can start in only a few places.
    pub finder: Option<Box<Finder<'static>>>,
}

impl Content {
    /// Trying this many starts one by one costs less than a call of a searcher.
    pub(crate) const FEW_STARTS: usize = 16;

    /// Builds the searcher, once all modifiers are known.
    pub(crate) fn build_finder(&mut self) {
        let most_reach = (self.bytes.len() + Self::FEW_STARTS) as i64;
        let is_near = matches!(self.reach, Some(Operand::Number(reach)) if reach < most_reach);
        if !is_near && !self.is_at_end {
            self.finder = Some(Finder::new(&self.bytes).into_owned().into());
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum ByteOrder {
    #[default]
    Big,
    Little,
    /// That which the message gives for its buffers, as one of DCE/RPC does. Elsewhere it is the big one.
    OfMessage,
}

/// What `asn1` looks for. Any one is enough.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Asn1Faults {
    /// More unused bits than a bit string has.
    pub in_bit_string: bool,
    /// Too many digits in a real number.
    pub in_real: bool,
    /// An element that is longer than this.
    pub longest: Option<u32>,
}

/// How a number is taken from a buffer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Read {
    pub len: Operand,
    pub offset: Operand,
    pub is_relative: bool,
    pub byte_order: ByteOrder,
    /// For digits. With 0, their prefix decides.
    pub radix: Option<u32>,
    /// Whether a length of 0 stands for all the digits that there are.
    pub is_open: bool,
    /// What is left under the mask is shifted down, multiplied, and rounded up to the alignment.
    pub mask: Option<u64>,
    pub multiplier: Option<u64>,
    pub alignment: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Test {
    Is(Relation),
    And,
    Xor,
}

/// What a jump counts from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Origin {
    Number,
    Beginning,
    End,
}

pub(crate) type Arithmetic = fn(u64, u64) -> Option<u64>;

/// Where a variable that an expression has captured goes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CaptureKind {
    /// It stays with the flow.
    Flow,
    /// The alerts of its packet show it.
    Packet,
    /// Only its own rule's alert does.
    Alert,
}

pub(crate) struct Capture {
    /// The group that fills it, from 0.
    pub group: usize,
    pub kind: CaptureKind,
    pub name: Arc<str>,
}

pub(crate) enum Op {
    Content(Content),
    Regex {
        regex: Arc<Regex>,
        is_negated: bool,
        is_relative: bool,
        captures: Box<[Capture]>,
    },
    DataAt {
        offset: Operand,
        is_negated: bool,
        is_relative: bool,
    },
    /// The length of the buffer.
    Size(Compare),
    /// The whole buffer as a number.
    Number(Compare),
    /// That number is none of the `unwanted`, and one of the `wanted` if there are any.
    Named {
        wanted: Vec<u64>,
        unwanted: Vec<u64>,
    },
    /// The Shannon entropy of up to `len` bytes, in millionths of a bit.
    Entropy {
        offset: usize,
        len: usize,
        compare: Compare,
    },
    /// The whole buffer as a key of a dataset.
    Lookup(Arc<Lookup>),
    /// It always holds, and a match saves the whole buffer.
    Store,
    Asn1 {
        faults: Asn1Faults,
        offset: i64,
        is_relative: bool,
    },
    Test {
        read: Read,
        test: Test,
        is_negated: bool,
        value: Operand,
    },
    Jump {
        read: Read,
        origin: Origin,
        further: i64,
    },
    Extract {
        read: Read,
        then: Option<(Arithmetic, Operand)>,
        variable: u8,
    },
    /// Decodes up to `len` bytes, and searches the result with `ops`.
    Base64 {
        len: usize,
        offset: i64,
        is_relative: bool,
        ops: Vec<Op>,
    },
}

impl Op {
    #[inline]
    pub(crate) fn is_relative(&self) -> bool {
        match self {
            Self::Content(Content { is_relative, .. })
            | Self::Regex { is_relative, .. }
            | Self::DataAt { is_relative, .. }
            | Self::Asn1 { is_relative, .. }
            | Self::Base64 { is_relative, .. } => *is_relative,
            Self::Test { read, .. } | Self::Jump { read, .. } | Self::Extract { read, .. } => {
                read.is_relative
            }
            Self::Size(_)
            | Self::Number(_)
            | Self::Named { .. }
            | Self::Entropy { .. }
            | Self::Lookup(_)
            | Self::Store => false,
        }
    }

    /// Whether it reads a number in the byte order of its message.
    pub(crate) fn needs_byte_order(&self) -> bool {
        match self {
            Self::Test { read, .. } | Self::Jump { read, .. } | Self::Extract { read, .. } => {
                read.byte_order == ByteOrder::OfMessage
            }
            _ => false,
        }
    }

    /// Whether it sets the cursor.
    #[inline]
    pub(crate) fn moves(&self) -> bool {
        match self {
            Self::Content(Content { is_negated, .. }) | Self::Regex { is_negated, .. } => !is_negated,
            _ => matches!(self, Self::Jump { .. } | Self::Extract { .. }),
        }
    }

    /// Whether it depends on where the buffer starts. The first relative step of a search does.
    pub(crate) fn is_anchored(&self, is_first: bool) -> bool {
        match self {
            Self::Jump { origin: Origin::Beginning, .. } => true,
            _ if self.is_relative() && !is_first => false,
            Self::Content(content) => {
                content.reach.is_some() || content.skip.unwrap_or_default() != Operand::Number(0)
            }
            Self::Regex { regex, .. } => regex.is_anchored,
            _ => true,
        }
    }

    /// Whether it still holds when the buffer has grown.
    pub(crate) fn is_monotone(&self) -> bool {
        match self {
            Self::Content(content) => !content.is_negated && !content.is_at_end,
            Self::Regex { regex, is_negated, .. } => !is_negated && !regex.looks_ahead,
            Self::DataAt { is_negated, .. } => !is_negated,
            Self::Size(_) | Self::Number(_) | Self::Jump { origin: Origin::End, .. } => false,
            Self::Named { .. } | Self::Entropy { .. } | Self::Lookup(_) | Self::Store => false,
            Self::Test { .. } | Self::Jump { .. } | Self::Extract { .. } | Self::Asn1 { .. } => true,
            Self::Base64 { ops, .. } => ops.iter().all(Self::is_monotone),
        }
    }
}
