//! Writes a line of CSV for each flow, with the features that classifiers of traffic use: the sizes of its first
//! packets and the gaps between them, its round-trip time, and its losses.
//!
//! `cargo run --example flow_features -- examples/captures/sample.pcap`

mod place;

use flowmill::Direction::{ToClient, ToServer};
use flowmill::{Context, Engine, Interest, Module, Packet, Timestamp, Verdict};

const COLUMNS: &str = "start,transport,client,server,protocol,bytes_up,bytes_down,\
                       rtt_us,retransmissions_up,retransmissions_down,sizes,gaps_us";
const FIRST_PACKETS: usize = 16;

struct Features;

impl Module for Features {
    /// The time and the size of the first packets with new payload. Those from the server have negative sizes.
    type FlowState = Vec<(Timestamp, i64)>;

    fn interest(&self) -> Interest {
        Interest::flows().packets().protocols().tcp_metrics().passively()
    }

    fn on_packet(&mut self, cx: &mut Context<'_, Self>, packet: &Packet<'_>) -> Verdict {
        let size = packet.payload().len() as i64;
        if size > 0 && !packet.is_retransmission() && cx.state.len() < FIRST_PACKETS {
            cx.state.push((cx.time, if packet.direction() == ToServer { size } else { -size }));
        }
        Verdict::Pass
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        let flow = cx.flow;
        let metrics = cx.tcp_metrics();
        let rtt = metrics.and_then(|metrics| metrics.round_trip_time());
        let retransmissions =
            |direction| metrics.map(|metrics| metrics.retransmissions(direction).to_string());
        let sizes: Vec<String> = cx.state.iter().map(|(_, size)| size.to_string()).collect();
        let gaps: Vec<String> =
            cx.state.windows(2).map(|pair| (pair[1].0 - pair[0].0).as_micros().to_string()).collect();
        let columns: [String; 12] = [
            format!("{:.6}", flow.first_seen()),
            flow.transport().to_string(),
            flow.client().to_string(),
            flow.server().to_string(),
            flow.protocol().unwrap_or_default().into(),
            flow.bytes(ToServer).to_string(),
            flow.bytes(ToClient).to_string(),
            rtt.map(|rtt| rtt.as_micros().to_string()).unwrap_or_default(),
            retransmissions(ToServer).unwrap_or_default(),
            retransmissions(ToClient).unwrap_or_default(),
            sizes.join(" "),
            gaps.join(" "),
        ];
        cx.output.line(columns.join(","));
    }
}

fn main() -> anyhow::Result<()> {
    let place: Vec<String> = std::env::args().skip(1).collect();
    println!("{COLUMNS}");
    place::run(Engine::builder().module(|_| Features), &place)
}
