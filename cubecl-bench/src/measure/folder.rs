//! A temporary folder that a child process works in.

use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};

/// Dropping it removes the folder.
pub struct Folder(PathBuf);

impl Folder {
    pub fn new() -> Result<Self> {
        let path = std::env::temp_dir().join(format!("cubecl-bench-{:x}", fastrand::u64(..)));
        fs::create_dir(&path).with_context(|| format!("cannot make {}", path.display()))?;
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
