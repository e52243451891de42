//! The CPU's side: an inline pipeline of the modules' twins.

use flowmill_core::{Context, Error, Interest, Limit, Module, Packet, Verdict};
use flowmill_engine::{Builder, Pipeline};
use flowmill_packet::{Timestamp, Transport};

use crate::layout::{Ends, fate};
use crate::ledger::Entry;
use crate::module::StandIn;
use crate::twin::{Exchange, Hosted, Import};
use crate::{DeviceModule, Finding, Verdicts, replay};

/// The module of a pipeline that only finds out which flow a packet is of, through tunnels and fragments.
#[derive(Default)]
struct Scout(Option<Ends>);

impl Module for Scout {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().packets()
    }

    fn on_packet(&mut self, cx: &mut Context<'_, Self>, _: &Packet<'_>) -> Verdict {
        let is_devices = matches!(cx.flow.transport(), Transport::TCP | Transport::UDP);
        self.0 = is_devices.then(|| Ends::new(cx.flow.transport(), [cx.flow.client(), cx.flow.server()]));
        Verdict::Pass
    }
}

pub(crate) struct Host {
    modules: Vec<DeviceModule>,
    pipeline: Pipeline,
    scout: Pipeline,
    pub exchange: Exchange,
    /// The frame that is being inspected.
    frame: Vec<u8>,
    now: Timestamp,
}

fn chain(modules: &[DeviceModule], exchange: &Exchange) -> Builder {
    let (first, mut first_word) = (exchange.clone(), 0);
    let mut builder = Builder::without_parsers().inline(true).module(move |_| first.clone());
    for (index, module) in modules.iter().enumerate() {
        builder = match module.stand_in.clone() {
            StandIn::Firewall(firewall) => builder.module(move |_| firewall.clone()),
            StandIn::Cipher(cipher) => builder.module(move |_| cipher.clone()),
            StandIn::Twin(twin) => {
                let hosted =
                    Hosted { module: module.clone(), twin, index, first_word, exchange: exchange.clone() };
                builder.module(move |_| hosted.clone())
            }
        };
        first_word += module.words();
    }
    builder
}

fn import(pipeline: &mut Pipeline, exchange: &Exchange, now: Timestamp, entry: Entry) {
    let (frames, verdict) = replay::script(&entry);
    let (count, more_packets) = (frames.len(), i64::from(entry.connection.packets) - frames.len() as i64);
    exchange.lock().import = Some(Import { words: entry.words, more_packets, ..Import::default() });
    for (number, mut frame) in (1..).zip(frames) {
        exchange
            .lock()
            .import
            .iter_mut()
            .filter(|_| number == count)
            .for_each(|import| import.verdict = verdict);
        pipeline.feed(now, &mut frame);
    }
    exchange.lock().import = None;
}

/// Ends connections of the device's, so that what they waited with is inspected after its gaps.
fn end_flows(modules: &[DeviceModule], exchange: &Exchange, entries: Vec<Entry>) -> Result<(), Error> {
    if !entries.is_empty() {
        let mut pipeline =
            chain(modules, exchange).limits(|limits| limits.flows = entries.len()).into_pipeline()?;
        entries.into_iter().for_each(|entry| import(&mut pipeline, exchange, Timestamp::default(), entry));
        pipeline.finish()?;
    }
    Ok(())
}

/// The findings that came of flows' ends, in an order that does not depend on where they were inspected.
fn of_ended_flows(exchange: &Exchange) -> Vec<Finding> {
    let mut findings = std::mem::take(&mut exchange.lock().findings);
    findings.sort_by_key(|finding| (finding.client, finding.server));
    findings
}

impl Host {
    pub(crate) fn new(modules: Vec<DeviceModule>, shared_room: usize) -> Result<Self, Error> {
        let exchange = Exchange::default();
        exchange.lock().shared_room = shared_room;
        let pipeline = chain(&modules, &exchange).into_pipeline()?;
        let scout = Builder::without_parsers()
            .inline(true)
            .fail_open(Limit::Flows, true)
            .limits(|limits| limits.flows = 1)
            .module(|_| Scout::default())
            .into_pipeline()?;
        Ok(Self { modules, pipeline, scout, exchange, frame: Vec::new(), now: Timestamp::default() })
    }

    pub(crate) fn modules(&self) -> &[DeviceModule] {
        &self.modules
    }

    /// The flow of a frame, if that could be on the device. Each fragment must come here once, in order.
    pub(crate) fn scout(&mut self, frame: &[u8], second: u64) -> Option<Ends> {
        frame.clone_into(&mut self.frame);
        self.scout.feed(Timestamp::from_secs(second), &mut self.frame);
        self.scout.module::<Scout>()?.0.take()
    }

    pub(crate) fn take_over(&mut self, entry: Entry) {
        import(&mut self.pipeline, &self.exchange, self.now, entry);
    }

    /// Inspects the packet `number`, and returns it as it is to be sent on.
    pub(crate) fn inspect(&mut self, number: u64, frame: &[u8], verdicts: &mut Verdicts) -> &[u8] {
        frame.clone_into(&mut self.frame);
        self.exchange.lock().packet = Some(number);
        let own = self.frame.as_ptr();
        let release = |sent: &[u8]| verdicts.released.extend((sent.as_ptr() != own).then(|| sent.to_vec()));
        let outcome = self.pipeline.forward(self.now, &mut self.frame, release);
        let mut exchange = self.exchange.lock();
        exchange.packet = None;
        verdicts.findings.append(&mut exchange.findings);
        verdicts.outcomes.push(outcome);
        verdicts.replies.extend(self.pipeline.replies().iter().map(|reply| (number, reply.clone())));
        &self.frame
    }

    /// Follows the packet `number` of a connection that the device has dropped, for the resets that it draws. The packet
    /// gets the `fate` that it had there, and no twin sees it.
    pub(crate) fn follow(&mut self, number: u64, frame: &[u8], fate: u32, verdicts: &mut Verdicts) {
        let import = match fate {
            fate::DROPPED => Import { verdict: Verdict::DropPacket, ..Import::default() },
            fate::CUT_AS_PACKET => Import { verdict: Verdict::DropFlow, ..Import::default() },
            fate::CUT_AS_STREAM => Import { stream_verdict: Verdict::DropFlow, ..Import::default() },
            _ => Import::default(),
        };
        frame.clone_into(&mut self.frame);
        self.exchange.lock().import = Some(import);
        self.pipeline.feed(self.now, &mut self.frame);
        self.exchange.lock().import = None;
        verdicts.replies.extend(self.pipeline.replies().iter().map(|reply| (number, reply.clone())));
    }

    /// Enters the second `now`, in which the device's connections `expired` end.
    pub(crate) fn advance(
        &mut self,
        now: Timestamp,
        expired: Vec<Entry>,
        verdicts: &mut Verdicts,
    ) -> Result<(), Error> {
        self.now = now;
        self.pipeline.advance(now);
        end_flows(&self.modules, &self.exchange, expired)?;
        verdicts.findings.extend(of_ended_flows(&self.exchange));
        Ok(())
    }

    /// Ends its own flows and those of the device's.
    pub(crate) fn finish(self, rest: Vec<Entry>) -> Result<Vec<Finding>, Error> {
        self.pipeline.finish()?;
        end_flows(&self.modules, &self.exchange, rest)?;
        Ok(of_ended_flows(&self.exchange))
    }
}

#[cfg(test)]
mod tests {
    use flowmill_match::Patterns;
    use flowmill_packet::tcp_flags::{ACK, SYN};
    use flowmill_traffic::Tcp;

    use super::*;
    use crate::layout::Connection;

    #[test]
    fn a_stream_that_has_wrapped_goes_on_at_its_offset() {
        let module =
            DeviceModule::signatures(&Patterns::literals(["wheel"]).unwrap(), Verdict::Pass).unwrap();
        let ends =
            Ends::new(Transport::TCP, ["10.0.0.1:40000", "10.0.0.2:80"].map(flowmill_traffic::endpoint));
        let connection = Connection {
            ends,
            next: [3 << 32, 0],
            base: [1001, 5001],
            acked: [1001, 5001],
            flags: [SYN | ACK; 2],
            packets: 9,
            ..Default::default()
        };
        let (mut host, mut verdicts) = (Host::new(vec![module], 0).unwrap(), Verdicts::default());
        host.take_over(Entry { connection, words: vec![0; 2], kept: Default::default() });
        host.inspect(0, &Tcp::midstream(80).client("a wheel").take()[0], &mut verdicts);
        assert_eq!(verdicts.findings.iter().map(|found| found.end).collect::<Vec<_>>(), [(3 << 32) + 7]);
    }
}
