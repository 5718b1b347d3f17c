//! Winners on disk, one file each. `docs/autotuning.md` gives the format.
//!
//! Nothing is parsed: a file counts only if it is exactly what would be written for one of the
//! candidates. So whatever else it holds costs one more tuning, and never a wrong answer.

use super::Question;
use crate::Client;
use crate::files::{hash, write_whole};
use std::path::{Path, PathBuf};

const FORMAT_VERSION: &str = "1";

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
        let path = folder.join("autotune").join(hash(heading.as_bytes()) + ".txt");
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
        let checksum = line("checksum", &hash(body.as_bytes()));
        body + &checksum
    }
}

fn line(field: &str, value: &str) -> String {
    format!("{field} {}\n", value.escape_default())
}
