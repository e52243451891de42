//! Calls that a module asks for.

use std::time::Duration;

use flowmill::Direction::ToServer;
use flowmill::testing::Conversation;
use flowmill::*;
use flowmill_traffic::workload;

use super::{Call, deciding, scripted};
use crate::support::{Shared, source};

#[test]
fn a_timer_fires_on_a_silent_flow_with_its_state_and_its_verdict_holds() {
    let engine = deciding(|cx, call| {
        if matches!(call, Call::Timer) {
            *cx.state += 1;
            cx.output.line((cx.time - cx.flow.first_seen()).as_millis());
        }
        if matches!(call, Call::Start | Call::Timer) && *cx.state < 3 {
            cx.wake_after(Duration::from_secs(9));
            cx.wake_after(Duration::from_millis(100));
        }
        if *cx.state == 3 { Verdict::DropFlow } else { Verdict::Pass }
    });
    let conversation = Conversation::udp(7).client("a").wait(Duration::from_millis(250)).client("b");
    let transcript = conversation
        .wait(Duration::from_millis(250))
        .client("c")
        .wait(Duration::from_secs(20))
        .run(engine)
        .unwrap();
    assert_eq!(
        (&transcript.output[..], &transcript.received(ToServer)[..]),
        (&b"100\n200\n300\n"[..], &b"ab"[..])
    );
}

#[test]
fn a_timer_ends_with_its_flow() {
    let engine = scripted(|cx, call| match call {
        Call::Start | Call::End if cx.flow.packets(ToServer) == 1 && cx.flow.bytes(ToServer) == 29 => {
            cx.wake_after(Duration::from_secs(100))
        }
        Call::Timer => panic!("the flow has ended"),
        _ => {}
    });
    let half = Duration::from_secs(70);
    let transcript =
        Conversation::udp(7).client("a").wait(half).client("bb").wait(half).wait(half).run(engine).unwrap();
    assert_eq!(transcript.report.flows, 2);
}

#[test]
fn timers_have_the_same_places_on_any_number_of_pipelines() {
    let capture =
        workload::chatty(200).wait(2).then(workload::fix(2).packets.into_iter().map(|packet| packet.frame));
    let [one, three] = [1, 3].map(|pipelines| {
        let output = Shared::default();
        let engine = scripted(|cx, call| {
            if matches!(call, Call::Start | Call::Timer) {
                cx.output.line(format_args!("{} {}", cx.time, cx.flow));
                cx.wake_after(Duration::from_micros(300));
            }
        });
        engine.pipelines(pipelines).output(output.clone()).run(source(&capture)).unwrap();
        output.text()
    });
    assert!(one.lines().count() > 600 && one == three, "{}", one.lines().count());
}
