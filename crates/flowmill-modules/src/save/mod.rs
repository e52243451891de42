//! Saving streams and bodies as files.

mod spool;

use std::io;
use std::path::Path;

use flowmill_core::{Body, Context, Data, Direction, Interest, Module, Verdict};

use spool::{Spool, Spooled};

/// The files that a flow is writing, one for each direction.
#[derive(Debug, Default)]
pub struct OpenFiles {
    files: [Option<Box<Spooled>>; 2],
    /// The bodies so far in each direction.
    bodies: [u32; 2],
}

impl Spool {
    fn close_file<M>(&mut self, cx: &mut Context<'_, M>, direction: Direction, is_partial: bool)
    where
        M: Module<FlowState = OpenFiles>,
    {
        if let Some(file) = cx.state.files[direction].take()
            && let Err(error) = self.close(*file, is_partial)
        {
            cx.fail(error);
        }
    }
}

/// Writes each direction of each TCP flow to a file, which holds just its bytes: a gap leaves nothing.
///
/// A file is named `FLOW_ID-SENDER.PORT-RECEIVER.PORT`, with `.partial` after that if the stream is
/// [not whole](flowmill_core::Flow::is_partial) or is still being written. A direction without bytes has none.
/// Other users than the owner and the group cannot read the files.
#[derive(Clone, Debug)]
pub struct StreamSaver(Spool);

impl StreamSaver {
    /// A saver that writes into `folder`, which is created if need be.
    pub fn new(folder: impl AsRef<Path>) -> io::Result<Self> {
        Spool::create(folder.as_ref()).map(Self)
    }
}

impl Module for StreamSaver {
    type FlowState = OpenFiles;

    fn interest(&self) -> Interest {
        Interest::flows().streams()
    }

    fn on_stream(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        let file =
            cx.state.files[data.direction].get_or_insert_with(|| Spooled::new(cx.flow, data.direction, ""));
        self.0.append(file, data.bytes).unwrap_or_else(|error| cx.fail(error));
        Verdict::Pass
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        for direction in Direction::BOTH {
            self.0.close_file(cx, direction, cx.flow.is_partial(direction));
        }
    }
}

/// Writes the body of each message to a file, without its chunk framing and decompressed.
///
/// A file is named `FLOW_ID-SENDER.PORT-RECEIVER.PORT-N`, where N counts that sender's bodies from 1.
/// It has `.partial` after that if the body is [not whole](Body::is_partial) or is still being written.
/// Other users than the owner and the group cannot read the files.
#[derive(Clone, Debug)]
pub struct BodySaver(Spool);

impl BodySaver {
    /// A saver that writes into `folder`, which is created if need be.
    pub fn new(folder: impl AsRef<Path>) -> io::Result<Self> {
        Spool::create(folder.as_ref()).map(Self)
    }
}

impl Module for BodySaver {
    type FlowState = OpenFiles;

    fn interest(&self) -> Interest {
        Interest::flows().all_bodies().passively()
    }

    fn on_body(&mut self, cx: &mut Context<'_, Self>, body: &Body<'_>) -> Verdict {
        let OpenFiles { files, bodies } = cx.state;
        let file = files[body.direction].get_or_insert_with(|| {
            bodies[body.direction] = bodies[body.direction].wrapping_add(1);
            Spooled::new(cx.flow, body.direction, &format!("-{}", bodies[body.direction]))
        });
        self.0.append(file, body.bytes).unwrap_or_else(|error| cx.fail(error));
        if body.is_last {
            self.0.close_file(cx, body.direction, body.is_partial);
        }
        Verdict::Pass
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        for direction in Direction::BOTH {
            self.0.close_file(cx, direction, true);
        }
    }
}
