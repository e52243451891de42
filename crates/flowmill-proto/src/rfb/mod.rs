//! The handshake of RFB, which VNC speaks (RFC 6143, 7.1 to 7.3). Its ends take turns, so it is read only up to a gap.

mod fields;
mod message;
mod probe;

use flowmill_core::Direction::{self, ToClient, ToServer};
use flowmill_core::{Field, Parse, Parser, Probe, Sample, Signature, Yields};

use crate::common::wire::{Reader, Short};
use crate::detect::settle;
pub use message::RfbHandshake;

const NO_SECURITY: u32 = 1;
const VNC_PASSWORD: u32 = 2;
/// The rest of a longer reason or name is cut off.
const LONGEST_TEXT: usize = 4096;

/// What comes next.
#[derive(Clone, Copy, Default, PartialEq)]
enum Step {
    #[default]
    ServerVersion,
    ClientVersion,
    Offer,
    Choice,
    Challenge,
    Response,
    Result,
    Reason,
    ClientInit,
    ServerInit,
    Over,
}

impl Step {
    fn direction(self) -> Direction {
        if matches!(self, Self::ClientVersion | Self::Choice | Self::Response | Self::ClientInit) {
            ToServer
        } else {
            ToClient
        }
    }
}

/// The RFB parser.
#[derive(Default)]
pub struct Rfb;

/// What the RFB parser keeps for a flow.
#[derive(Default)]
pub struct RfbState {
    step: Step,
    handshake: RfbHandshake,
}

fn text(reader: &mut Reader<'_>) -> Result<Vec<u8>, Short> {
    let len = reader.len(4)?;
    reader.take(len.min(LONGEST_TEXT)).map(Vec::from)
}

impl RfbState {
    /// Whether the client's version is at least `least`.
    fn speaks(&self, least: &[u8; 7]) -> bool {
        self.handshake.versions[ToServer].is_some_and(|version| version >= *least)
    }

    fn secure_by(&mut self, security: u32) -> Step {
        self.handshake.security = Some(security).filter(|&security| security != 0);
        match security {
            0 => Step::Reason,
            NO_SECURITY if self.speaks(b"003.008") => Step::Result,
            NO_SECURITY => Step::ClientInit,
            VNC_PASSWORD => Step::Challenge,
            _ => Step::Over,
        }
    }

    /// Reads the present step, and returns the next.
    fn read_step(&mut self, reader: &mut Reader<'_>) -> Result<Step, Short> {
        Ok(match self.step {
            step @ (Step::ServerVersion | Step::ClientVersion) => {
                self.handshake.versions[step.direction()] = Some(Reader(reader.take(12)?).at(4).array()?);
                if step == Step::ServerVersion { Step::ClientVersion } else { Step::Offer }
            }
            Step::Offer if !self.speaks(b"003.007") => self.secure_by(reader.u32()?),
            Step::Offer if reader.counted(1)?.is_empty() => Step::Reason,
            Step::Offer => Step::Choice,
            Step::Choice => self.secure_by(reader.u8()?.into()),
            Step::Challenge => {
                self.handshake.challenge = Some(reader.array()?);
                Step::Response
            }
            Step::Response => {
                self.handshake.response = Some(reader.array()?);
                Step::Result
            }
            Step::Result => {
                let result = reader.u32()?;
                self.handshake.result = Some(result);
                match result {
                    0 => Step::ClientInit,
                    _ if self.speaks(b"003.008") => Step::Reason,
                    _ => Step::Over,
                }
            }
            Step::Reason => {
                self.handshake.reason = Some(text(reader)?);
                Step::Over
            }
            Step::ClientInit => {
                self.handshake.is_shared = Some(reader.u8()? != 0);
                Step::ServerInit
            }
            Step::ServerInit => {
                self.handshake.size = (reader.u16()?, reader.u16()?);
                self.handshake.pixel_format = reader.array()?;
                self.handshake.name = Some(text(reader)?);
                Step::Over
            }
            Step::Over => Step::Over,
        })
    }

    fn end(&mut self, cx: &mut Parse<'_, Rfb>) {
        if self.handshake.versions != [None; 2] {
            cx.emit(&self.handshake);
        }
        *self = Self { step: Step::Over, ..Self::default() };
        cx.stop();
    }
}

#[doc(hidden)]
impl Parser for Rfb {
    const PROTOCOL: &'static str = "rfb";
    const FIELDS: &'static [Field] = RfbHandshake::FIELDS;
    const YIELDS: Yields = Yields::Messages;
    type Message = RfbHandshake;
    type State = RfbState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut RfbState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let mut reader = Reader(bytes);
        if state.step == Step::ServerVersion && cx.direction() == ToServer {
            state.step = Step::ClientVersion;
        }
        while !reader.is_empty() {
            let unread = reader.0;
            state.step = match state.step.direction() == cx.direction() {
                true => match state.read_step(&mut reader) {
                    Ok(next) => next,
                    Err(Short) => return cx.need_more(unread, unread.len() + 1),
                },
                false => Step::Over,
            };
            if state.step == Step::Over {
                return state.end(cx);
            }
        }
    }

    fn gap(&mut self, state: &mut RfbState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        if len.is_some() {
            state.end(cx);
        }
    }

    fn finish(&mut self, state: &mut RfbState, cx: &mut Parse<'_, Self>) {
        state.end(cx);
    }
}
