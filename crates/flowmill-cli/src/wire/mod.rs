//! `flowmill live` and `flowmill inline`.

mod metrics;
mod operator;

use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use flowmill::live::{AfPacket, NfQueue, Xdp};
use flowmill::modules::{Cipher, Rewriter};
use flowmill::{Builder, CaptureError, CaptureFault, Limit, Source};

use crate::args::Common;
use crate::args::wire::{Driver, Inline, Live, Operation, Verdicts};
use crate::outputs::Rotation;
use crate::sensor::{self, Sensor, Stance};
use crate::{BadUsage, signals, tell, warn};
use operator::Operator;

/// How long a sensor that has been stopped waits for Kafka.
const LAST_WAIT: Duration = Duration::from_secs(10);

pub fn live(options: &Live) -> Result<()> {
    let (interface, operation) = (&options.interface, &options.operation);
    let driver =
        options.driver.unwrap_or(if options.bpf.is_some() { Driver::Pcap } else { Driver::AfPacket });
    if driver != Driver::Pcap && options.bpf.is_some() {
        bail!(BadUsage("--bpf needs the pcap driver; try --filter".into()));
    }
    if driver != Driver::Xdp && operation.symmetric {
        bail!(BadUsage("--symmetric needs the xdp driver".into()));
    }
    let (start, builder) = Start::new(&options.common, Stance::Watching, options.shard, operation)?;
    let builder = builder.interface_name(interface);
    match driver {
        Driver::AfPacket => {
            let source = match options.common.engine.pipelines {
                Some(count) => AfPacket::with_rings(interface, count.into())?,
                None => AfPacket::open(interface)?,
            };
            let rings = source.rings();
            let what = format!("watching {interface} through AF_PACKET, on {rings} ring{}", plural(rings));
            start.run(builder, |builder| builder, source, &what)
        }
        Driver::Xdp => {
            let open = if operation.take_interface { Xdp::take } else { Xdp::open };
            let (xdp, how) = describe(open(interface), operation)?;
            start.run(builder, |builder| builder, xdp, &format!("watching {interface} {how}"))
        }
        #[cfg(feature = "pcap")]
        Driver::Pcap => {
            let source =
                flowmill::live::Libpcap::open_filtered(interface, options.bpf.as_deref().unwrap_or(""))?;
            start.run(builder, |builder| builder, source, &format!("watching {interface} through libpcap"))
        }
        #[cfg(not(feature = "pcap"))]
        Driver::Pcap => bail!("this build has no libpcap; build with `--features pcap`"),
    }
}

pub fn inline(options: &Inline) -> Result<()> {
    let (verdicts, operation) = (&options.verdicts, &options.operation);
    let mut policies = Vec::new();
    for &limit in Limit::ALL {
        policies.extend(verdicts.is_open(limit).map_err(BadUsage)?.map(|is_open| (limit, is_open)));
    }
    let leaks = |&&(limit, is_open): &&(Limit, bool)| {
        is_open && matches!(limit, Limit::Fragments | Limit::Decoding | Limit::Overload)
    };
    if let Some((limit, _)) = policies.iter().find(leaks).filter(|_| verdicts.cipher_key.is_some()) {
        bail!(BadUsage(format!(
            "with --cipher-key, `{limit}` must not fail open, since packets would pass in the clear"
        )));
    }
    let (rewriter, cipher) =
        (rewriter(verdicts)?, verdicts.cipher_key.as_ref().map(Cipher::from_file).transpose()?);
    let (mut start, builder) =
        Start::new(&options.common, Stance::Inline { is_dry_run: verdicts.dry_run }, None, operation)?;
    (start.is_lenient, start.key) =
        (!policies.contains(&(Limit::Output, false)), verdicts.cipher_key.as_deref());
    let mut builder =
        policies.into_iter().fold(builder, |builder, (limit, is_open)| builder.fail_open(limit, is_open));
    if let Some(count) = verdicts.replies_per_second {
        builder = builder.limits(|limits| limits.replies_per_second = count as usize);
    }
    let add_last = |builder: Builder| {
        cipher.into_iter().fold(rewriter.into_iter().fold(builder, sensor::add), sensor::add)
    };
    let dry = if verdicts.dry_run { ", as a dry run" } else { "" };
    match (options.nfqueue, &options.interfaces[..]) {
        (None, [first, second]) => {
            let open = if operation.take_interface { Xdp::take_bridge } else { Xdp::bridge };
            let (xdp, how) = describe(open(first, second), operation)?;
            start.run(builder, add_last, xdp, &format!("bridging {first} and {second} {how}{dry}"))
        }
        (number, _) => {
            let number = number.unwrap_or(0);
            let queue = NfQueue::open(number)?;
            queue.warnings().iter().for_each(warn);
            start.run(builder, add_last, queue, &format!("deciding on NFQUEUE {number}{dry}"))
        }
    }
}

fn rewriter(options: &Verdicts) -> Result<Option<Rewriter>> {
    let Verdicts { mark, dscp, map_address, map_port, ttl, .. } = options;
    let mut rewriter = ttl.iter().fold(Rewriter::new(), |rewriter, &ttl| rewriter.ttl(ttl));
    rewriter = mark.iter().fold(rewriter, |rewriter, (protocol, mark)| rewriter.mark(protocol, *mark));
    rewriter = dscp.iter().fold(rewriter, |rewriter, (protocol, class)| rewriter.dscp(protocol, *class));
    rewriter = map_port.iter().fold(rewriter, |rewriter, &(from, to)| rewriter.map_port(from, to));
    for (from, to) in map_address {
        rewriter =
            rewriter.map_address(from, to).map_err(|error| BadUsage(format!("--map-address: {error}")))?;
    }
    Ok((mark.len() + dscp.len() + map_address.len() + map_port.len() > 0 || ttl.is_some())
        .then_some(rewriter))
}

fn describe(opened: Result<Xdp, CaptureError>, operation: &Operation) -> Result<(Xdp, String)> {
    let xdp = opened.map_err(|error| match error.fault() {
        CaptureFault::InUse(_) => anyhow!(
            "{error}; use `live` without --driver or `inline --nfqueue`, or if that is meant, --take-interface"
        ),
        _ => error.into(),
    })?;
    xdp.warnings().iter().for_each(warn);
    let queues = xdp.queues();
    let mode = if xdp.is_zero_copy() { "zero-copy" } else { "copy" };
    let how = format!("through AF_XDP, on {queues} queue{} in {mode} mode", plural(queues));
    Ok((xdp.symmetric(operation.symmetric), how))
}

fn plural(count: usize) -> &'static str {
    if count == 1 { "" } else { "s" }
}

/// All that can be made ready before packets start to wait.
struct Start<'a> {
    sensor: Sensor<'a>,
    operation: &'a Operation,
    listener: Option<TcpListener>,
    hangup: Arc<AtomicBool>,
    is_lenient: bool,
    key: Option<&'a Path>,
}

impl<'a> Start<'a> {
    fn new(
        options: &'a Common,
        stance: Stance,
        shard: Option<(u16, u16)>,
        operation: &'a Operation,
    ) -> Result<(Self, Builder)> {
        let hangup = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(signal_hook::consts::SIGHUP, hangup.clone())
            .context("cannot handle signals")?;
        let bind = |address| TcpListener::bind(address).context(format!("cannot serve metrics on {address}"));
        let listener = operation.metrics.map(bind).transpose()?;
        let (sensor, builder) = Sensor::load(options, stance, shard)?;
        Ok((Self { sensor, operation, listener, hangup, is_lenient: true, key: None }, builder))
    }

    fn run(
        mut self,
        builder: Builder,
        add_last: impl FnOnce(Builder) -> Builder,
        source: impl Source,
        what: &str,
    ) -> Result<()> {
        self.sensor.rotation = Some(Rotation {
            bytes: self.operation.dump_size.map(|mebibytes| u64::from(mebibytes) << 20),
            age: self.operation.dump_seconds.map(|seconds| Duration::from_secs(seconds.into())),
        });
        let (builder, outputs) = self.sensor.equip(builder, self.key.as_slice(), self.is_lenient)?;
        let stop = signals::stop_flag().context("cannot handle signals")?;
        let (mut builder, options, started) =
            (add_last(builder).stop_on(stop), self.sensor.options, Instant::now());
        let mut operator =
            Operator::new(&mut self.sensor, self.operation, builder.monitor(), &outputs, self.hangup);
        if let Some(listener) = self.listener {
            tell(format_args!("flowmill: metrics are at http://{}/metrics", listener.local_addr()?));
            metrics::serve(listener, operator.gauge())?;
        }
        tell(format_args!("flowmill: {what}"));
        let ran = operator.attend(|| sensor::run(builder, source, options));
        let ran = ran.map(|(report, failure)| (operator.log_stats(report), failure));
        let (elapsed, stopped) = (started.elapsed(), Instant::now());
        let delivered = outputs.log.finish(|| stopped.elapsed() < LAST_WAIT);
        let (report, failure) = ran?;
        let totals = self.sensor.totals(&outputs, report);
        self.sensor.conclude(outputs, &totals, elapsed, failure)?;
        Ok(delivered?)
    }
}
