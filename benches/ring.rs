//! The ring beside rtrb and crossbeam's `ArrayQueue`, between two threads.

use std::hint::spin_loop;
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput};
use crossbeam_queue::ArrayQueue;
use flowmill_benches::print_ratio;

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

fn batch(left: u64) -> &'static [u64] {
    &[7; BATCH][..BATCH.min(left as usize)]
}

fn our_items(count: u64) -> Duration {
    let (mut producer, mut consumer) = flowmill_ring::ring(CAPACITY);
    pass(count, move |item| producer.push(item).is_ok().into(), move || popped(consumer.pop()))
}

fn rtrb_items(count: u64) -> Duration {
    let (mut producer, mut consumer) = rtrb::RingBuffer::new(CAPACITY);
    pass(count, move |item| producer.push(item).is_ok().into(), move || popped(consumer.pop().ok()))
}

/// `ArrayQueue` has no batch operations.
fn array_queue_items(count: u64) -> Duration {
    let queue = ArrayQueue::new(CAPACITY);
    pass(count, |item| queue.push(item).is_ok().into(), || popped(queue.pop()))
}

fn our_batches(count: u64) -> Duration {
    let ((mut producer, mut consumer), mut out) = (flowmill_ring::ring(CAPACITY), Vec::new());
    let pop = move || {
        out.clear();
        consumer.pop_into(&mut out, BATCH);
        std::hint::black_box(&out).len()
    };
    pass(count, move |left| producer.push_slice(batch(left)), pop)
}

fn rtrb_batches(count: u64) -> Duration {
    let ((mut producer, mut consumer), mut out) = (rtrb::RingBuffer::new(CAPACITY), [0; BATCH]);
    let pop = move || std::hint::black_box(consumer.pop_partial_slice(&mut out).0).len();
    pass(count, move |left| producer.push_partial_slice(batch(left)).0.len(), pop)
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_secs(1))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    let mut group = criterion.benchmark_group("ring");
    group.throughput(Throughput::Elements(1));
    for (name, run) in [
        ("items/flowmill", our_items as fn(u64) -> Duration),
        ("items/rtrb", rtrb_items),
        ("items/ArrayQueue", array_queue_items),
        ("batches/flowmill", our_batches),
        ("batches/rtrb", rtrb_batches),
    ] {
        group.bench_function(name, |bencher| bencher.iter_custom(run));
    }
    group.finish();
    const COUNT: u64 = 2_000_000;
    print_ratio("ring/items, speed against rtrb", || our_items(COUNT), || rtrb_items(COUNT));
    print_ratio("ring/items, speed against ArrayQueue", || our_items(COUNT), || array_queue_items(COUNT));
    print_ratio("ring/batches, speed against rtrb", || our_batches(5 * COUNT), || rtrb_batches(5 * COUNT));
}
