//! Winners on disk, one file each. `docs/autotuning.md` gives the format.
//!
//! Nothing is parsed: a file counts only if it is exactly what would be written for one of the
//! candidates. So whatever else it holds costs one more tuning, and never a wrong answer.

use super::Question;
use crate::Client;
use crate::files::write_whole;
use etcetera::BaseStrategy;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const FORMAT_VERSION: &str = "1";

/// The cache's folder, given the value of `CUBECL_CACHE_DIR`.
pub(super) fn folder(setting: Option<OsString>) -> Option<PathBuf> {
    match setting {
        Some(folder) => (!folder.is_empty()).then(|| folder.into()),
        None => {
            let platform = etcetera::base_strategy::choose_native_strategy();
            let platform = platform.inspect_err(|error| tracing::warn!(%error, "no cache folder"));
            Some(platform.ok()?.cache_dir().join("cubecl"))
        }
    }
}

/// The file for one question on one device.
pub(super) struct Record<'a> {
    path: PathBuf,
    /// Every line before the winner's.
    heading: String,
    candidates: &'a [String],
}

impl<'a> Record<'a> {
    pub fn new(folder: &Path, client: &Client, question: &'a Question) -> Self {
        let device = client.info();
        let mut heading = [
            line("cubecl-autotune", FORMAT_VERSION),
            line("compiler", env!("CARGO_PKG_VERSION")),
            line("backend", &device.kind.to_string()),
            line("device", &device.name),
            line("driver", &device.driver),
            line("capabilities", &format!("{:?}", client.capabilities())),
            line("name", &question.name),
            line("key", &question.key),
        ]
        .concat();
        heading.extend(question.candidates.iter().map(|text| line("candidate", text)));
        let path = folder.join("autotune").join(hash(&heading) + ".txt");
        Self { path, heading, candidates: &question.candidates }
    }

    pub fn read(&self) -> Option<usize> {
        let stored = std::fs::read(&self.path).ok()?;
        (0..self.candidates.len()).find(|&winner| self.contents(winner).as_bytes() == stored)
    }

    pub fn write(&self, winner: usize) {
        if let Err(error) = write_whole(&self.path, self.contents(winner).as_bytes()) {
            tracing::warn!(path = %self.path.display(), %error, "cannot save a tuning");
        }
    }

    /// The checksum stops a damaged byte from naming another candidate, which may be a wrong one.
    fn contents(&self, winner: usize) -> String {
        let body = self.heading.clone() + &line("winner", &self.candidates[winner]);
        let checksum = line("checksum", &hash(&body));
        body + &checksum
    }
}

fn line(field: &str, value: &str) -> String {
    format!("{field} {}\n", value.escape_default())
}

/// 64-bit FNV-1a. The standard library's hash may change between Rust releases.
pub(super) fn hash(text: &str) -> String {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", text.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}
