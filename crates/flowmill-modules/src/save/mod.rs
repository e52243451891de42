//! Saving streams, bodies and the files that protocols carry.

mod spool;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use flowmill_core::{Body, Context, Data, Direction, FilePiece, Interest, Module, Verdict};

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

/// Writes the files of all protocols, such as downloads, uploads and attachments.
///
/// A file is named `FLOW_ID-SENDER.PORT-RECEIVER.PORT-fileN`, where N is its [number](flowmill_core::File::number), so
/// no name comes from the wire. It has `.partial` after that if it is [not whole](flowmill_core::File::is_whole) or is still being
/// written, and a gap leaves nothing in it. Other users than the owner and the group cannot read the files.
#[derive(Clone, Debug)]
pub struct FileSaver {
    spool: Spool,
    needs_mark: bool,
}

/// The files that a flow is writing, by their numbers, each with whether it is to be kept.
#[derive(Debug, Default)]
pub struct NumberedFiles(BTreeMap<u32, (Box<Spooled>, bool)>);

impl FileSaver {
    /// A saver that writes into `folder`, which is created if need be.
    pub fn new(folder: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self { spool: Spool::create(folder.as_ref())?, needs_mark: false })
    }

    /// Keeps only the files that an earlier module has [marked](flowmill_core::File::mark) by their end, as rules do
    /// with `filestore`.
    #[must_use]
    pub fn only_marked(self) -> Self {
        Self { needs_mark: true, ..self }
    }

    fn close(&mut self, cx: &mut Context<'_, Self>, (file, is_kept): (Box<Spooled>, bool), is_partial: bool) {
        let result = if is_kept { self.spool.close(*file, is_partial) } else { self.spool.discard(*file) };
        result.unwrap_or_else(|error| cx.fail(error));
    }
}

impl Module for FileSaver {
    type FlowState = Option<Box<NumberedFiles>>;

    fn interest(&self) -> Interest {
        Interest::flows().files().passively()
    }

    fn on_file(&mut self, cx: &mut Context<'_, Self>, piece: &FilePiece<'_>) -> Verdict {
        let number = piece.file.number();
        let open = &mut cx.state.get_or_insert_default().0;
        let new = || (Spooled::new(cx.flow, piece.file.direction(), &format!("-file{number}")), false);
        let (file, is_kept) = open.entry(number).or_insert_with(new);
        *is_kept = !self.needs_mark || piece.file.is_marked();
        if !piece.is_last {
            self.spool.append(file, piece.bytes).unwrap_or_else(|error| cx.fail(error));
        } else if let Some(ended) = open.remove(&number) {
            if ended.1 && piece.file.size() > 0 {
                piece.file.note_saved();
            }
            self.close(cx, ended, !piece.file.is_whole());
        }
        Verdict::Pass
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        for unfinished in cx.state.take().into_iter().flat_map(|files| files.0.into_values()) {
            self.close(cx, unfinished, true);
        }
    }
}
