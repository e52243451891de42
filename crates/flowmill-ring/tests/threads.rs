//! The ring under real threads.
#![cfg(not(loom))]

use std::time::Duration;

use flowmill_ring::{Batcher, Idle, ring};

#[test]
fn a_long_run_arrives_whole_and_in_order() {
    let (producer, mut consumer) = ring(64);
    let writer = std::thread::spawn(move || {
        let mut batcher = Batcher::new(producer, 7, Duration::from_secs(1));
        for item in 0..100_000u32 {
            let mut idle = Idle::default();
            while batcher.push(Box::new(item)).is_err() {
                idle.wait();
            }
        }
    });
    let mut seen = Vec::new();
    while !consumer.is_finished() {
        seen.extend(consumer.pop());
        if consumer.pop_into(&mut seen, 13) == 0 {
            std::thread::yield_now();
        }
    }
    writer.join().unwrap();
    assert!(seen.into_iter().map(|item| *item).eq(0..100_000));
}

#[test]
fn a_batch_is_published_when_it_is_full() {
    let (producer, mut consumer) = ring(8);
    let mut batcher = Batcher::new(producer, 2, Duration::from_secs(1));
    batcher.push(1).unwrap();
    assert_eq!(consumer.pop(), None);
    batcher.push(2).unwrap();
    assert_eq!(batcher.producer().backlog(), 2);
    assert_eq!(consumer.pop(), Some(1));
}

#[test]
fn popped_slots_come_back_in_strides_and_no_item_is_dropped_twice() {
    let (token, (mut producer, mut consumer)) = (std::sync::Arc::new(()), ring(256));
    while producer.push(token.clone()).is_ok() {}
    (0..7).for_each(|_| drop(consumer.pop()));
    assert_eq!(producer.backlog(), 252);
    drop((consumer, producer));
    assert_eq!(std::sync::Arc::strong_count(&token), 1);
}
