//! A firewall's rules, and what they say of a packet.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::index::{Index, Route};
use super::syntax::{self, Action, Rule};
use crate::SetupError;
use crate::error::{check_protocol, read_text};

const MAX_FILE: u64 = 128 << 20;

/// The rules of a [`Firewall`](crate::Firewall). The first that matches decides.
///
/// ```
/// # use flowmill_modules::FirewallRules;
/// let rules = FirewallRules::parse("
///     drop app bittorrent
///     accept from 10.0.0.0/8
///     accept tcp to 10.0.0.80 port 80,443 app http,tls
///     default drop
/// ")?;
/// # Ok::<(), flowmill_modules::SetupError>(())
/// ```
///
/// The project's `docs/firewall.md` has the language.
#[derive(Clone)]
pub struct FirewallRules(pub(super) Arc<Compiled>);

pub(super) struct Compiled {
    pub path: Option<PathBuf>,
    pub rules: Vec<Rule>,
    pub index: Index,
    pub default: Action,
    pub has_protocols: bool,
}

/// What is known of a flow's protocol.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Known {
    #[default]
    NotYet,
    /// The one that it has, and the one that it began with. There may be neither.
    Protocols([Option<&'static str>; 2]),
}

pub(super) struct Ruling {
    pub action: Action,
    /// Whether no protocol would change that.
    pub is_final: bool,
}

impl Ruling {
    #[inline]
    pub(super) fn accepts(&self) -> bool {
        self.action == Action::Accept
    }
}

impl FirewallRules {
    /// Reads a rule file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, SetupError> {
        let path = path.as_ref();
        read_text(path, MAX_FILE)
            .and_then(|text| Self::compile(&text, Some(path)))
            .map_err(|error| error.in_file(Some(path)))
    }

    /// Reads the text of one.
    pub fn parse(text: &str) -> Result<Self, SetupError> {
        Self::compile(text, None)
    }

    fn compile(text: &str, path: Option<&Path>) -> Result<Self, SetupError> {
        let (rules, default) = syntax::parse(text)?;
        let (index, has_protocols) =
            (Index::new(&rules), rules.iter().any(|rule| !rule.protocols.is_empty()));
        Ok(Self(Arc::new(Compiled { path: path.map(Path::to_owned), rules, index, default, has_protocols })))
    }

    /// The number of rules, without the default.
    pub fn count(&self) -> usize {
        self.0.rules.len()
    }
}

impl fmt::Debug for FirewallRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FirewallRules({})", self.count())
    }
}

impl Compiled {
    pub(super) fn check(&self, known: &[&str]) -> Result<(), SetupError> {
        let check = |rule: &Rule| {
            rule.protocols
                .iter()
                .try_for_each(|name| check_protocol(name, known))
                .map_err(|error| error.on_line(rule.line))
        };
        self.rules.iter().try_for_each(check).map_err(|error| error.in_file(self.path.as_deref()))
    }

    /// The action of the first rule for `route` that names `protocol`, whatever rules without protocols say.
    pub(super) fn action_for_protocol(&self, route: &Route, protocol: &str) -> Option<Action> {
        let mut first: Option<(u32, Action)> = None;
        self.index.search(&self.rules, route, |candidate| {
            if self.rules[candidate.rule as usize]
                .protocols
                .iter()
                .any(|listed| listed.eq_ignore_ascii_case(protocol))
            {
                first = Some((candidate.rule, candidate.action));
            }
            first.map_or(u32::MAX, |(rule, _)| rule)
        });
        first.map(|(_, action)| action)
    }

    /// While the protocol is not known, a flow is accepted if any protocol would be.
    #[inline]
    pub(super) fn judge(&self, route: &Route, known: Known) -> Ruling {
        // The first rule without protocols, the first with any, and the first of those that decides.
        let (mut plain, mut with_protocols, mut named) =
            ((u32::MAX, self.default), u32::MAX, (u32::MAX, Action::Drop));
        self.index.search(&self.rules, route, |candidate| {
            let found = (candidate.rule, candidate.action);
            if !candidate.has_protocols {
                plain = found;
                return plain.0.min(named.0);
            }
            let decides = match known {
                Known::NotYet => candidate.action == Action::Accept,
                Known::Protocols(names) => names.into_iter().flatten().any(|name| {
                    self.rules[candidate.rule as usize]
                        .protocols
                        .iter()
                        .any(|listed| listed.eq_ignore_ascii_case(name))
                }),
            };
            (with_protocols, named) =
                (with_protocols.min(candidate.rule), if decides { found } else { named });
            plain.0.min(named.0)
        });
        Ruling {
            action: if named.0 < plain.0 { named.1 } else { plain.1 },
            is_final: plain.0 <= with_protocols,
        }
    }
}
