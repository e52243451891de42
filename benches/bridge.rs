//! The AF_XDP bridge beside the kernel's, on the same two veth pairs. It needs Linux and root.
//!
//! The rate is that of 64-byte datagrams that cross while one thread sends as fast as it can. The latency is
//! half the round trip of a datagram: straight after the last, and after a silence in which the bridge sleeps.

#[cfg(not(target_os = "linux"))]
fn main() {
    println!("bridge: NOT RUN, since it needs Linux");
}

#[cfg(target_os = "linux")]
fn main() -> anyhow::Result<()> {
    match flowmill_traffic::lab::Host::try_new() {
        Ok(middle) => linux::compare(&middle),
        Err(reason) => {
            println!("bridge: NOT RUN, since it needs a network namespace: {reason}");
            Ok(())
        }
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::net::UdpSocket;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::thread;
    use std::time::{Duration, Instant};

    use anyhow::Result;
    use flowmill::Engine;
    use flowmill::live::Xdp;
    use flowmill_traffic::lab::Host;

    const ROUNDS: usize = 5;
    const TRIPS: usize = 1000;
    const SILENCE: Duration = Duration::from_millis(1);
    const FLOOD: Duration = Duration::from_secs(1);
    const PAYLOAD: [u8; 22] = [0; _];

    fn median(mut values: Vec<f64>) -> f64 {
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    }

    /// Thousands of packets a second that are sent and that cross, and microseconds one way, busy and quiet.
    fn measure([client, server]: &[Host; 2]) -> Result<[f64; 4]> {
        let [near, far] = [client, server].map(|host| host.within(|| UdpSocket::bind("0.0.0.0:7")));
        let (near, far) = (near?, far?);
        near.connect("10.9.0.2:7")?;
        far.connect("10.9.0.1:7")?;
        far.set_read_timeout(Some(Duration::from_secs(5)))?;
        near.set_read_timeout(Some(Duration::from_secs(5)))?;
        // One thread plays both ends, so that only the bridge has to be woken.
        let trip = |silence: Duration| {
            let mut taken = Duration::ZERO;
            for (from, to) in [(&near, &far), (&far, &near)] {
                let start = Instant::now();
                from.send(&PAYLOAD).and_then(|_| to.recv(&mut [0; 64]))?;
                taken += start.elapsed();
                thread::sleep(silence);
            }
            anyhow::Ok(taken.as_secs_f64() * 1e6 / 2.0)
        };
        let [busy, quiet] = [Duration::ZERO, SILENCE]
            .map(|silence| (0..TRIPS).map(|_| trip(silence)).collect::<Result<_>>().map(median));
        let (before, start, mut sent) = (server.count("wire", "rx_packets"), Instant::now(), 0);
        while start.elapsed() < FLOOD {
            sent += (0..64).filter(|_| near.send(&PAYLOAD).is_ok()).count();
        }
        let crossed = server.count("wire", "rx_packets") - before;
        Ok([
            sent as f64 / 1e3 / FLOOD.as_secs_f64(),
            crossed as f64 / 1e3 / FLOOD.as_secs_f64(),
            busy?,
            quiet?,
        ])
    }

    fn through_flowmill(middle: &Host, ends: &[Host; 2]) -> Result<[f64; 4]> {
        let (xdp, stop) = (middle.within(|| Xdp::bridge("west", "east"))?, Arc::new(AtomicBool::new(false)));
        thread::scope(|scope| {
            let engine = scope.spawn(|| Engine::builder().on_flow_end(|_| {}).stop_on(stop.clone()).run(xdp));
            let figures = measure(ends);
            stop.store(true, Relaxed);
            engine.join().expect("the engine's thread")?;
            figures
        })
    }

    pub fn compare(middle: &Host) -> Result<()> {
        let ends = Host::several();
        for ((name, end), number) in ["west", "east"].into_iter().zip(&ends).zip(1..) {
            middle.link(name, end, "wire", 1);
            end.sh(&format!("ip address add 10.9.0.{number}/24 dev wire"));
        }
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            middle.sh("ip link add switch up type bridge; ip link set west master switch; ip link set east master switch");
            let kernel = measure(&ends)?;
            middle.sh("ip link delete switch");
            rounds.push([kernel, through_flowmill(middle, &ends)?]);
        }
        for (index, name) in ["kernel", "flowmill"].into_iter().enumerate() {
            let [sent, crossed, busy, quiet] =
                [0, 1, 2, 3].map(|figure| median(rounds.iter().map(|round| round[index][figure]).collect()));
            println!(
                "bridge, {name:>8}: {crossed:.0} of {sent:.0} kpps cross; one way takes {busy:.1} µs, or after a silence {quiet:.1} µs"
            );
        }
        Ok(())
    }
}
