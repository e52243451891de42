//! A PostgreSQL request and its responses, as subscribers get them.

use crate::common::wire::Reader;

/// The most bytes that are kept of a server's settings.
pub(super) const MOST_SETTINGS: usize = 8 << 10;

/// What a client asks for.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum PgsqlRequest {
    /// Its request was not seen, or the server speaks unasked.
    #[default]
    None,
    /// A switch to TLS.
    Tls,
    /// A switch to the encryption of GSSAPI.
    Gss,
    /// The end of the query that the process with this id is running.
    Cancel(u32),
    /// A session, with the protocol's version and with parameters, each a name and a value that end in a zero.
    Startup(u32, Vec<u8>),
    /// A password, its hash, or a later step of SASL.
    Password(Vec<u8>),
    /// The first step of SASL, with its mechanism.
    Sasl(Vec<u8>, Vec<u8>),
    /// A simple query.
    Query(Vec<u8>),
    /// A statement of the extended protocol. It is empty if it was prepared earlier.
    Statement(Vec<u8>),
    /// The session's end.
    Terminate,
}

/// A request with all that answers it.
#[derive(Clone, Debug, Default)]
pub struct PgsqlExchange {
    pub(super) request: PgsqlRequest,
    pub(super) is_answered: bool,
    pub(super) is_encryption_accepted: Option<bool>,
    /// The kind of the latest step of a login, and the data that the server has sent with MD5 or at the end of SASL.
    pub(super) authentication: Option<u32>,
    pub(super) salt: Option<Vec<u8>>,
    pub(super) sasl_final: Option<Vec<u8>>,
    pub(super) settings: Vec<u8>,
    pub(super) process: Option<(u32, u32)>,
    pub(super) columns: Option<u16>,
    /// The number of rows and their bytes, of a result and of a `COPY`.
    pub(super) rows: (u64, u64),
    pub(super) copied: (u64, u64),
    pub(super) copied_columns: Option<u16>,
    pub(super) completion: Option<Vec<u8>>,
    /// The fields of an error, each a letter and a text that ends in a zero.
    pub(super) error: Vec<u8>,
    /// Whether its statement is run, and whether its end is that the server says it is ready.
    pub(super) is_executed: bool,
    pub(super) ends_at_ready: bool,
    pub(super) transaction: u32,
}

/// The names and the values in a list of texts that each end in a zero.
pub(super) fn pairs(texts: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut reader = Reader(texts);
    std::iter::from_fn(move || reader.until(0).ok().filter(|name| !name.is_empty()).zip(reader.until(0).ok()))
}

impl PgsqlExchange {
    /// The request.
    pub fn request(&self) -> &PgsqlRequest {
        &self.request
    }

    /// The user that a startup names.
    pub fn user(&self) -> Option<&[u8]> {
        let PgsqlRequest::Startup(_, parameters) = &self.request else { return None };
        pairs(parameters).find(|pair| pair.0 == b"user").map(|pair| pair.1)
    }

    /// The text of a query or a statement.
    pub fn query(&self) -> Option<&[u8]> {
        match &self.request {
            PgsqlRequest::Query(text) | PgsqlRequest::Statement(text) if !text.is_empty() => Some(text),
            _ => None,
        }
    }

    /// How many rows the server has returned.
    pub fn rows(&self) -> u64 {
        self.rows.0
    }

    /// What it has said of the last command that it completed, such as `SELECT 4`.
    pub fn completion(&self) -> Option<&[u8]> {
        self.completion.as_deref()
    }

    /// A field of its error, such as `C` for the SQLSTATE and `M` for the message.
    pub fn error(&self, field: u8) -> Option<&[u8]> {
        self.error.split(|&byte| byte == 0).find_map(|text| text.strip_prefix(&[field]))
    }

    pub(super) fn memory(&self) -> usize {
        let request = match &self.request {
            PgsqlRequest::Startup(_, text)
            | PgsqlRequest::Password(text)
            | PgsqlRequest::Sasl(_, text)
            | PgsqlRequest::Query(text)
            | PgsqlRequest::Statement(text) => text.len(),
            _ => 0,
        };
        let texts = [&self.salt, &self.sasl_final, &self.completion]
            .into_iter()
            .flatten()
            .chain([&self.settings, &self.error]);
        request + texts.map(Vec::len).sum::<usize>()
    }
}
