//! The steady state allocates nothing for a packet. The count is the whole process's, so this file has
//! one test.

use std::alloc::System;

use flowmill::modules::EveLog;
use flowmill::{Builder, Dispatch, Engine, Patterns, PcapFile, Timestamp};
use flowmill_traffic::{Capture, workload};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn allocations(work: impl FnOnce()) -> usize {
    let region = Region::new(HEAP);
    work();
    region.change().allocations + region.change().reallocations
}

/// The same traffic several times over, with flows that end between, and some segments out of order.
fn rounds(count: usize) -> Capture {
    let all = [workload::web(20), workload::chatty(100), workload::fix(4)];
    let mut frames: Vec<_> = all.into_iter().flat_map(|capture| capture.packets).map(|p| p.frame).collect();
    (0..frames.len() - 5).step_by(37).for_each(|at| frames.swap(at, at + 5));
    (0..count).fold(Capture::of([]), |capture, _| capture.then(frames.clone()).wait(4000))
}

fn engine() -> Builder {
    let log = EveLog::new().matches(&Patterns::new([r"items/\d+7 ", "55=ACME"]).unwrap());
    Engine::builder().module(move |_| log.clone()).output(std::io::sink())
}

#[test]
fn nothing_is_allocated_for_a_packet() {
    let (mut capture, mut pipeline) = (rounds(8), engine().into_pipeline().unwrap());
    let round = capture.packets.len() / 8;
    let counts: Vec<usize> = (capture.packets.chunks_mut(round))
        .map(|packets| {
            allocations(|| {
                for packet in packets {
                    pipeline.feed(Timestamp::from_nanos(packet.time.as_nanos() as u64), &mut packet.frame);
                }
            })
        })
        .collect();
    assert!(counts[0] > 0 && counts[7] == 0, "{counts:?}");

    // With threads, buffers grow to what the timing happens to need, so the count is only bounded.
    for dispatch in [Dispatch::SelfService, Dispatch::Hash, Dispatch::Shortest] {
        let [short, long] = [10, 50].map(|count| {
            let source = PcapFile::from_bytes(rounds(count).pcap()).unwrap();
            let engine = engine().pipelines(2).dispatch(dispatch);
            allocations(|| drop(engine.run(source).unwrap()))
        });
        assert!(long < short + 40 * round / 100, "{dispatch:?}: {short} and then {long}");
    }
}
