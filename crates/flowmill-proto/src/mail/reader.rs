//! Reading the text of one mail into a [`Mail`] and into files.

use flowmill_core::{Direction, OpenFile, Parse, Parser};

use super::Mail;
use super::urls::UrlScanner;
use crate::common::mime::{Event, Head, MimeReader, media_type};
use crate::common::text::strip_caseless;

/// The most attachments that a mail lists, and the most bytes of each name there.
const MOST_NAMES: usize = 64;
const LONGEST_NAME: usize = 255;

#[derive(Default)]
pub(crate) struct MailReader {
    mime: MimeReader,
    part: Part,
}

/// What is done with the content of the part under way.
#[derive(Default)]
struct Part {
    file: Option<OpenFile>,
    urls: Option<UrlScanner>,
}

/// Finds the mail in its message. A file's modules see the whole message, so that is what is handed around.
pub(crate) type MailOf<M> = fn(&mut M) -> &mut Mail;

/// A message with a mail, and the way that this goes.
pub(crate) struct Carrier<'a, M> {
    pub message: &'a mut M,
    pub mail: MailOf<M>,
    pub direction: Direction,
}

impl MailReader {
    pub(crate) fn memory(&self) -> usize {
        let Part { file, urls } = &self.part;
        self.mime.memory()
            + file.as_ref().map_or(0, OpenFile::memory)
            + urls.as_ref().map_or(0, UrlScanner::memory)
    }

    pub(crate) fn read<P: Parser>(
        &mut self,
        bytes: &[u8],
        mut carrier: Carrier<'_, P::Message>,
        cx: &mut Parse<'_, P>,
    ) {
        self.mime.read(bytes, &mut |event| self.part.take(event, &mut carrier, cx));
    }

    pub(crate) fn gap<P: Parser>(&mut self, mut carrier: Carrier<'_, P::Message>, cx: &mut Parse<'_, P>) {
        self.mime.gap(&mut |event| self.part.take(event, &mut carrier, cx));
        if let Some(file) = &mut self.part.file {
            file.skip(0);
        }
    }

    pub(crate) fn finish<P: Parser>(
        mut self,
        has_ended_well: bool,
        mut carrier: Carrier<'_, P::Message>,
        cx: &mut Parse<'_, P>,
    ) {
        self.mime.finish(has_ended_well, &mut |event| self.part.take(event, &mut carrier, cx));
        (carrier.mail)(carrier.message).has_ended = has_ended_well;
    }
}

impl Part {
    fn take<P: Parser>(
        &mut self,
        event: Event<'_>,
        carrier: &mut Carrier<'_, P::Message>,
        cx: &mut Parse<'_, P>,
    ) {
        let mail = (carrier.mail)(carrier.message);
        match event {
            Event::Message(head) => head.0.clone_into(&mut mail.head),
            Event::Start(head) => self.start(head, mail, carrier.direction, cx),
            Event::Content(bytes) => {
                if let Some(scanner) = &mut self.urls {
                    scanner.scan(bytes, &mut mail.urls);
                }
                if let Some(file) = &mut self.file {
                    cx.file_data(file, carrier.message, bytes);
                }
            }
            Event::End(has_ended_well) => {
                if let Some(mut scanner) = self.urls.take() {
                    scanner.scan(b" ", &mut mail.urls);
                }
                if let Some(file) = self.file.take() {
                    cx.close_file(file, carrier.message, has_ended_well);
                }
            }
            Event::TooComplex => cx.count_limit("mail.too_complex"),
        }
    }

    /// Any part is a file but the mail's own text.
    fn start<P: Parser>(
        &mut self,
        head: Head<'_>,
        mail: &mut Mail,
        direction: Direction,
        cx: &mut Parse<'_, P>,
    ) {
        let content_type = head.get("content-type").unwrap_or_default();
        let declared_type = media_type(&content_type);
        let name = head.file_name();
        let is_attached = name.is_some()
            || head
                .get("content-disposition")
                .is_some_and(|value| strip_caseless(&value, b"attachment").is_some());
        if !is_attached
            && (!declared_type.contains(&b'/') || strip_caseless(declared_type, b"text/").is_some())
        {
            self.urls = Some(UrlScanner::default());
            return;
        }
        if let Some(name) = name.as_ref().filter(|_| mail.attachments.len() < MOST_NAMES) {
            mail.attachments.push(name[..name.len().min(LONGEST_NAME)].into());
        }
        self.file =
            cx.wants_files().then(|| cx.open_file(direction, &name.unwrap_or_default(), declared_type));
    }
}
