//! The countries of addresses, from a MaxMind database, for `geoip`.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use maxminddb::{Reader, path};

use crate::load::read_file;

pub(crate) struct Countries(Reader<Vec<u8>>);

impl Countries {
    pub(crate) fn load(file: &Path) -> Result<Arc<Self>, String> {
        let in_file = |reason: &dyn std::fmt::Display| format!("{}: {reason}", file.display());
        let bytes = read_file(file).map_err(|error| in_file(&error))?;
        Ok(Arc::new(Self(Reader::from_source(bytes).map_err(|error| in_file(&error))?)))
    }

    /// The two letters that ISO 3166 gives the country of an address, if the database has one.
    pub(crate) fn of(&self, address: IpAddr) -> Option<&str> {
        self.0.lookup(address).ok()?.decode_path(&path!["country", "iso_code"]).ok()?
    }
}
