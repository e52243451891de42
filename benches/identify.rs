//! What identification costs a flow that it never recognises, and how that changes with more protocols.

use std::sync::Arc;
use std::time::{Duration, Instant};

use flowmill::{Builder, Detector, Engine, PcapFile, Probe, Signature};
use flowmill_benches::print_ratio;
use flowmill_traffic::workload;

const FLOWS: u32 = 5000;

fn run(builder: Builder, file: &Arc<[u8]>) -> Duration {
    let (source, start) = (PcapFile::from_bytes(file.clone()).expect("a capture"), Instant::now());
    builder
        .pipelines(1)
        .limits(|limits| limits.flows = FLOWS as usize)
        .on_flow_end(|_| {})
        .run(source)
        .expect("a run");
    start.elapsed()
}

fn main() {
    let (file, count) = (workload::noise(FLOWS).pcap().into(), Engine::builder().protocols().count());
    let names: Vec<&str> = (0..count).map(|index| &*format!("made-up-{index}").leak()).collect();
    let doubled = || {
        (0u8..).zip(&names).fold(Engine::builder(), |builder, (index, name)| {
            let magic = [index.wrapping_mul(37), index, 0x5A];
            builder.detector(Detector::new(
                name,
                [Signature::stream(magic), Signature::datagram(magic)],
                |_| Probe::No,
            ))
        })
    };
    let name = format!("identify, speed with {} protocols against {count}", 2 * count);
    print_ratio(&name, || run(doubled(), &file), || run(Engine::builder(), &file));
}
