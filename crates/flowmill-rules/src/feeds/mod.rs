//! The lists that rules look things up in: datasets, and the reputations and countries of hosts.

mod countries;
mod dataset;
mod lines;
mod reputation;
mod table;

use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use flowmill_core::FileHash;
use foldhash::HashMap;

use crate::condition::Compare;
use crate::memory::Name;
use crate::tuning::FileKind;
pub(crate) use countries::Countries;
pub(crate) use dataset::{Changes, Dataset, KeyType, Layout};
pub(crate) use reputation::Reputations;
pub(crate) use table::Table;

/// No dataset is saved over a file that ends like one of rules or settings.
const NOT_FOR_SAVING: [&str; 7] = ["rules", "conf", "config", "yaml", "yml", "toml", "list"];

/// What a rule, or a `suricata.yaml`, says of a dataset.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Definition {
    pub key_type: Option<KeyType>,
    pub load: Option<PathBuf>,
    pub save: Option<PathBuf>,
    pub layout: Layout,
}

/// What a rule does with the bytes of its buffer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operation {
    /// It holds if they are in the dataset, or with `false` if they are not.
    IsSet(bool),
    /// It adds them, or with `false` takes them out, and holds if that has changed anything.
    Set(bool),
    Reputation(Compare),
}

pub(crate) struct Lookup {
    pub dataset: Arc<Dataset>,
    pub operation: Operation,
    /// Whether the bytes are a domain name that also counts as each of its parents.
    pub matches_subdomains: bool,
    /// The name under which an alert shows the entry's JSON.
    pub context_key: Option<Arc<str>>,
}

impl Lookup {
    /// Whether a test holds for a key that has this value in the dataset, or is not in it.
    #[inline]
    pub(crate) fn holds(&self, value: Option<&[u8]>) -> bool {
        match (self.operation, value) {
            (Operation::IsSet(is_wanted), value) => value.is_some() == is_wanted,
            (Operation::Reputation(compare), Some(&[high, low])) => {
                compare.holds(u16::from_be_bytes([high, low]).into())
            }
            _ => false,
        }
    }

    /// The keys that `bytes` stand for, the longest first.
    #[inline]
    pub(crate) fn keys<'a>(&self, bytes: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        /// The labels of a name of 255 bytes.
        const MOST_LABELS: usize = 127;
        let searched = if self.matches_subdomains { bytes } else { &[] };
        let parents = memchr::memchr_iter(b'.', searched).filter(|&dot| dot > 0).take(MOST_LABELS);
        std::iter::once(bytes).chain(parents.map(|dot| &bytes[dot..]))
    }
}

/// The feeds of a set of rules while that is read.
#[derive(Default)]
pub(crate) struct Feeds {
    /// The folder that holds the files which the present rule may name.
    pub folder: Option<PathBuf>,
    /// What a `suricata.yaml` has defined, with whole paths.
    pub configured: HashMap<String, Definition>,
    pub reputations: Arc<Reputations>,
    /// The database of countries that a `suricata.yaml` names. It is read for the first rule that needs it.
    pub country_file: Option<PathBuf>,
    countries: Option<Result<Arc<Countries>, String>>,
    /// By name, with what has defined each. A file that cannot be read is not tried again for each rule.
    datasets: HashMap<String, (Definition, Result<Arc<Dataset>, String>)>,
    /// The lists of files' digests, by their paths and kinds.
    digests: HashMap<(PathBuf, FileHash), Result<Arc<Table>, String>>,
}

impl Feeds {
    pub(crate) fn countries(&mut self) -> Result<Arc<Countries>, String> {
        let file = self.country_file.as_deref().ok_or("it needs the `geoip-database` of a suricata.yaml")?;
        self.countries.get_or_insert_with(|| Countries::load(file)).clone()
    }

    /// Where a file is that a rule names. It must lie in the data folder, even through symbolic links.
    pub(crate) fn locate(&self, name: &str, is_written: bool) -> Result<PathBuf, String> {
        let folder = self.folder.as_deref().ok_or("there is no data folder for its file")?;
        let folder = folder.canonicalize().map_err(|error| format!("{}: {error}", folder.display()))?;
        let name = Path::new(name);
        let outside = || format!("{} is not within the data folder {}", name.display(), folder.display());
        if name.file_name().is_none()
            || !name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Err(outside());
        }
        let ending = name.extension().unwrap_or_default();
        let is_kept = FileKind::of(name).is_some()
            || NOT_FOR_SAVING.iter().any(|kept| ending.eq_ignore_ascii_case(kept));
        if is_written && is_kept {
            return Err(format!(
                "{} may hold rules or settings, so no dataset is saved there",
                name.display()
            ));
        }
        let path = folder.join(name);
        // A file that is still to be written has only its folder.
        let existing = if is_written && !path.exists() { path.parent().unwrap_or(&path) } else { &path };
        let real = existing.canonicalize().map_err(|error| format!("{}: {error}", existing.display()))?;
        if real.starts_with(&folder) { Ok(path) } else { Err(outside()) }
    }

    /// The dataset with this name, which the first definition loads. Later ones may leave things out, but must agree.
    pub(crate) fn dataset(
        &mut self,
        (text, name): (&str, Name),
        given: Definition,
    ) -> Result<Arc<Dataset>, String> {
        let (first, dataset) = self.datasets.entry(text.into()).or_insert_with(|| {
            let definition = self.configured.get(text).unwrap_or(&given).clone();
            let dataset = open(name, &definition).map(Arc::new);
            (definition, dataset)
        });
        let differs = |own: &Option<PathBuf>, first: &Option<PathBuf>| own.is_some() && own != first;
        if given.key_type.is_some_and(|own| Some(own) != first.key_type)
            || differs(&given.load, &first.load)
            || differs(&given.save, &first.save)
        {
            return Err(format!("the dataset `{text}` already has another type or file"));
        }
        dataset.clone()
    }

    /// The digests in the file with this name, which has one at the start of each line, as `md5sum` writes them.
    pub(crate) fn digests(&mut self, name: &str, kind: FileHash) -> Result<Arc<Table>, String> {
        let read = |(path, _): &(PathBuf, FileHash)| {
            read_digests(path, kind).map(Arc::new).map_err(|reason| format!("{}: {reason}", path.display()))
        };
        self.digests.entry((self.locate(name, false)?, kind)).or_insert_with_key(read).clone()
    }

    /// The datasets that are written at the end of a run.
    pub(crate) fn saved(&self) -> Vec<Arc<Dataset>> {
        let all = self.datasets.values().filter_map(|(_, dataset)| dataset.as_ref().ok());
        all.filter(|dataset| dataset.save_to.is_some()).cloned().collect()
    }
}

fn open(name: Name, Definition { key_type, load, save, layout }: &Definition) -> Result<Dataset, String> {
    let key_type = key_type.ok_or("`type` is missing")?;
    let is_json = layout.value_key.is_some();
    if is_json && save.is_some() {
        return Err("a dataset in JSON cannot be saved".into());
    }
    let loaded = match load {
        // A dataset that is saved where it is loaded from has no file before its first run.
        Some(path) if load != save || path.exists() => {
            dataset::read(path, key_type, layout).map_err(|reason| format!("{}: {reason}", path.display()))?
        }
        _ => Table::default(),
    };
    Ok(Dataset { name, key_type, loaded, is_json, save_to: save.clone(), is_changed_by_rules: false.into() })
}

fn read_digests(path: &Path, kind: FileHash) -> Result<Table, String> {
    let len: usize = match kind {
        FileHash::Md5 => 16,
        FileHash::Sha1 => 20,
        _ => 32,
    };
    let mut table = Table::default();
    lines::each(File::open(path).map_err(|error| error.to_string())?, |line| {
        let word = line.split([' ', '\t', ',', '#']).next().unwrap_or_default();
        let digest = const_hex::decode(word).ok().filter(|digest| digest.len() == len);
        table.push(
            &digest.ok_or_else(|| format!("it does not start with {} hexadecimal digits", 2 * len))?,
            &[],
        )
    })?;
    table.seal();
    Ok(table)
}
