//! Compiled kernels on disk, one file each. `docs/runtime.md` gives the format.
//!
//! A file holds its whole key and a checksum, so whatever else is found under its name costs one
//! compilation, and never a wrong kernel.

#[cfg(test)]
mod tests;

use crate::files::{cache_folder, hash, is_own, private_folder, touch, write_within};
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const FORMAT: &str = "cubecl-kernel 1\n";
const CHECKSUM_BYTES: usize = 16;

/// Past this, the files that were used longest ago are removed.
const MAX_BYTES: u64 = 512 << 20;

/// The place of what a compiler makes of one input.
pub struct CacheEntry {
    path: PathBuf,
    /// All that comes before the payload.
    heading: Vec<u8>,
    max_bytes: u64,
    /// Whether only the user may have written it.
    is_private: bool,
}

impl CacheEntry {
    /// The entry for `key`, which is all that the result depends on, unless the cache is off.
    pub fn new(key: &[&[u8]]) -> Option<Self> {
        Some(Self::within(&cache_folder()?, key, MAX_BYTES))
    }

    /// [`new`](Self::new), for code that the host will run. It is kept in a folder of its own, and read
    /// only if both belong to the user, and no one else may enter the folder.
    pub fn private(key: &[&[u8]]) -> Option<Self> {
        Self::new(key)?.made_private()
    }

    fn made_private(self) -> Option<Self> {
        let folder = self.path.parent()?.with_file_name("native");
        let warn = |error: &io::Error| {
            tracing::warn!(folder = %folder.display(), %error, "kernels are not cached");
        };
        private_folder(&folder).inspect_err(warn).ok()?;
        Some(Self { path: folder.join(self.path.file_name()?), is_private: true, ..self })
    }

    fn within(folder: &Path, key: &[&[u8]], max_bytes: u64) -> Self {
        let lengths = Vec::from_iter(key.iter().map(|part| part.len().to_string())).join(" ");
        let heading = [format!("{FORMAT}{lengths}\n").as_bytes(), &key.concat()].concat();
        let path = folder.join("kernels").join(hash(&heading) + ".bin");
        Self { path, heading, max_bytes, is_private: false }
    }

    /// The payload, if it is there and whole.
    pub fn read(&self) -> Option<Vec<u8>> {
        let span = tracing::debug_span!("disk cache", path = %self.path.display(), hit = false);
        let (mut file, mut stored) = (fs::File::open(&self.path).ok()?, Vec::new());
        // The open file is tested, since the folder may have been swapped for another.
        if self.is_private && !is_own(&file.metadata().ok()?) {
            return None;
        }
        span.in_scope(|| file.read_to_end(&mut stored)).ok()?;
        let (body, checksum) = stored.split_last_chunk::<CHECKSUM_BYTES>()?;
        let payload =
            body.strip_prefix(&self.heading[..]).filter(|_| hash(body).as_bytes() == checksum)?;
        span.record("hit", true);
        touch(&self.path);
        Some(payload.to_vec())
    }

    /// Stores the payload, if it can.
    pub fn write(&self, payload: &[u8]) {
        let mut contents = [&self.heading, payload].concat();
        contents.extend(hash(&contents).bytes());
        if let Err(error) = write_within(&self.path, &contents, self.max_bytes) {
            tracing::warn!(path = %self.path.display(), %error, "cannot cache a kernel");
        }
    }
}
