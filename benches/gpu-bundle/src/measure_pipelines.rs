//! How the engine scales on this machine's cores, without a device.

use std::sync::Arc;

use anyhow::{Result, ensure};
use flowmill::modules::EveLog;
use flowmill::{Engine, PcapFile};
use flowmill_traffic::{Capture, workload};

use crate::figures::{Gaps, best_seconds};

const PIPELINES: [usize; 6] = [1, 2, 4, 8, 12, 16];

/// Millions of packets a second, with every protocol parsed and every event written.
fn rate(file: &Arc<[u8]>, packets: usize, pipelines: usize) -> Result<f64> {
    let cores = std::thread::available_parallelism()?.get();
    ensure!(pipelines <= cores, "this machine has {cores} cores");
    let seconds = best_seconds(|| {
        let engine = Engine::builder().pipelines(pipelines).module(|_| EveLog::new()).output(std::io::sink());
        Ok(engine.run(PcapFile::from_bytes(file.clone())?).map(drop)?)
    })?;
    Ok(packets as f64 / seconds / 1e6)
}

/// Each capture has about so many `bytes`.
pub fn all(bytes: usize, gaps: &mut Gaps) {
    type Workload = fn(u32) -> Capture;
    println!("\nPipelines on the CPU with the event log, in millions of packets a second");
    println!("traffic{}", PIPELINES.map(|count| format!("{count:8}")).concat());
    let workloads: [(&str, Workload); 3] =
        [("web", workload::web), ("chatty", workload::chatty), ("fix", workload::fix)];
    for (name, workload) in workloads {
        let bytes_of_flow = workload(100).pcap().len() / 100;
        let capture = workload(bytes.div_ceil(bytes_of_flow) as u32);
        let file: Arc<[u8]> = capture.pcap().into();
        let cells =
            PIPELINES.map(|count| format!("{:>8}", gaps.cell(rate(&file, capture.packets.len(), count), 2)));
        println!("{name:7}{}", cells.concat());
    }
}
