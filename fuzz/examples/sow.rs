//! Writes the seeds to `fuzz/corpus`. Its arguments are folders with more captures and rules.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

fn main() -> anyhow::Result<()> {
    let more: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    for (target, seed) in flowmill_fuzz::seeds(&more)? {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
        std::fs::create_dir_all(&folder)?;
        std::fs::write(
            folder.join(format!("{:x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(&seed))),
            seed,
        )?;
    }
    Ok(())
}
