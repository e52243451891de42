//! A run on the wire. Each thread is a pipeline, and most also read a port.
//!
//! A frame goes to the pipeline that owns its flow and comes back to its port with its verdict. Only its
//! handle travels, and each ring keeps order, so the packets of one direction leave as they came.

mod clock;
mod lineup;
mod mesh;
mod ports;
mod station;

use flowmill_capture::live::Wire;

use super::{Control, Finished, supervise};
use crate::monitor::Post;
use crate::stages::front::Share;
use crate::stages::sorter::Sorter;
use crate::{Builder, Error, Limit};
use clock::Clock;
use mesh::Mesh;
use ports::Ports;
use station::{Layout, Station};

pub(super) fn run(builder: &mut Builder, wire: &mut dyn Wire, control: &Control) -> Result<Finished, Error> {
    let nature = wire.nature();
    (builder.policy.is_inline, builder.policy.may_forward) = (nature.is_inline, nature.is_inline);
    builder.check()?;
    let (mut ports, policy) = (wire.ports(), builder.policy);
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
        lines_up: ports.len() > 1 && nature.has_stamps && !nature.is_symmetric,
    };
    let mut shares: Vec<Ports<'_>> =
        (0..count).map(|index| Ports::new(Share { index, count }, sheds)).collect();
    ports.into_iter().enumerate().for_each(|(index, port)| shares[index % count].add(port));
    let (mesh, clock) = (Mesh::new(count).map_err(Error::Thread)?, Clock::start());
    Ok(supervise(builder, control, count, |builder, merger, threads| {
        for (index, (ports, node)) in shares.into_iter().zip(mesh.nodes()).enumerate() {
            let share = Share { index, count };
            let joiners =
                if nature.is_symmetric { Share::ALL } else { Share { index, count: layout.readers } };
            let mut sorter = Sorter::new(builder.front(Share::ALL), nature.link, policy, joiners);
            sorter.front.accepts_offloaded = true;
            sorter.largest_packet = nature.largest_packet;
            let worker = builder.worker(share)?;
            let (mut outlet, post) = (merger.outlet(&builder.sinks), Post::new(builder.monitor.as_ref()));
            outlet.is_lossy = policy.is_open(Limit::Output);
            let clock = clock.of(share);
            threads.spawn(format!("flowmill-{index}"), move || {
                Ok(Station::new(layout, ports, node, sorter, worker(outlet)?, clock).run(post, control))
            })?;
        }
        Ok(())
    }))
}
