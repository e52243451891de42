//! Saving the certificates that rules with `tls.store` have matched.

use std::io::{self, Write};
use std::path::Path;

use sha1::{Digest, Sha1};
use tempfile::NamedTempFile;

/// Writes `bytes` to a file that is named by their SHA-1, unless it is there. Only its owner can read it.
pub(super) fn save(folder: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = folder.join(const_hex::encode(Sha1::digest(bytes))).with_extension("der");
    if path.exists() {
        return Ok(());
    }
    // Another pipeline may be saving the same bytes, so the file gets its name once it is whole.
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}
