//! The files that adjust a set of rules: `threshold.config`, those of suricata-update, and `suricata.yaml`.

mod selection;
mod settings;
mod thresholds;

use std::path::Path;

pub(crate) use selection::{Selected, Selection, SelectionKind};
pub(crate) use settings::Settings;
pub(crate) use thresholds::{Adjustment, adjust};

/// What a file is, by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    /// Rules, classes, or the lines of a `threshold.config`.
    Statements,
    Selection(SelectionKind),
    Settings,
    /// The categories of `iprep`, and its scores.
    Categories,
    Scores,
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

impl FileKind {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        Some(match &*name_of(path) {
            name if name.starts_with('.') => return None,
            "classification.config" | "threshold.config" | "threshold.conf" => Self::Statements,
            "disable.conf" => Self::Selection(SelectionKind::Disable),
            "enable.conf" => Self::Selection(SelectionKind::Enable),
            "drop.conf" => Self::Selection(SelectionKind::Drop),
            "modify.conf" => Self::Selection(SelectionKind::Modify),
            "suricata.yaml" => Self::Settings,
            "categories.txt" => Self::Categories,
            "reputation.list" => Self::Scores,
            name if name.ends_with(".rules") => Self::Statements,
            _ => return None,
        })
    }
}

/// Whether a file of no known kind seems meant to adjust rules.
pub(crate) fn looks_like_tuning(path: &Path) -> bool {
    let name = name_of(path);
    let words = ["threshold", "suppress", "disable", "enable", "drop", "modify", "suricata"];
    let endings = [".conf", ".config", ".txt", ".yaml", ".yml"];
    !name.starts_with('.')
        && words.iter().any(|word| name.contains(word))
        && endings.iter().any(|ending| name.ends_with(ending))
}
