//! The ring beside rtrb and crossbeam's `ArrayQueue`, between two threads.

use std::hint::spin_loop;
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput};
use crossbeam_queue::ArrayQueue;

const CAPACITY: usize = 4096;
const BATCH: usize = 64;

/// Times the passage of `count` items. `push` and `pop` return how many they moved, and `push` is given
/// how many are left.
fn pass(count: u64, mut push: impl FnMut(u64) -> usize + Send, mut pop: impl FnMut() -> usize) -> Duration {
    fn drive(mut left: u64, mut step: impl FnMut(u64) -> usize) {
        while left > 0 {
            match step(left) {
                0 => spin_loop(),
                moved => left -= moved as u64,
            }
        }
    }
    let start = Instant::now();
    std::thread::scope(|scope| {
        scope.spawn(move || drive(count, &mut push));
        drive(count, |_| pop());
    });
    start.elapsed()
}

fn popped(item: Option<u64>) -> usize {
    std::hint::black_box(item).is_some().into()
}

fn item_by_item(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("ring/items");
    group.throughput(Throughput::Elements(1));
    group.bench_function("flowmill", |bencher| {
        bencher.iter_custom(|count| {
            let (mut producer, mut consumer) = flowmill_ring::ring(CAPACITY);
            pass(count, move |item| producer.push(item).is_ok().into(), move || popped(consumer.pop()))
        })
    });
    group.bench_function("rtrb", |bencher| {
        bencher.iter_custom(|count| {
            let (mut producer, mut consumer) = rtrb::RingBuffer::new(CAPACITY);
            pass(count, move |item| producer.push(item).is_ok().into(), move || popped(consumer.pop().ok()))
        })
    });
    group.bench_function("ArrayQueue", |bencher| {
        bencher.iter_custom(|count| {
            let queue = Arc::new(ArrayQueue::new(CAPACITY));
            pass(count, |item| queue.push(item).is_ok().into(), || popped(queue.pop()))
        })
    });
}

/// `ArrayQueue` has no batch operations.
fn in_batches(criterion: &mut Criterion) {
    let batch = |left: u64| &[7u64; BATCH][..BATCH.min(left as usize)];
    let mut group = criterion.benchmark_group("ring/batches");
    group.throughput(Throughput::Elements(1));
    group.bench_function("flowmill", |bencher| {
        bencher.iter_custom(|count| {
            let ((mut producer, mut consumer), mut out) = (flowmill_ring::ring(CAPACITY), Vec::new());
            let pop = move || {
                out.clear();
                consumer.pop_into(&mut out, BATCH);
                std::hint::black_box(&out).len()
            };
            pass(count, move |left| producer.push_slice(batch(left)), pop)
        })
    });
    group.bench_function("rtrb", |bencher| {
        bencher.iter_custom(|count| {
            let ((mut producer, mut consumer), mut out) = (rtrb::RingBuffer::new(CAPACITY), [0; BATCH]);
            let pop = move || std::hint::black_box(consumer.pop_partial_slice(&mut out).0).len();
            pass(count, move |left| producer.push_partial_slice(batch(left)).0.len(), pop)
        })
    });
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_secs(1))
        .measurement_time(Duration::from_secs(3))
        .configure_from_args();
    item_by_item(&mut criterion);
    in_batches(&mut criterion);
    criterion.final_summary();
}
