//! Where events go: a file, Kafka, or both.

use std::io::{self, IoSlice, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
#[cfg(feature = "kafka")]
use flowmill::modules::Kafka;

use crate::args::Results;
use crate::outputs::{self, RecordFile};
use crate::warn;

/// Each write holds whole lines, and stays together whichever clone makes it.
#[derive(Clone)]
pub struct Log {
    file: Option<Arc<Mutex<LogFile>>>,
    #[cfg(feature = "kafka")]
    kafka: Option<Kafka>,
    #[cfg(feature = "kafka")]
    kafka_warning: Arc<std::sync::Once>,
    /// Whether the run must go on whatever becomes of its events.
    is_lenient: bool,
    /// The events that could not be written to the file.
    lost: Arc<AtomicU64>,
}

struct LogFile {
    path: PathBuf,
    file: RecordFile,
    is_failing: bool,
    /// Whether the file ends inside a line.
    is_cut: bool,
}

impl LogFile {
    /// On failure, the slices are left with what was not written, and a line that was begun is taken back.
    fn write_all(&mut self, slices: &mut &mut [IoSlice<'_>]) -> io::Result<()> {
        if self.is_cut {
            self.is_cut = self.file.write_vectored(&[IoSlice::new(b"\n")])? == 0;
        }
        let mut begun = 0;
        while !slices.is_empty() {
            let error = match self.file.write_vectored(slices) {
                Ok(0) => io::ErrorKind::WriteZero.into(),
                Ok(written) => {
                    begun = unfinished(slices, written, begun);
                    IoSlice::advance_slices(slices, written);
                    continue;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => error,
            };
            self.is_cut = begun > 0 && !self.file.take_back(begun as u64);
            return Err(error);
        }
        Ok(())
    }
}

/// The bytes of the last line that have been written, once `written` more of `slices` follow those `begun`.
fn unfinished(slices: &[IoSlice<'_>], written: usize, begun: usize) -> usize {
    let mut left = written;
    let is_whole = |slice: &&IoSlice<'_>| left.checked_sub(slice.len()).map(|rest| left = rest).is_some();
    let (whole, rest) = slices.split_at(slices.iter().take_while(is_whole).count());
    let parts = whole.iter().map(|slice| &slice[..]).chain(rest.first().map(|slice| &slice[..left]));
    // From the end, since the bytes lie in other cores' caches.
    parts.flatten().rev().position(|&byte| byte == b'\n').unwrap_or(begun + written)
}

impl Log {
    /// A sensor on the wire appends to its file, and does not need Kafka to be up when it starts.
    pub fn open(results: &Results, is_live: bool, is_lenient: bool) -> Result<Self> {
        #[cfg(not(feature = "kafka"))]
        anyhow::ensure!(
            results.kafka.is_none(),
            "this build cannot send to Kafka; build with `--features kafka`"
        );
        #[cfg(feature = "kafka")]
        let kafka = results
            .kafka
            .as_deref()
            .map(|brokers| connect(brokers, results, is_live, is_lenient))
            .transpose()?;
        let open = |path: PathBuf| {
            let file = RecordFile::open(&path, is_live)?;
            anyhow::Ok(Arc::new(Mutex::new(LogFile { path, file, is_failing: false, is_cut: false })))
        };
        Ok(Self {
            file: results.output.clone().map(open).transpose()?,
            #[cfg(feature = "kafka")]
            kafka,
            #[cfg(feature = "kafka")]
            kafka_warning: Arc::new(std::sync::Once::new()),
            is_lenient,
            lost: Arc::default(),
        })
    }

    fn file(&self) -> Option<MutexGuard<'_, LogFile>> {
        self.file.as_ref().map(|file| file.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Discards an earlier run's events, even if this run has had none.
    pub fn start(&self) -> Result<()> {
        let Some(mut log) = self.file() else { return Ok(()) };
        log.file.start().context(outputs::name(&log.path))
    }

    /// Goes on in whatever file now has the name, as after a rotation.
    #[cfg(target_os = "linux")]
    pub fn reopen(&self) -> Result<()> {
        let Some(mut log) = self.file() else { return Ok(()) };
        outputs::check(&[&log.path], &[], None)?;
        log.file = RecordFile::open(&log.path, true)?;
        log.is_cut = false;
        Ok(())
    }

    /// The counters that it adds to a report's.
    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        let lost = Some(self.lost.load(Relaxed));
        let counters = lost.filter(|&lost| lost > 0).map(|lost| ("output.unwritten", lost)).into_iter();
        #[cfg(feature = "kafka")]
        let counters =
            counters.chain(self.kafka.iter().flat_map(|kafka| {
                [("kafka.delivered", kafka.delivered()), ("kafka.failed", kafka.failed())]
            }));
        counters.collect()
    }

    /// Waits for Kafka to take what is left, for as long as `keeps_waiting` says.
    pub fn finish(&self, keeps_waiting: impl FnMut() -> bool) -> io::Result<()> {
        #[cfg(feature = "kafka")]
        if let Some(kafka) = &self.kafka {
            return kafka.finish(keeps_waiting);
        }
        drop(keeps_waiting);
        Ok(())
    }
}

#[cfg(feature = "kafka")]
fn connect(brokers: &str, results: &Results, is_live: bool, is_lenient: bool) -> Result<Kafka> {
    let settings = results.kafka_option.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let kafka = Kafka::new(brokers, &results.kafka_topic, settings).context("--kafka-option")?;
    match kafka.check(std::time::Duration::from_secs(if is_live { 2 } else { 10 })) {
        Err(error) if is_live => warn(format_args!("{brokers}: {error}")),
        checked => checked.context(brokers.to_owned())?,
    }
    if is_lenient {
        kafka.stop_waiting();
    }
    Ok(kafka)
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        #[cfg(feature = "kafka")]
        if let Some(kafka) = &mut self.kafka {
            for slice in slices {
                match kafka.write_all(slice) {
                    Ok(()) => {}
                    Err(error) if !self.is_lenient => return Err(error),
                    Err(error) => self
                        .kafka_warning
                        .call_once(|| warn(format_args!("{error}; restart to send events again"))),
                }
            }
        }
        if let Some(mut log) = self.file() {
            let mut rest = &mut slices.to_vec()[..];
            match log.write_all(&mut rest) {
                Ok(()) => log.is_failing = false,
                Err(error) if !self.is_lenient || error.kind() == io::ErrorKind::BrokenPipe => {
                    return Err(error);
                }
                Err(error) => {
                    let lines = rest.iter().flat_map(|slice| slice.iter()).filter(|&&byte| byte == b'\n');
                    self.lost.fetch_add(lines.count() as u64, Relaxed);
                    if !std::mem::replace(&mut log.is_failing, true) {
                        warn(format_args!(
                            "{}: {error}; events are lost until that is mended",
                            outputs::name(&log.path)
                        ));
                    }
                }
            }
        }
        Ok(slices.iter().map(|slice| slice.len()).sum())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
