//! Sending events to Kafka.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};

use crate::SetupError;

const KEY: &[u8] = b"\"community_id\":\"";
/// An idempotent producer neither repeats nor reorders what it sends again. The partitioner is Java's.
const DEFAULTS: [(&str, &str); 6] = [
    ("enable.idempotence", "true"),
    ("partitioner", "murmur2_random"),
    ("queue.buffering.max.messages", "100000"),
    ("queue.buffering.max.kbytes", "65536"),
    ("linger.ms", "20"),
    ("client.id", "flowmill"),
];

#[derive(Default)]
struct Receipts {
    delivered: AtomicU64,
    failed: AtomicU64,
    cause: Mutex<Option<String>>,
    /// Whether writers have been told to stop waiting.
    is_hurried: AtomicBool,
}

impl Receipts {
    fn fail(&self, error: &KafkaError) {
        self.failed.fetch_add(1, Relaxed);
        *self.cause.lock().unwrap_or_else(PoisonError::into_inner) = Some(error.to_string());
    }
}

impl ClientContext for Receipts {}

impl ProducerContext for Receipts {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(_) => _ = self.delivered.fetch_add(1, Relaxed),
            Err((error, _)) => self.fail(error),
        }
    }
}

/// A writer for the run's output (`Builder::output`) that sends each line to a Kafka topic,
/// keyed by its community ID. So a flow's events stay in one partition, in order, from any sensor.
///
/// Up to 100,000 events or 64 MiB wait for the brokers, each for up to five minutes. When that queue is
/// full, writing waits. Keep a clone, and call [`finish`](Self::finish) on it after the run.
pub struct Kafka {
    producer: Arc<ThreadedProducer<Receipts>>,
    topic: String,
    /// The start of a line whose end has not been written.
    partial: Vec<u8>,
}

impl Kafka {
    /// `brokers` are such as `one:9092,two:9092`. `settings` are librdkafka's, and outweigh the defaults.
    pub fn new<'a>(
        brokers: &str,
        topic: &str,
        settings: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, SetupError> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", brokers);
        DEFAULTS.into_iter().chain(settings).for_each(|(name, value)| _ = config.set(name, value));
        let producer = config.create_with_context(Receipts::default()).map_err(SetupError::new)?;
        Ok(Self { producer: Arc::new(producer), topic: topic.into(), partial: Vec::new() })
    }

    /// Waits up to `patience` for a broker to answer, and to say that the topic can be used.
    pub fn check(&self, patience: Duration) -> Result<(), SetupError> {
        const STEP: Duration = Duration::from_millis(200);
        let deadline = Instant::now() + patience;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let answer = self.producer.client().fetch_metadata(Some(&self.topic), left.max(STEP));
            let metadata =
                answer.map_err(|error| SetupError::new(format!("no Kafka broker answers: {error}")))?;
            let Some(error) = metadata.topics().iter().find_map(|topic| topic.error()) else { return Ok(()) };
            let error = RDKafkaErrorCode::from(error);
            // The question itself may have the broker create the topic, which takes a moment.
            let may_pass = matches!(
                error,
                RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::LeaderNotAvailable
            );
            if !may_pass || left.is_zero() {
                return Err(SetupError::new(format!("the Kafka topic `{}`: {error}", self.topic)));
            }
            thread::sleep(STEP);
        }
    }

    /// From now on, an event that finds the queue full fails, so that no clone's writing waits.
    pub fn stop_waiting(&self) {
        self.producer.context().is_hurried.store(true, Relaxed);
    }

    /// The events that the brokers have taken.
    pub fn delivered(&self) -> u64 {
        self.producer.context().delivered.load(Relaxed)
    }

    /// The events that have been given up.
    pub fn failed(&self) -> u64 {
        self.producer.context().failed.load(Relaxed)
    }

    /// Waits for the queue to empty, for as long as `keeps_waiting` says. What is left then has failed.
    /// The error tells how many events have in all, and why the last did.
    pub fn finish(&self, mut keeps_waiting: impl FnMut() -> bool) -> io::Result<()> {
        const STEP: Duration = Duration::from_millis(100);
        while self.producer.flush(STEP).is_err() {
            if !keeps_waiting() {
                self.producer.purge(rdkafka::producer::PurgeConfig::default().queue().inflight());
            }
        }
        match &*self.producer.context().cause.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(cause) => {
                Err(io::Error::other(format!("{} events did not reach Kafka: {cause}", self.failed())))
            }
            None => Ok(()),
        }
    }

    fn send(&self, line: &[u8]) {
        let key = memchr::memmem::find(line, KEY)
            .and_then(|at| line[at + KEY.len()..].split(|&byte| byte == b'"').next());
        let mut record = BaseRecord { key, ..BaseRecord::to(&self.topic).payload(line) };
        while let Err((error, refused)) = self.producer.send(record) {
            let receipts = self.producer.context();
            if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull)
                || receipts.is_hurried.load(Relaxed)
            {
                return receipts.fail(&error);
            }
            record = refused;
            thread::sleep(Duration::from_millis(2));
        }
    }
}

impl Clone for Kafka {
    fn clone(&self) -> Self {
        Self { producer: self.producer.clone(), topic: self.topic.clone(), partial: Vec::new() }
    }
}

impl fmt::Debug for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kafka({})", self.topic)
    }
}

/// Events that fail are counted. Writing itself fails only once the producer can send nothing more.
/// Flushing does nothing, as events leave within 20 ms.
impl Write for Kafka {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes) {
            if self.partial.is_empty() {
                self.send(&bytes[start..end]);
            } else {
                self.partial.extend_from_slice(&bytes[start..end]);
                self.send(&self.partial);
                self.partial.clear();
            }
            start = end + 1;
        }
        self.partial.extend_from_slice(&bytes[start..]);
        match self.producer.client().fatal_error() {
            Some((_, cause)) => {
                Err(io::Error::other(format!("the Kafka producer has failed for good: {cause}")))
            }
            None => Ok(bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
