//! Files that other threads and processes may be using.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::{fs, io};

/// Writes a file, and any folders that it needs. A reader sees all of it or none of it.
pub(crate) fn write_whole(path: &Path, contents: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    // Random, because processes in different containers can share both a folder and an id.
    let writer = RandomState::new().hash_one(std::process::id());
    let partial = path.with_added_extension(format!("{writer:016x}.partial"));
    let written = fs::write(&partial, contents).and_then(|()| fs::rename(&partial, path));
    written.inspect_err(|_| drop(fs::remove_file(&partial)))
}
