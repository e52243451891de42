//! What the module keeps for each flow and for its pipeline, and the view of both during one hook.

use flowmill_core::internal::{BufferStore, Captures};
use flowmill_core::{Context, Direction, Setup};
use flowmill_match::ScanScratch;
use foldhash::HashMap;

use super::Ids;
use super::bits::FlowBits;
use super::body::BodyProgress;
use super::evaluator::Evaluator;
use super::file::OpenFiles;
use super::scan::{Candidates, Scanner};
use super::shared::Shared;
use super::step::Scratch;
use super::stream::StreamProgress;
use super::window::WindowPool;
use crate::alert::AlertWriter;
use crate::compile::{Index, PortMemo, RuleId};
use crate::rule::Rule;

/// What [`Ids`] keeps for each flow.
#[derive(Default)]
#[repr(C)]
pub struct FlowState {
    pub(super) common: Common,
    pub(super) halves: [Half; 2],
}

/// The part of a flow's state that a packet without payload may need.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Common {
    pub bits: FlowBits,
    marks: Marks,
}

// Every flow has a state, even one that is a single SYN.
const _: () = assert!(size_of::<Common>() <= 64 && size_of::<FlowState>() <= 512);

#[derive(Default)]
pub(super) struct Marks {
    /// Who sent the latest piece of a stream.
    pub speaker: Option<Direction>,
    /// For each direction, whether its stream has come to ciphertext.
    pub is_encrypted: [bool; 2],
    /// Whether the streams that rules see are those that the flow's protocol carries.
    pub is_carrier: bool,
    /// For each direction, whether it has had a packet since the protocol is known.
    pub was_identified: [bool; 2],
    pub ports: PortMemo,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Half {
    pub stream: StreamProgress,
    pub body: BodyProgress,
}

/// What has been done in the present step.
#[derive(Default)]
pub(super) struct StepProgress {
    pub has_tried_packet: bool,
    pub has_streamed: bool,
    /// The stream's offset of the packet's payload, if the scanner has that with the matches for a body.
    pub covered_offset: Option<u64>,
    pub body_bytes: usize,
}

/// What a pipeline works with.
#[derive(Default)]
pub(super) struct Workspace {
    pub step: StepProgress,
    pub candidates: Candidates,
    /// One scanner is for payload, and one for bodies that are not a part of it.
    pub payload_scanner: Scanner,
    pub body_scanner: Scanner,
    pub scan_scratch: Box<ScanScratch>,
    pub windows: WindowPool,
    pub buffers: BufferStore,
    pub files: OpenFiles,
    /// The windows of a stream and of a body, each in one piece.
    pub joined_stream: Vec<u8>,
    pub joined_body: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Detection {
    pub scratch: Scratch,
    pub workspace: Workspace,
}

/// The work of one hook on one flow.
pub(super) struct Inspection<'a> {
    pub evaluator: Evaluator<'a>,
    pub work: &'a mut Workspace,
    pub captures: &'a Captures,
    pub marks: &'a mut Marks,
    pub halves: &'a mut [Half; 2],
    /// What a device has found in the packet's payload.
    pub prefiltered: Option<&'a [(u32, u32)]>,
}

impl Detection {
    pub(super) fn new(index: &Index, is_enforcing: bool, writer: AlertWriter, setup: &mut Setup<'_>) -> Self {
        let workspace = Workspace {
            candidates: Candidates::new(index),
            windows: WindowPool::new(setup.limits.look_back_bytes),
            ..Workspace::default()
        };
        let shared = setup.shared::<Shared>();
        shared.adopt(index);
        Self { scratch: Scratch::new(is_enforcing, shared, writer), workspace }
    }

    /// Goes on with other rules. Those that are in both sets, unchanged, keep waiting where they were.
    pub(super) fn switch(&mut self, old: &Index, new: &Index, flows: &mut [FlowState]) {
        let identity =
            |rule: &Rule| (rule.gid(), rule.sid(), rule.rev(), rule.scope as u8, rule.is_request_half);
        let ids: HashMap<_, RuleId> = new.rules.iter().map(identity).zip(0..).collect();
        let renumber = |id: RuleId| ids.get(&identity(old.rule(id))).copied();
        for flow in flows {
            flow.common.marks.ports = PortMemo::default();
            for Half { stream, body } in &mut flow.halves {
                stream.renumber(renumber);
                body.renumber(renumber);
            }
        }
        self.workspace.files.renumber(renumber);
        self.workspace.candidates = Candidates::new(new);
        self.scratch.shared.adopt(new);
    }

    #[inline(always)]
    pub(super) fn open<'a>(&'a mut self, index: &'a Index, cx: &'a mut Context<'_, Ids>) -> Inspection<'a> {
        let flow = cx.flow;
        let time = cx.time;
        let parts = cx.split();
        let FlowState { common: Common { bits, marks }, halves } = parts.state;
        Inspection {
            evaluator: Evaluator {
                index,
                flow,
                time,
                turn: parts.turn,
                mismatches: parts.mismatches,
                bits,
                scratch: &mut self.scratch,
            },
            work: &mut self.workspace,
            captures: parts.captures,
            marks,
            halves,
            prefiltered: parts.prefiltered,
        }
    }
}
