//! What a rule may ask of a file besides its buffers, and which files it has saved.

use std::sync::Arc;

use flowmill_core::{File, FileHash};

use crate::condition::Compare;
use crate::feeds::Table;

pub(crate) enum FileTest {
    Size(Compare),
    /// The digest is in the list, or with `is_negated` it is not.
    Hash {
        kind: FileHash,
        list: Arc<Table>,
        is_negated: bool,
    },
}

impl FileTest {
    pub(crate) fn holds(&self, file: &File) -> bool {
        match self {
            // Of a file that may be longer, only a least size is known.
            Self::Size(compare) if !file.is_complete() => {
                let lower =
                    if compare.is_negated { file.size() > compare.most } else { compare.most == u64::MAX };
                lower && compare.holds(file.size())
            }
            Self::Size(compare) => compare.holds(file.size()),
            Self::Hash { kind, list, is_negated } => {
                file.hash(*kind).is_some_and(|digest| list.get(digest).is_some() != *is_negated)
            }
        }
    }
}

/// The files that `filestore` marks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Filestore {
    /// The one that has matched.
    File,
    /// Those of the match's transaction, in these directions.
    Transaction([bool; 2]),
    /// Those of its flow from now on.
    Flow([bool; 2]),
}
