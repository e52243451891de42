//! From what the stages cost to what a number of pipelines can do.

/// A number of pipelines whose equal shares of the flows stand in for those of any other.
pub const SHARES: usize = 240;

/// The names of [`Costs::stages`].
pub const STAGES: [&str; 8] = ["read", "decode", "dispatch", "flow", "identify", "parse", "match", "output"];

/// Seconds of one core for a packet.
#[derive(Default)]
pub struct Costs {
    /// Dispatching is what several pipelines do beyond one: choosing owners, and loading what another core has read.
    pub stages: [f64; 8],
    /// The part of the output that one thread does for all pipelines.
    pub writing: f64,
    /// The packets in each of the [`SHARES`] of the flows.
    pub shares: Vec<u64>,
    /// Whether a thread of its own decompresses the capture.
    pub is_streamed: bool,
    /// How much longer the same work takes on a core while another is busy too.
    pub contention: f64,
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub pipelines: usize,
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
    pub fn predict(&self, pipelines: usize, cores: usize) -> Plan {
        let [read, decode, dispatch, flow, identify, parse, matching, output] = self.stages;
        let decompressing = if self.is_streamed { read } else { 0.0 };
        // Whichever pipeline has time does this part, so it evens their loads out.
        let ingress = read - decompressing + decode + if pipelines > 1 { dispatch } else { 0.0 };
        let own = [
            (flow, "flow"),
            (identify, "identify"),
            (parse, "parse"),
            (matching, "match"),
            (output - self.writing, "output"),
        ];
        let work: f64 = own.iter().map(|stage| stage.0).sum();
        let largest = |a: (f64, &'static str), b: (f64, &'static str)| if b.0 > a.0 { b } else { a };
        let (_, costliest) = own.into_iter().fold((ingress, "read and decode"), largest);
        let (seconds, bottleneck) = [
            (work * self.busiest(pipelines), "the pipeline with the most packets"),
            (decompressing, "read, on the thread that decompresses"),
            (self.writing, "output, on the thread that writes it"),
            ((decompressing + ingress + work + self.writing) / cores as f64, costliest),
        ]
        .into_iter()
        .fold(((ingress + work) / pipelines as f64, costliest), largest);
        let slowdown = if pipelines.min(cores) > 1 { self.contention } else { 1.0 };
        Plan { pipelines, rate: 1.0 / (seconds * slowdown).max(1e-12), bottleneck }
    }

    /// The fewest pipelines that come within a twentieth of the best that `cores` can do.
    pub fn advise(&self, cores: usize) -> Plan {
        let plans = || (1..=cores.min(SHARES)).map(|count| self.predict(count, cores));
        let best = plans().map(|plan| plan.rate).fold(0.0, f64::max);
        plans().find(|plan| plan.rate >= 0.95 * best).unwrap_or_else(|| self.predict(1, cores))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn costs() -> Costs {
        Costs {
            stages: [8.0, 1.0, 3.0, 10.0, 0.0, 60.0, 0.0, 15.0],
            writing: 5.0,
            shares: vec![1; SHARES],
            is_streamed: false,
            contention: 1.0,
        }
    }

    #[test]
    fn the_slowest_thread_or_the_cores_set_the_rate() {
        let predict = |count, cores| {
            let plan = costs().predict(count, cores);
            ((1.0 / plan.rate).round(), plan.bottleneck)
        };
        assert_eq!(predict(1, 8), (89.0, "parse"));
        assert_eq!(predict(4, 8), (23.0, "parse"));
        assert_eq!(predict(4, 1), (97.0, "parse"));
        assert_eq!(predict(24, 32), (5.0, "output, on the thread that writes it"));
    }

    #[test]
    fn more_pipelines_are_not_advised_for_one_flow_or_a_slow_writer() {
        let mut one_flow =
            Costs { shares: vec![0; SHARES], stages: [1.0, 0.0, 1.0, 90.0, 0.0, 0.0, 0.0, 5.0], ..costs() };
        one_flow.shares[7] = 100;
        assert_eq!(one_flow.advise(16).pipelines, 1);
        let slow = Costs { stages: [1.0, 0.0, 0.0, 90.0, 0.0, 0.0, 0.0, 40.0], writing: 40.0, ..costs() };
        assert_eq!(slow.advise(16).pipelines, 3);
    }
}
