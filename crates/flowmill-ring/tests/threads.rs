//! The ring under real threads.
#![cfg(not(loom))]

use flowmill_ring::ring;

#[test]
fn a_long_run_arrives_whole_and_in_order() {
    let (mut producer, mut consumer) = ring(64);
    let writer = std::thread::spawn(move || {
        for item in 0..100_000u32 {
            while producer.stage(Box::new(item)).is_err() {
                producer.publish();
                std::thread::yield_now();
            }
            if item % 7 == 0 {
                producer.publish();
            }
        }
        producer.publish();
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
fn staged_items_are_seen_once_they_are_published() {
    let (mut producer, mut consumer) = ring(8);
    producer.stage(1).unwrap();
    assert_eq!(consumer.pop(), None);
    producer.push(2).unwrap();
    assert_eq!(producer.backlog(), 2);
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
