//! Files that other threads and processes may be using.

use crate::settings;
use etcetera::BaseStrategy;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

/// Where kernels and tunings are kept.
pub(crate) fn cache_folder() -> Option<PathBuf> {
    match settings::setting("CUBECL_CACHE_DIR") {
        Some(value) => settings::folder(value),
        None => {
            let platform = etcetera::base_strategy::choose_native_strategy();
            let platform = platform.inspect_err(|error| tracing::warn!(%error, "no cache folder"));
            Some(platform.ok()?.cache_dir().join("cubecl"))
        }
    }
}

/// Whether a file belongs to the user.
#[cfg(unix)]
pub(crate) fn is_own(file: &fs::Metadata) -> bool {
    // SAFETY: `geteuid` has no preconditions.
    std::os::unix::fs::MetadataExt::uid(file) == unsafe { libc::geteuid() }
}

#[cfg(not(unix))]
pub(crate) fn is_own(_: &fs::Metadata) -> bool {
    false
}

/// Makes a folder that only the user may enter, or checks that the one that is there is such.
pub(crate) fn private_folder(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{DirBuilderExt, MetadataExt};
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let found = fs::metadata(path)?;
        if is_own(&found) && found.mode() & 0o077 == 0 {
            return Ok(());
        }
    }
    Err(io::Error::other("it is another user's, or is open to others"))
}

/// 64-bit FNV-1a, in hexadecimal. The standard library's hash may change between Rust releases.
pub(crate) fn hash(bytes: &[u8]) -> String {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", bytes.iter().fold(0xcbf2_9ce4_8422_2325, step))
}

/// Writes a file, and any folders that it needs. A reader sees all of it or none of it.
pub(crate) fn write_whole(path: &Path, contents: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    // Random, because processes in different containers can share both a folder and an id.
    let writer = RandomState::new().hash_one(std::process::id());
    let partial = path.with_added_extension(format!("{writer:016x}.partial"));
    let written = fs::write(&partial, contents).and_then(|()| fs::rename(&partial, path));
    written.inspect_err(|_| drop(fs::remove_file(&partial)))
}

/// Writes a file of a cache, and keeps those of its kind in its folder to `max_bytes`, by removing
/// the ones that were used longest ago. A file that a killed writer left counts too.
pub(crate) fn write_within(path: &Path, contents: &[u8], max_bytes: u64) -> io::Result<()> {
    write_whole(path, contents)?;
    let describe = |entry: io::Result<fs::DirEntry>| {
        let (other, about) = entry.and_then(|one| Ok((one.path(), one.metadata()?))).ok()?;
        let is_ours = [path.extension(), Some("partial".as_ref())].contains(&other.extension());
        is_ours.then_some((about.modified().ok()?, about.len(), other))
    };
    let mut files = Vec::from_iter(fs::read_dir(path.with_file_name(""))?.filter_map(describe));
    files.sort();
    let mut total = 0;
    for (_, bytes, path) in files.into_iter().rev() {
        total += bytes;
        if total > max_bytes {
            // Another process may have removed it.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

/// Marks a file of a cache as used. One that cannot be written still serves.
pub(crate) fn touch(path: &Path) {
    let file = fs::File::options().write(true).open(path);
    let _ = file.and_then(|file| file.set_modified(SystemTime::now()));
}
