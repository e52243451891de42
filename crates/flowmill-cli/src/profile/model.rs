//! From what the stages cost to what a number of pipelines can do.

use flowmill::Dispatch;
use flowmill::probe::SHARES;

/// In the order of [`Costs::stages`].
pub const STAGES: [&str; 9] =
    ["read", "dispatch", "ring", "decode", "flow", "identify", "parse", "match", "output"];

/// Seconds of one core for a packet.
#[derive(Default)]
pub struct Costs {
    pub stages: [f64; 9],
    /// The part of the output that one thread does for all pipelines.
    pub writing: f64,
    /// The packets in each of the [`SHARES`] of the flows.
    pub shares: Vec<u64>,
    /// Whether a thread of its own reads the capture, so that pipelines cannot read for themselves.
    pub is_streamed: bool,
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub pipelines: usize,
    pub dispatch: Dispatch,
    /// Packets a second.
    pub rate: f64,
    pub bottleneck: &'static str,
}

impl Costs {
    /// The part of the packets that the busiest of so many pipelines gets.
    fn busiest(&self, pipelines: usize) -> f64 {
        let own = |index: usize| {
            self.shares[index * SHARES / pipelines..(index + 1) * SHARES / pipelines].iter().sum::<u64>()
        };
        (0..pipelines).map(own).max().unwrap_or(0) as f64 / self.shares.iter().sum::<u64>().max(1) as f64
    }

    /// The slowest thread sets the rate, unless all together need more than the `cores` can give.
    pub fn predict(&self, pipelines: usize, dispatch: Dispatch, cores: usize) -> Plan {
        let [read, choice, ring, decode, flow, identify, parse, matching, output] = self.stages;
        let (reader, read) = if self.is_streamed { (read, 0.0) } else { (0.0, read) };
        let front = read + decode + if pipelines > 1 { choice } else { 0.0 };
        let (is_dispatched, busiest) = (pipelines > 1 && dispatch == Dispatch::Hash, self.busiest(pipelines));
        let (dispatcher, each, ring) =
            if is_dispatched { (front + ring, 0.0, ring) } else { (0.0, front, 0.0) };
        let own = [
            (flow, "flow"),
            (identify, "identify"),
            (parse, "parse"),
            (matching, "match"),
            (output - self.writing, "output"),
            (ring, "ring"),
        ];
        let work: f64 = own.iter().map(|stage| stage.0).sum();
        let largest = |a: (f64, &'static str), b: (f64, &'static str)| if b.0 > a.0 { b } else { a };
        let repeated = (each, "read and decode, which each pipeline does for every packet");
        let hottest = own.map(|(cost, name)| (cost * busiest, name)).into_iter().fold(repeated, largest).1;
        let all = reader + dispatcher + each * pipelines as f64 + work + self.writing;
        let (seconds, bottleneck) = [
            (reader, "read, on the thread that decompresses"),
            (dispatcher, "the dispatcher's thread"),
            (self.writing, "output, on the thread that writes it"),
            (all / cores as f64, hottest),
        ]
        .into_iter()
        .fold((each + work * busiest, hottest), largest);
        Plan { pipelines, dispatch, rate: 1.0 / seconds.max(1e-12), bottleneck }
    }

    pub fn modes(&self) -> &'static [Dispatch] {
        if self.is_streamed { &[Dispatch::Hash] } else { &[Dispatch::SelfService, Dispatch::Hash] }
    }

    /// The fewest pipelines that come within a twentieth of the best that `cores` can do. A dispatcher
    /// must have one to itself, as the pipelines wait whenever it does.
    pub fn advise(&self, cores: usize) -> Plan {
        let plans = || {
            (1..=cores.min(256))
                .flat_map(|count| self.modes().iter().map(move |&mode| self.predict(count, mode, cores)))
                .filter(|plan| plan.dispatch != Dispatch::Hash || plan.pipelines < cores)
        };
        let best = plans().map(|plan| plan.rate).fold(0.0, f64::max);
        plans()
            .find(|plan| plan.rate >= 0.95 * best)
            .unwrap_or_else(|| self.predict(1, Dispatch::Hash, cores))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn costs() -> Costs {
        Costs {
            stages: [8.0, 1.0, 1.0, 1.0, 10.0, 0.0, 60.0, 0.0, 15.0],
            writing: 5.0,
            shares: vec![1; SHARES],
            is_streamed: false,
        }
    }

    #[test]
    fn the_slowest_thread_or_the_cores_set_the_rate() {
        let predict = |count, mode, cores| {
            Some(costs().predict(count, mode, cores))
                .map(|plan| ((1.0 / plan.rate).round(), plan.bottleneck))
                .unwrap()
        };
        assert_eq!(predict(1, Dispatch::SelfService, 8), (89.0, "parse"));
        assert_eq!(predict(4, Dispatch::SelfService, 8), (30.0, "parse"));
        assert_eq!(predict(4, Dispatch::SelfService, 1), (125.0, "parse"));
        assert_eq!(predict(16, Dispatch::Hash, 32), (11.0, "the dispatcher's thread"));
    }

    #[test]
    fn more_pipelines_are_not_advised_for_one_flow_or_a_slow_writer() {
        let mut one_flow = Costs {
            shares: vec![0; SHARES],
            stages: [1.0, 0.0, 1.0, 0.0, 90.0, 0.0, 0.0, 0.0, 5.0],
            ..costs()
        };
        one_flow.shares[7] = 100;
        assert_eq!(one_flow.advise(16).pipelines, 1);
        let slow =
            Costs { stages: [1.0, 0.0, 0.0, 0.0, 90.0, 0.0, 0.0, 0.0, 40.0], writing: 40.0, ..costs() };
        assert_eq!(slow.advise(16).pipelines, 3);
    }
}
