//! The protocols that rules may name, and the buffers and keywords that follow from their declared fields.

use flowmill_core::internal::{FieldKind, Label, PROTOCOL_MISMATCH, Protocol};
use flowmill_core::{Direction, Error, Field, File, Keyword, Yields};
use foldhash::HashMap;

use crate::buffer::{Buffer, BufferId};

/// What a keyword does with its buffer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Usage {
    /// It applies to what follows it.
    Sticky,
    /// It applies to the content before it.
    Modifier,
    /// Its value is a content.
    Content { is_caseless: bool },
    /// Its value is compared with a number.
    Number,
    /// It wants a flag set.
    Flag,
    /// A match saves its texts.
    Store,
}

/// A buffer of messages. Several fields may fill it, in different protocols or directions.
pub(crate) struct MessageBuffer {
    pub buffer: Buffer,
    /// Its first keyword.
    pub name: String,
    /// The first of its fields, which speaks for all.
    pub field: Field,
    /// Each field, with its protocol.
    pub sources: Vec<(Label, Field)>,
    /// The buffer that its text is always a part of.
    pub within: Option<Buffer>,
}

impl MessageBuffer {
    pub(crate) fn protocols(&self) -> impl Iterator<Item = Label> {
        self.sources.iter().map(|source| source.0)
    }

    pub(crate) fn goes(&self, direction: Direction) -> bool {
        self.sources.iter().any(|source| source.1.directions[direction])
    }
}

/// A fault that parsers count, and where it can occur.
pub(crate) struct Anomaly {
    pub counter: &'static str,
    /// None means any.
    pub protocols: Vec<Label>,
    pub directions: [bool; 2],
}

#[derive(Default)]
pub(crate) struct Catalog {
    /// Their labels are filled in.
    pub protocols: Vec<Protocol>,
    pub buffers: Vec<MessageBuffer>,
    pub keywords: HashMap<String, (Buffer, Usage)>,
    /// The keywords that compare a length, each with the word after its comma.
    pub lengths: Vec<(&'static str, &'static str, Buffer)>,
    pub pcre_flags: HashMap<char, Buffer>,
}

fn name_of(keyword: Keyword) -> Option<&'static str> {
    match keyword {
        Keyword::Name(name)
        | Keyword::Modifier(name)
        | Keyword::Content(name)
        | Keyword::CaselessContent(name)
        | Keyword::Length(name, _) => Some(name),
        _ => None,
    }
}

impl Catalog {
    pub(crate) fn new(mut protocols: Vec<Protocol>) -> Result<Self, Error> {
        for protocol in &mut protocols {
            protocol.label = Label::new(protocol.name)?;
        }
        let mut catalog = Self::default();
        catalog
            .keywords
            .extend(Buffer::OF_PACKETS.map(|(name, buffer)| (name.into(), (buffer, Usage::Sticky))));
        let fields = || {
            let all = protocols.iter().flat_map(|protocol| {
                let of_files = File::FIELDS.iter().filter(|_| protocol.has_files);
                protocol.fields.iter().chain(of_files).map(move |field| (protocol, field))
            });
            all.filter(|(protocol, field)| {
                field.kind != FieldKind::Body
                    || protocol.yields == Yields::HeadsAndBodies
                    || protocol.has_files
            })
        };
        let declared_keywords = |protocol: &Protocol, field: &Field| {
            field.keywords.filter(|keywords| {
                let prefix = keywords.first().and_then(|&first| name_of(first)?.split('.').next());
                prefix == Some(protocol.event_name)
                    || prefix == Some(protocol.name)
                    || protocols.iter().all(|other| Some(other.name) != prefix)
            })
        };
        // A keyword that is declared goes before one that is made of a path.
        for (protocol, field) in fields() {
            if let Some(keywords) = declared_keywords(protocol, field) {
                catalog.add_with_keywords(protocol, field, keywords);
            }
        }
        let declared: Vec<String> = catalog.keywords.keys().cloned().collect();
        for (protocol, field) in
            fields().filter(|(protocol, field)| declared_keywords(protocol, field).is_none())
        {
            let name = format!("{}.{}", protocol.event_name, field.path).to_ascii_lowercase();
            if !declared.contains(&name) {
                let buffer = catalog.add_source(&name, protocol, field);
                catalog.keywords.insert(name, (buffer, usage_of(field)));
            }
        }
        for id in 0..catalog.buffers.len() {
            let (label, Field { within, .. }) = catalog.buffers[id].sources[0];
            let holds = |other: &&MessageBuffer| {
                other.sources.iter().any(|(other, field)| *other == label && Some(field.path) == within)
            };
            catalog.buffers[id].within = catalog.buffers.iter().find(holds).map(|other| other.buffer);
        }
        Ok(Self { protocols, ..catalog })
    }

    fn add_with_keywords(&mut self, protocol: &Protocol, field: &Field, keywords: &[Keyword]) {
        let Some(name) = keywords.iter().copied().find_map(name_of) else { return };
        let buffer = self.add_source(name, protocol, field);
        for &keyword in keywords {
            match keyword {
                Keyword::Name(name) => _ = self.keywords.insert(name.into(), (buffer, usage_of(field))),
                Keyword::Modifier(name) => _ = self.keywords.insert(name.into(), (buffer, Usage::Modifier)),
                Keyword::Content(name) | Keyword::CaselessContent(name) => {
                    let is_caseless = matches!(keyword, Keyword::CaselessContent(_));
                    self.keywords.insert(name.into(), (buffer, Usage::Content { is_caseless }));
                }
                Keyword::Store(name) => _ = self.keywords.insert(name.into(), (buffer, Usage::Store)),
                Keyword::Length(name, form) => self.lengths.push((name, form, buffer)),
                Keyword::PcreFlag(flag) => _ = self.pcre_flags.insert(flag, buffer),
                _ => {}
            }
        }
    }

    /// Makes a field fill the buffer with this name, which is added if it is new.
    fn add_source(&mut self, name: &str, protocol: &Protocol, field: &Field) -> Buffer {
        let known =
            self.buffers.iter().position(|known| known.name == name && known.field.kind == field.kind);
        let id = known.unwrap_or_else(|| {
            let id = self.buffers.len();
            let buffer = match field.kind {
                FieldKind::Body => Buffer::Body(id as BufferId),
                FieldKind::Files => Buffer::Files(id as BufferId),
                _ if File::FIELDS.iter().any(|own| own.key == field.key) => Buffer::FileField(id as BufferId),
                _ => Buffer::Field(id as BufferId),
            };
            self.buffers.push(MessageBuffer {
                buffer,
                name: name.into(),
                field: *field,
                sources: Vec::new(),
                within: None,
            });
            id
        });
        self.buffers[id].sources.push((protocol.label, *field));
        self.buffers[id].buffer
    }

    /// What is known of a buffer, unless it is a part of a packet.
    pub(crate) fn describe(&self, buffer: Buffer) -> Option<&MessageBuffer> {
        buffer.id().map(|id| &self.buffers[id as usize])
    }

    /// Whether a buffer is one of a message, and its field is as `is_meant` wants.
    pub(crate) fn is(&self, buffer: Buffer, is_meant: impl Fn(&Field) -> bool) -> bool {
        self.describe(buffer).is_some_and(|known| is_meant(&known.field))
    }

    /// The protocols that a rule means by `name`.
    pub(crate) fn protocols_named(&self, name: &str) -> impl Iterator<Item = Label> {
        let named =
            self.protocols.iter().filter(move |known| known.name == name || known.rule_names.contains(&name));
        named.map(|known| known.label)
    }

    /// The anomaly that a rule means by a name such as `dns.malformed`.
    pub(crate) fn anomaly(&self, name: &str) -> Option<Anomaly> {
        if [PROTOCOL_MISMATCH, "applayer_mismatch_protocol_both_directions"].contains(&name) {
            return Some(Anomaly {
                counter: PROTOCOL_MISMATCH,
                protocols: Vec::new(),
                directions: [true; 2],
            });
        }
        let is_it = |&&(counter, others): &&(&str, &[&str])| counter == name || others.contains(&name);
        let &(counter, others) = self.protocols.iter().flat_map(|protocol| protocol.anomalies).find(is_it)?;
        let counting =
            self.protocols.iter().filter(|protocol| protocol.anomalies.iter().any(|own| own.0 == counter));
        // Suricata names some faults once for requests and once for responses.
        let has_twin =
            |own: &str, other: &str| name.contains(own) && others.contains(&&*name.replace(own, other));
        Some(Anomaly {
            counter,
            protocols: counting.map(|protocol| protocol.label).collect(),
            directions: [!has_twin("response", "request"), !has_twin("request", "response")],
        })
    }

    /// Whether a protocol's heads say if a body follows. That holds where one of the parsers of its messages yields bodies.
    pub(crate) fn announces_bodies(&self, label: Label) -> bool {
        let own = self.protocols.iter().find(|known| known.label == label).and_then(|known| known.message);
        self.protocols.iter().any(|known| known.yields == Yields::HeadsAndBodies && known.message == own)
    }

    /// The protocols whose parsers open files.
    pub(crate) fn with_files(&self) -> impl Iterator<Item = Label> {
        self.protocols.iter().filter(|known| known.has_files).map(|known| known.label)
    }

    pub(crate) fn has_bodies(&self, label: Label) -> bool {
        self.protocols.iter().any(|known| known.yields == Yields::HeadsAndBodies && known.label == label)
    }
}

fn usage_of(field: &Field) -> Usage {
    match field.kind {
        FieldKind::Number => Usage::Number,
        FieldKind::Flag => Usage::Flag,
        FieldKind::Text | FieldKind::Body | FieldKind::Files => Usage::Sticky,
    }
}
