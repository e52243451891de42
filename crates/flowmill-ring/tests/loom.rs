//! Every interleaving of small runs, checked by loom. Run with `cargo xtask loom`.
#![cfg(loom)]

use flowmill_ring::ring;
use loom::sync::Arc;
use loom::thread;

#[test]
fn single_items_arrive_in_order_across_the_wrap() {
    loom::model(|| {
        let (mut producer, mut consumer) = ring(2);
        let writer = thread::spawn(move || {
            for item in 0..3 {
                while producer.push(item).is_err() {
                    thread::yield_now();
                }
            }
        });
        let mut seen = Vec::new();
        while seen.len() < 3 {
            match consumer.pop() {
                Some(item) => seen.push(item),
                None => thread::yield_now(),
            }
        }
        writer.join().unwrap();
        assert_eq!(seen, [0, 1, 2]);
    });
}

#[test]
fn batches_arrive_in_order_across_the_wrap() {
    loom::model(|| {
        let (mut producer, mut consumer) = ring(2);
        producer.push(0).unwrap();
        let writer = thread::spawn(move || {
            let mut rest = &[1, 2, 3][..];
            while !rest.is_empty() {
                rest = &rest[producer.push_slice(rest)..];
                thread::yield_now();
            }
        });
        let mut seen = Vec::new();
        while seen.len() < 4 {
            consumer.pop_into(&mut seen, 2);
            thread::yield_now();
        }
        writer.join().unwrap();
        assert_eq!(seen, [0, 1, 2, 3]);
    });
}

#[test]
fn closing_loses_no_staged_item() {
    loom::model(|| {
        let (mut producer, mut consumer) = ring(2);
        let writer = thread::spawn(move || {
            producer.push(1).unwrap();
            producer.stage(2).unwrap();
        });
        let mut seen = Vec::new();
        while !consumer.is_finished() {
            seen.extend(consumer.pop());
            thread::yield_now();
        }
        writer.join().unwrap();
        assert_eq!(seen, [1, 2]);
    });
}

#[test]
fn items_left_behind_are_dropped_once() {
    loom::model(|| {
        let token = Arc::new(());
        let (mut producer, mut consumer) = ring(2);
        let items = [token.clone(), token.clone()];
        let writer = thread::spawn(move || items.into_iter().for_each(|item| producer.push(item).unwrap()));
        drop(consumer.pop());
        drop(consumer);
        writer.join().unwrap();
        assert_eq!(Arc::strong_count(&token), 1);
    });
}
