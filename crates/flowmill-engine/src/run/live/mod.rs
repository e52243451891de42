//! A run on the wire. Each thread is a pipeline, and most also read a port.
//!
//! A frame goes to the pipeline that owns its flow and comes back to its port with its verdict. Only its
//! handle travels, and each inbox keeps order, so the packets of one direction leave as they came.

mod clock;
mod mesh;
mod ports;
mod reorder;
mod worker;

use std::sync::Arc;

use flowmill_capture::live::PacketIo;
use flowmill_core::{Error, Limit};

use super::threads::{Finished, run_pipelines};
use crate::builder::Builder;
use crate::control::Control;
use crate::ingress::Share;
use crate::output::Merger;
use clock::Clock;
use mesh::Mesh;
use ports::Ports;
use worker::{Layout, LiveWorker, PARKED_PACKETS};

/// By default each has a pipeline.
const MOST_PORTS: usize = 256;

pub(super) fn run(
    builder: &mut Builder,
    wire: &mut dyn PacketIo,
    control: &Arc<Control>,
) -> Result<Finished, Error> {
    let nature = wire.nature();
    builder.policy.is_inline = nature.is_inline;
    builder.policy.may_forward = nature.is_inline;
    builder.check()?;
    let mut ports = wire.ports();
    if !(1..=MOST_PORTS).contains(&ports.len()) {
        return Err(Error::Config(format!(
            "a source must have from 1 to {MOST_PORTS} ports, not {}",
            ports.len()
        )));
    }
    builder.limits.held_packets = builder.limits.held_packets.min(PARKED_PACKETS);
    let policy = builder.policy;
    let count = builder.pipelines.unwrap_or(ports.len());
    if nature.is_symmetric && count != ports.len() {
        let queues = ports.len();
        return Err(Error::Config(format!(
            "with a symmetric hash, {queues} queues need as many pipelines, not {count}"
        )));
    }
    let sheds = nature.is_inline && (policy.is_open(Limit::Overload) || policy.is_dry_run);
    if sheds {
        ports.iter_mut().try_for_each(|port| port.fail_open())?;
    }
    let layout = Layout {
        readers: count.min(ports.len()),
        keeps_own: nature.is_symmetric || count == 1,
        reorders: ports.len() > 1 && nature.has_stamps && !nature.is_symmetric,
    };
    let mut shares: Vec<Ports<'_>> =
        (0..count).map(|index| Ports::new(Share { index, count }, sheds)).collect();
    ports.into_iter().enumerate().for_each(|(index, port)| shares[index % count].add(port));
    let mesh = Mesh::new(count).map_err(Error::Thread)?;
    let clock = Clock::start();
    let router = builder.router(count, nature.is_symmetric);
    let mut workers: Vec<LiveWorker<'_, '_>> = Vec::new();
    for (index, (ports, node)) in shares.into_iter().zip(mesh.nodes()).enumerate() {
        let joiners = if nature.is_symmetric { Share::ALL } else { Share { index, count: layout.readers } };
        let mut triage = builder.triage(nature.link, joiners, true);
        triage.largest_packet = nature.largest_packet;
        let clock = clock.of(Share { index, count });
        workers.push(LiveWorker::new(layout, ports, node, triage, router.clone(), clock));
    }
    Ok(run_pipelines(builder, workers, Merger::for_wire(policy.is_open(Limit::Output), control), control))
}
