//! The messages of one connection, and which response answers which request.
//!
//! Exchanges wait in a queue. The request being read belongs to the last, and the response to the first.

use flowmill_core::Direction::{self, ToClient, ToServer};
use flowmill_core::{Parse, Parser};

use super::codec::Fault;
use super::decoder::{Decoder, Reserve};
use super::files::{Paused, Source};
use super::framing::{Framing, Piece, count_faults};
use super::head::{Head, Known, MAX_HEAD, Progress};
use super::start_line::{MAX_METHOD, starts_with_header};
use super::state::{Files, Half, HeadPool, Phase, SimpleRequest, Stray};
use super::{Http, Http2, HttpState};
use crate::common::text::strip_caseless;

/// The most requests without an answer. Beyond it the oldest is emitted alone.
const MAX_WAITING: usize = 1024;
/// How a response starts, where it is in doubt whether a body comes first.
const RESPONSE: &[u8] = b"HTTP/1.";

fn may_switch(request: &Head) -> bool {
    request.part(0) == b"CONNECT" || request.known(Known::Upgrade).is_some()
}

#[inline(always)]
fn reads_bodies(cx: &Parse<'_, Http>) -> bool {
    cx.wants_bodies() || cx.wants_files()
}

pub(super) struct Connection<'a, 'b> {
    pub state: &'a mut HttpState,
    pub heads: &'a mut HeadPool,
    pub reserve: &'a mut Reserve,
    pub cx: &'a mut Parse<'b, Http>,
}

impl Connection<'_, '_> {
    #[inline(always)]
    fn half(&mut self, direction: Direction) -> &mut Half {
        &mut self.state.halves[direction]
    }

    #[inline]
    pub(super) fn read(&mut self, direction: Direction, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match self.half(direction).phase {
                Phase::Body(framing) => self.read_body(direction, framing, &mut bytes),
                Phase::Start | Phase::Lost => self.read_start(direction, &mut bytes),
                Phase::Headers => self.read_headers(direction, &mut bytes),
                Phase::Doubt(framing, seen) => self.read_in_doubt(framing, seen.into(), &mut bytes),
                Phase::Paused => self.hold(&mut bytes),
                Phase::Over => return self.cx.pass_on(direction, bytes),
            }
        }
    }

    /// Has the engine pass over the body that is under way, unless a module reads it. The last byte of a body or
    /// a chunk still comes here, so that its end is seen.
    #[inline]
    pub(super) fn skip_body(&mut self, direction: Direction) {
        let half = &mut self.state.halves[direction];
        if let Phase::Body(framing) = &mut half.phase
            && !reads_bodies(self.cx)
        {
            let skipped = self.cx.skip(framing.data_ahead().saturating_sub(1));
            half.body_len += framing.skip(skipped);
        }
    }

    fn read_start(&mut self, direction: Direction, bytes: &mut &[u8]) {
        let follows_simple_request =
            direction == ToServer && self.state.simple_request == SimpleRequest::Ended;
        if follows_simple_request && self.reopen_simple_request(bytes) {
            return;
        }
        let half = &mut self.state.halves[direction];
        let is_lost = matches!(half.phase, Phase::Lost);
        let mut head = half.head.take().unwrap_or_else(|| self.heads.take(direction));
        let has_text = || bytes.iter().find(|&&byte| byte != b'\r').is_some_and(|&byte| byte != b'\n');
        if direction == ToClient && half.stray == Stray::Unseen && has_text() {
            let is_awaited = self.state.exchanges.front().is_some_and(|first| !first.is_answered);
            half.stray = if is_awaited { Stray::Bare } else { Stray::Junk };
        }
        let is_start_line = !is_lost && (direction == ToServer || head.bytes.starts_with(b"HTTP/"));
        let (held, offered) = (head.bytes.len(), bytes.len());
        let progress = head.read_start(bytes, direction, is_lost, |stray| self.take_stray(direction, stray));
        if is_start_line && (held..held + offered - bytes.len()).contains(&MAX_HEAD) {
            self.cx.count_limit("http.head_too_long");
        }
        if !is_lost && matches!(progress, Progress::Junk | Progress::Started { after_junk: true }) {
            self.cx.count("http.malformed");
            self.half(direction).phase = Phase::Lost;
        }
        if follows_simple_request && (head.bytes.is_empty() || progress != Progress::Hungry) {
            self.state.simple_request = SimpleRequest::None;
        }
        if head.bytes.is_empty() {
            return self.heads.put(direction, Some(head));
        }
        // An HTTP/0.9 request is only its line. Some malware leaves out the version and sends headers with it.
        let is_simple = direction == ToServer && head.part(2).is_empty() && !starts_with_header(bytes);
        self.half(direction).head = Some(head);
        if let Progress::Started { .. } = progress {
            self.end_stray(direction, false);
            self.half(direction).phase = Phase::Headers;
            if is_simple {
                self.accept_simple_request();
            }
        }
    }

    /// Takes bytes that start no message.
    #[cold]
    fn take_stray(&mut self, direction: Direction, bytes: &[u8]) {
        if let Stray::Bare | Stray::Beheaded = self.half(direction).stray {
            self.half(direction).body_len += bytes.len() as u64;
            self.stream(direction, Some(bytes));
        }
    }

    /// Ends the bytes before a status line, or with `is_final` before a gap or the end.
    #[inline]
    fn end_stray(&mut self, direction: Direction, is_final: bool) {
        let half = &mut self.state.halves[direction];
        match std::mem::take(&mut half.stray) {
            Stray::Unseen | Stray::Junk => {}
            Stray::Bare if half.body_len == 0 => {}
            Stray::Bare if !is_final => self.end_body(direction),
            Stray::Bare | Stray::Beheaded => self.end_message(direction, Phase::Lost),
        }
    }

    /// Its response is a bare body, unless the server prefers to answer in a later version.
    fn accept_simple_request(&mut self) {
        self.accept_head(ToServer);
        let response = &mut self.state.halves[ToClient];
        if self.state.exchanges.len() == 1
            && matches!(response.phase, Phase::Start)
            && response.head.is_none()
        {
            response.phase = Phase::Doubt(Framing::ToClose, 0);
        }
        self.end_message(ToServer, Phase::Start);
        self.state.simple_request = SimpleRequest::Ended;
    }

    /// Takes the latest request up again if `bytes` show that headers follow its line after all, and it has had no answer.
    /// Returns whether it has. Modules then get its head a second time.
    #[cold]
    fn reopen_simple_request(&mut self, bytes: &[u8]) -> bool {
        let HttpState { halves: [request, response], exchanges, simple_request, .. } = &mut *self.state;
        let begun: &[u8] = request.head.as_ref().map_or(&[], |head| &head.bytes);
        let line: Vec<u8> = begun.iter().chain(bytes).take(MAX_METHOD + 1).copied().collect();
        let is_unanswered = exchanges.len() > 1 || response.phase == Phase::Doubt(Framing::ToClose, 0);
        let goes_on = request.phase == Phase::Start && is_unanswered && starts_with_header(&line);
        let last = exchanges.len().checked_sub(1).filter(|_| goes_on);
        let Some(mut exchange) = last.and_then(|last| exchanges.remove(last)) else { return false };
        if exchanges.is_empty() {
            response.phase = Phase::Start;
        }
        *simple_request = SimpleRequest::Reopened(exchange.transaction);
        let begun = std::mem::replace(&mut request.head, exchange.heads[ToServer].take());
        request.phase = Phase::Headers;
        self.read(ToServer, begun.as_ref().map_or(&[], |head| &head.bytes));
        self.heads.put(ToServer, begun);
        true
    }

    fn read_headers(&mut self, direction: Direction, bytes: &mut &[u8]) {
        match self.half(direction).head.as_mut().map(|head| head.read_headers(bytes)) {
            Some(Progress::Hungry) => {}
            Some(Progress::Complete) if direction == ToServer => self.start_request_body(),
            Some(Progress::Complete) => self.start_response_body(),
            _ => {
                self.cx.count_limit("http.head_too_long");
                self.abandon(direction);
            }
        }
    }

    /// Moves the head that was read to its exchange.
    fn accept_head(&mut self, direction: Direction) {
        let head = self.half(direction).head.take();
        if let Some(head) = &head {
            count_faults(head, direction, self.cx);
        }
        if direction == ToServer {
            self.make_room();
        } else if self
            .state
            .exchanges
            .front()
            .map_or(self.state.halves[ToServer].phase == Phase::Headers, |first| first.is_answered)
        {
            // The server has moved on from a request that we have not seen the end of.
            self.abandon(ToServer);
        }
        if direction == ToServer || self.state.exchanges.is_empty() {
            let transaction = match std::mem::take(&mut self.state.simple_request) {
                SimpleRequest::Reopened(transaction) => transaction,
                _ => self.cx.new_transaction(),
            };
            self.state.exchanges.push_new(transaction);
        }
        if let Some(exchange) = self.state.exchanges.current(direction) {
            exchange.heads[direction] = head;
            self.cx.emit_head_of(exchange, direction, || Framing::has_body(exchange, direction));
        }
    }

    fn make_room(&mut self) {
        self.cx.grew((Head::OVERHEAD * usize::from(!self.state.exchanges.is_empty())) as isize);
        if self.state.exchanges.len() >= MAX_WAITING {
            self.cx.count_limit("http.too_many_requests");
            let Half { phase, stray, .. } = self.half(ToClient);
            let is_being_answered = matches!(phase, Phase::Body(_) | Phase::Doubt(..))
                || matches!(stray, Stray::Bare | Stray::Beheaded);
            self.emit(is_being_answered.into());
        }
    }

    fn start_request_body(&mut self) {
        let framing =
            self.half(ToServer).head.as_ref().map_or(Framing::DONE, |head| Framing::of(head, ToServer));
        self.accept_head(ToServer);
        self.start_body(ToServer, framing);
    }

    fn start_response_body(&mut self) {
        let Some(head) = &self.state.halves[ToClient].head else { return };
        let (status, framing) = (head.status(), Framing::of(head, ToClient));
        if matches!(status, 100 | 102..=199) {
            self.heads.put(ToClient, self.state.halves[ToClient].head.take());
            return self.half(ToClient).phase = Phase::Start;
        }
        self.accept_head(ToClient);
        let request = self.state.exchanges.front().and_then(|exchange| exchange.head(ToServer));
        let method = request.map(|request| request.part(0));
        if status == 101 || (method == Some(b"CONNECT") && status / 100 == 2) {
            return self.switch_protocol();
        }
        let has_no_body = method == Some(b"HEAD") || matches!(status, 204 | 304);
        // An unseen request may have been a HEAD, and some servers leave out a length of zero.
        let is_in_doubt = framing == Framing::ToClose || method.is_none();
        let is_refused =
            status >= 300 && request.is_some_and(|request| request.known(Known::Expect).is_some());
        let upload = &self.state.halves[ToServer];
        if self.state.exchanges.len() == 1 {
            match upload.phase {
                Phase::Paused => self.resume(),
                // RFC 9110, 10.1.1: a client that was told no need not send its body.
                Phase::Body(_) if is_refused && upload.body_len == 0 => {
                    self.end_message(ToServer, Phase::Lost)
                }
                _ => {}
            }
        }
        match framing {
            _ if has_no_body => self.start_body(ToClient, Framing::DONE),
            _ if is_in_doubt && framing != Framing::DONE => {
                self.half(ToClient).phase = Phase::Doubt(framing, 0)
            }
            _ => self.start_body(ToClient, framing),
        }
    }

    #[inline]
    fn start_body(&mut self, direction: Direction, framing: Framing) {
        if framing == Framing::DONE {
            return self.complete_message(direction);
        }
        let half = &mut self.state.halves[direction];
        half.phase = Phase::Body(framing);
        if reads_bodies(self.cx) {
            let head = self.state.exchanges.current(direction).and_then(|exchange| exchange.head(direction));
            let decoder = head.map_or(Ok(None), Decoder::of);
            if decoder.is_err() {
                self.cx.count_limit("http.too_many_codings");
            }
            half.decoder = decoder.unwrap_or_default().map(Box::new);
        }
    }

    fn read_in_doubt(&mut self, framing: Framing, seen: usize, bytes: &mut &[u8]) {
        let agreeing = RESPONSE[seen..].iter().zip(*bytes).take_while(|(a, b)| a == b).count();
        (*bytes, self.half(ToClient).phase) =
            (&bytes[agreeing..], Phase::Doubt(framing, (seen + agreeing) as u8));
        if seen + agreeing == RESPONSE.len() {
            self.half(ToClient).phase = Phase::Start;
            if self.state.exchanges.front().is_some_and(|exchange| exchange.head(ToClient).is_some()) {
                self.complete_message(ToClient);
            }
            self.read(ToClient, RESPONSE);
        } else if !bytes.is_empty() {
            self.settle_doubt();
        }
    }

    /// Decides that what was in doubt is a body.
    fn settle_doubt(&mut self) {
        if let Phase::Doubt(framing, seen) = self.half(ToClient).phase {
            self.start_body(ToClient, framing);
            self.read(ToClient, &RESPONSE[..seen.into()]);
        }
    }

    #[inline(always)]
    fn read_body(&mut self, direction: Direction, mut framing: Framing, bytes: &mut &[u8]) {
        while !bytes.is_empty() && framing != Framing::DONE {
            match framing.step(bytes) {
                Piece::Data(data) => {
                    self.half(direction).body_len += data.len() as u64;
                    self.cx.grew(-2 * data.len() as isize);
                    if reads_bodies(self.cx) {
                        self.stream(direction, Some(data));
                    }
                }
                Piece::Trailers(text) => {
                    let exchange = self.state.exchanges.current(direction);
                    if let Some(head) = exchange.and_then(|exchange| exchange.heads[direction].as_mut()) {
                        head.add_trailers(text);
                    }
                }
                Piece::Nothing => {}
                Piece::Malformed => {
                    if let Some(exchange) = self.state.exchanges.current(direction) {
                        self.cx.count_for("http.bad_chunk", exchange, direction);
                    }
                    self.half(direction).phase = Phase::Body(framing);
                    return self.abandon(direction);
                }
            }
        }
        self.half(direction).phase = Phase::Body(framing);
        if framing == Framing::DONE {
            self.complete_message(direction);
        }
    }

    /// Hands the modules the next bytes of a body, or with `None` what its decoder has held back.
    #[inline(never)]
    fn stream(&mut self, direction: Direction, data: Option<&[u8]>) {
        let Half { decoder, has_streamed, .. } = &mut self.state.halves[direction];
        let Some(exchange) = self.state.exchanges.current(direction) else { return };
        let mut files = self.cx.wants_files().then(|| &mut **self.state.files.get_or_insert_default());
        let mut out = |bytes: &[u8]| {
            *has_streamed |= !bytes.is_empty();
            self.cx.body(exchange, direction, bytes);
            if let Some(Files { bodies, paused }) = &mut files {
                bodies[direction].read(bytes, &mut Source { exchange, direction, paused }, self.cx);
            }
        };
        let Some(decoder) = decoder else { return out(data.unwrap_or_default()) };
        let before = decoder.memory();
        let result = decoder.push(data, self.reserve, &mut out);
        self.cx.grew(decoder.memory().saturating_sub(before) as isize);
        let Err(fault) = result else { return };
        exchange.is_undecoded[direction] = true;
        match fault {
            Fault::TooLarge => self.cx.count_limit("http.decoded_too_large"),
            Fault::Corrupt => self.cx.count_for("http.bad_encoding", exchange, direction),
            Fault::Unfinished => {}
        }
    }

    /// Ends a message that was read to its end.
    #[inline]
    fn complete_message(&mut self, direction: Direction) {
        let pauses = direction == ToServer
            && self.state.exchanges.current(ToServer).is_some_and(|last| {
                last.head(ToClient).is_none() && last.head(ToServer).is_some_and(may_switch)
            });
        self.end_message(direction, if pauses { Phase::Paused } else { Phase::Start });
    }

    /// Ends the message whose head has been accepted, and emits its exchange if that is all of it.
    fn end_message(&mut self, direction: Direction, next: Phase) {
        self.end_body(direction);
        let is_uploading = self.state.is_uploading();
        self.half(direction).phase = next;
        let Some(exchange) = self.state.exchanges.current(direction) else { return };
        exchange.is_answered |= direction == ToClient;
        if exchange.is_answered && (direction == ToServer || !is_uploading) {
            self.emit(0);
        }
    }

    #[inline]
    fn end_body(&mut self, direction: Direction) {
        if self.half(direction).decoder.is_some() {
            self.stream(direction, None);
            self.half(direction).decoder = None;
        }
        let half = &mut self.state.halves[direction];
        let (len, has_streamed) =
            (std::mem::take(&mut half.body_len), std::mem::take(&mut half.has_streamed));
        let Some(exchange) = self.state.exchanges.current(direction) else { return };
        exchange.body_lens[direction] = len;
        if let Some(Files { bodies, paused }) = self.state.files.as_deref_mut() {
            bodies[direction].end(&mut Source { exchange, direction, paused }, self.cx);
        }
        if has_streamed && exchange.is_partial(direction) {
            self.cx.end_partial_body(exchange, direction);
        } else if has_streamed {
            self.cx.end_body(exchange, direction);
        }
    }

    fn emit(&mut self, index: usize) {
        if let Some(exchange) = self.state.exchanges.remove(index) {
            self.cx.emit(&exchange);
            Direction::BOTH
                .into_iter()
                .zip(exchange.heads)
                .for_each(|(direction, head)| self.heads.put(direction, head));
        }
    }

    /// Ends whatever message is under way as it stands, and looks for the next.
    fn abandon(&mut self, direction: Direction) {
        let Half { phase, head, .. } = self.half(direction);
        if direction == ToServer
            && matches!(phase, Phase::Start | Phase::Lost)
            && head.as_mut().is_some_and(|head| head.end_request_line())
        {
            *phase = Phase::Headers;
        }
        match self.half(direction).phase {
            Phase::Start | Phase::Lost | Phase::Paused | Phase::Over => {
                let unfinished = self.half(direction).head.take();
                let line = unfinished.as_ref().map_or(&[][..], |head| &head.bytes);
                // The start of a status line is no body.
                if RESPONSE.iter().zip(line).any(|(a, b)| a != b) {
                    self.take_stray(direction, line);
                }
                self.heads.put(direction, unfinished);
                self.end_stray(direction, true);
                return self.half(direction).phase = Phase::Lost;
            }
            Phase::Headers => {
                self.half(direction).head.iter_mut().for_each(|head| head.cut_short());
                self.accept_head(direction);
            }
            Phase::Body(_) | Phase::Doubt(..) => {}
        }
        self.mark_damaged(direction);
        self.end_message(direction, Phase::Lost);
        self.half(direction).stray = Stray::Junk;
    }

    /// The same where the stream has not ended, so that a response without a head is not whole either.
    fn cut_off(&mut self, direction: Direction) {
        let half = self.half(direction);
        if half.stray == Stray::Bare && half.body_len > 0 {
            self.mark_damaged(direction);
        }
        self.abandon(direction);
    }

    fn mark_damaged(&mut self, direction: Direction) {
        if let Some(exchange) = self.state.exchanges.current(direction) {
            exchange.is_damaged[direction] = true;
        }
    }

    fn hold(&mut self, bytes: &mut &[u8]) {
        let held =
            &mut self.state.halves[ToServer].head.get_or_insert_with(|| self.heads.take(ToServer)).bytes;
        held.extend_from_slice(crate::common::wire::split_up_to(bytes, MAX_HEAD - held.len()));
        if !bytes.is_empty() {
            self.resume_for_good();
        }
    }

    /// Reads the held bytes as HTTP after all.
    fn resume(&mut self) {
        let held = self.half(ToServer).head.take();
        self.half(ToServer).phase = Phase::Start;
        self.read(ToServer, held.as_ref().map_or(&[], |held| &held.bytes));
        self.heads.put(ToServer, held);
    }

    /// The same where no answer is to be expected, so that the held requests do not pause again.
    fn resume_for_good(&mut self) {
        let request = self.half(ToServer);
        let Some(held) = request.head.take_if(|_| request.phase == Phase::Paused) else { return };
        for line in held.bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.half(ToServer).phase == Phase::Paused {
                self.resume();
            }
            self.read(ToServer, line);
        }
    }

    /// RFC 9110, 7.8 and 9.3.6.
    fn switch_protocol(&mut self) {
        let upgrade = self.state.exchanges.front().and_then(|exchange| {
            Direction::BOTH
                .iter()
                .rev()
                .find_map(|&direction| exchange.head(direction)?.known(Known::Upgrade))
        });
        let names = [("websocket", "websocket"), ("h2c", "http2"), ("tls/", "tls")];
        let protocol = names
            .iter()
            .find(|(token, _)| strip_caseless(upgrade.unwrap_or_default(), token.as_bytes()).is_some());
        let protocol = protocol.map(|&(_, name)| name);
        self.cx.hand_over(protocol);
        // HTTP/2 answers the request that asked for it, so its parser gets that head first.
        if protocol == Some(Http2::PROTOCOL)
            && let Some(request) = self.state.exchanges.front().and_then(|exchange| exchange.head(ToServer))
        {
            self.cx.pass_on(ToServer, &[request.raw(), b"\r\n"].concat());
        }
        let request = &mut self.state.halves[ToServer];
        if let Some(held) =
            request.head.take_if(|_| matches!(request.phase, Phase::Paused | Phase::Start | Phase::Lost))
        {
            self.cx.pass_on(ToServer, &held.bytes);
        }
        self.abandon(ToServer);
        self.end_message(ToClient, Phase::Over);
    }

    pub(super) fn gap(&mut self, direction: Direction, len: Option<u64>) {
        let Some(mut len) = len else { return self.abandon(direction) };
        if direction == ToClient {
            self.settle_doubt();
        } else {
            self.resume_for_good();
        }
        let mut reaches_next = matches!(self.half(direction).phase, Phase::Start | Phase::Lost);
        if let Phase::Body(mut framing) = self.half(direction).phase {
            self.mark_damaged(direction);
            // A decompressor cannot go on without the lost bytes.
            self.stream(direction, None);
            let skipped = framing.skip(len);
            if self.cx.wants_files() {
                let len = if self.half(direction).decoder.is_some() { 0 } else { skipped };
                self.state.files.get_or_insert_default().bodies[direction].gap(len);
            }
            let half = self.half(direction);
            (len, half.body_len, half.phase) =
                (len - skipped, half.body_len.saturating_add(skipped), Phase::Body(framing));
            reaches_next = framing == Framing::DONE;
            if len == 0 {
                if reaches_next {
                    self.complete_message(direction);
                }
                return;
            }
        }
        self.cut_off(direction);
        // The head of the oldest request's response was most likely in the gap. Keeping the request
        // would pair every later one with the wrong response.
        let is_uploading = self.state.is_uploading();
        if direction == ToClient && reaches_next && !is_uploading && !self.state.exchanges.is_empty() {
            self.mark_damaged(ToClient);
            self.half(ToClient).stray = Stray::Beheaded;
        }
    }

    pub(super) fn end(&mut self, direction: Direction) {
        if direction == ToClient {
            self.settle_doubt();
        }
        match self.state.halves[direction].phase {
            Phase::Body(Framing::ToClose) => self.complete_message(direction),
            // Held bytes still wait for the server's answer.
            Phase::Paused => return,
            Phase::Start if self.state.halves[direction].head.is_none() => return,
            _ => self.abandon(direction),
        }
        self.half(direction).phase = Phase::Start;
    }

    pub(super) fn finish(&mut self) {
        self.resume_for_good();
        self.settle_doubt();
        for direction in Direction::BOTH {
            self.cut_off(direction);
            *self.half(direction) = Half::default();
        }
        while !self.state.exchanges.is_empty() {
            self.emit(0);
        }
        Paused::close(self.state.files.as_mut().and_then(|files| files.paused.take()), self.cx);
    }
}
