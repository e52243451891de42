//! Protocol names as small numbers, so that a flow can hold several in a few bytes.

use std::sync::{Mutex, OnceLock, PoisonError};

use crate::error::Error;

const MOST: usize = 4096;

/// Every name that the process has used. Place 0 stays empty.
static NAMES: [OnceLock<Box<str>>; MOST] = [const { OnceLock::new() }; MOST];

/// A name, or by default none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub struct Label(u16);

impl Label {
    #[doc(hidden)]
    pub const NONE: Self = Self(0);

    #[doc(hidden)]
    pub fn new(name: &str) -> Result<Self, Error> {
        static ADDING: Mutex<()> = Mutex::new(());
        let _adding = ADDING.lock().unwrap_or_else(PoisonError::into_inner);
        let place = (1..MOST).find(|&place| &**NAMES[place].get_or_init(|| name.into()) == name);
        let full = || Error::Config(format!("a process can have at most {} protocol names", MOST - 1));
        place.map(|place| Self(place as u16)).ok_or_else(full)
    }

    #[inline]
    #[doc(hidden)]
    pub fn name(self) -> Option<&'static str> {
        NAMES[self.index() % MOST].get().map(|name| &**name)
    }

    #[inline]
    #[doc(hidden)]
    pub fn index(self) -> usize {
        self.0.into()
    }

    #[inline]
    #[doc(hidden)]
    pub fn or(self, other: Self) -> Self {
        if self == Self::NONE { other } else { self }
    }
}
