//! Winners on disk, one file each. `docs/autotuning.md` gives the format.
//!
//! A file counts only if it is exactly what would be written for some of the candidates. So whatever
//! else it holds costs one more tuning, and never a wrong answer.

use super::Question;
use crate::files::{hash, touch, write_within};
use crate::{Capabilities, Client, DeviceKind};
use std::fs;
use std::path::{Path, PathBuf};

const FORMAT_VERSION: u32 = 2;

/// Problems that share a key may compile to different code, and a file keeps a winner for so many.
const MAX_ENTRIES: usize = 16;

/// Past this, the files that were used longest ago are removed.
pub(super) const MAX_BYTES: u64 = 16 << 20;

/// A candidate's position, and the hash of the kernels that it ran.
#[derive(Clone, PartialEq)]
pub(super) struct Entry {
    pub winner: usize,
    pub code: String,
}

/// The file for one question on one device.
pub(super) struct Record<'a> {
    folder: PathBuf,
    /// The lines between the version's and the winners'.
    subject: String,
    pub question: &'a Question,
}

impl<'a> Record<'a> {
    pub(crate) fn new(folder: &Path, client: &Client, question: &'a Question) -> Self {
        let device = client.info();
        let mut subject = [
            line("compiler", env!("CARGO_PKG_VERSION")),
            line("backend", &device.kind.to_string()),
            line("device", &device.name),
            line("driver", &device.driver),
            line("capabilities", &capabilities(client.capabilities(), device.kind)),
            line("name", &question.name),
            line("key", &question.key),
        ]
        .concat();
        subject.extend(question.candidates.iter().map(|text| line("candidate", text)));
        Self { folder: folder.join("autotune"), subject, question }
    }

    /// The entries, newest first.
    pub(crate) fn read(&self) -> Option<Vec<Entry>> {
        let path = self.path(FORMAT_VERSION);
        let stored = fs::read_to_string(&path).inspect(|_| touch(&path)).ok()?;
        let lines = Vec::from_iter(stored.strip_prefix(&self.heading(FORMAT_VERSION))?.lines());
        let entries = lines.as_chunks().0.iter().map(|[winner, code]| {
            let winner = self.positions().find(|&at| self.winner(at) == format!("{winner}\n"))?;
            Some(Entry { winner, code: code.strip_prefix("code ")?.into() })
        });
        entries.collect::<Option<Vec<_>>>().filter(|entries| self.contents(entries) == stored)
    }

    /// The winner in a file of format 1.
    pub(crate) fn read_first_format(&self) -> Option<usize> {
        let stored = fs::read_to_string(self.path(1)).ok()?;
        self.positions().find(|&at| with_checksum(self.heading(1) + &self.winner(at)) == stored)
    }

    pub(crate) fn write(&self, entries: impl IntoIterator<Item = Entry>) {
        let contents = self.contents(&Vec::from_iter(entries.into_iter().take(MAX_ENTRIES)));
        let path = self.path(FORMAT_VERSION);
        if let Err(error) = write_within(&path, contents.as_bytes(), MAX_BYTES) {
            tracing::warn!(path = %path.display(), %error, "cannot save a tuning");
        }
    }

    fn positions(&self) -> impl Iterator<Item = usize> {
        0..self.question.candidates.len()
    }

    fn heading(&self, version: u32) -> String {
        format!("cubecl-autotune {version}\n{}", self.subject)
    }

    fn path(&self, version: u32) -> PathBuf {
        self.folder.join(hash(self.heading(version).as_bytes()) + ".txt")
    }

    fn winner(&self, position: usize) -> String {
        line("winner", &self.question.candidates[position])
    }

    fn contents(&self, entries: &[Entry]) -> String {
        let mut body = self.heading(FORMAT_VERSION);
        body.extend(entries.iter().map(|one| self.winner(one.winner) + &line("code", &one.code)));
        with_checksum(body)
    }
}

/// The checksum stops a damaged byte from naming another candidate.
fn with_checksum(body: String) -> String {
    let checksum = line("checksum", &hash(body.as_bytes()));
    body + &checksum
}

/// The fields and the types that the format has. The others follow from the device's name.
pub(super) fn capabilities(device: &Capabilities, kind: DeviceKind) -> String {
    let mut device = device.clone();
    device.multiprocessors.take_if(|_| kind != DeviceKind::Cuda);
    device.types = device.types.iter().filter(|elem| !elem.is_fp8()).collect();
    device.matrices.retain(|product| !product.input.is_fp8());
    macro_rules! fields {
        ($($name:ident)*) => { [$(format!("{}: {:?}", stringify!($name), device.$name)),*] };
    }
    let fields = fields!(
        types atomics float_atomics math_library mixed_widths planes matrices any_float_accumulator
        async_copies swizzles barriers tensor_maps warpgroups max_cluster multiprocessors
        max_shared_bytes max_units max_cube_dim max_cube_count max_bindings max_binding_bytes
        device_addresses
    );
    format!("Capabilities {{ {} }}", fields.join(", "))
}

fn line(field: &str, value: &str) -> String {
    format!("{field} {}\n", value.escape_default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Elem, MatrixShape};

    #[test]
    fn the_capabilities_line_is_that_of_format_1() {
        let mut device = Capabilities::default();
        (device.multiprocessors, device.registers) = (Some(40), 256);
        device.types.set(Elem::E4M3, true);
        device.matrices.push(MatrixShape::new(Elem::E4M3, Elem::F32, [16, 16, 32]));
        let stored = "Capabilities { types: {Bool, I32, U32, F32}, atomics: {I32, U32}, \
            float_atomics: false, math_library: false, mixed_widths: false, planes: None, \
            matrices: [], any_float_accumulator: false, async_copies: false, swizzles: false, \
            barriers: false, tensor_maps: false, warpgroups: false, max_cluster: 1, \
            multiprocessors: None, max_shared_bytes: 16384, max_units: 256, \
            max_cube_dim: [256, 256, 64], max_cube_count: [65535, 65535, 65535], \
            max_bindings: 8, max_binding_bytes: 134217728, device_addresses: false }";
        assert_eq!(capabilities(&device, DeviceKind::Vulkan), stored);
        let counted = stored.replace("multiprocessors: None", "multiprocessors: Some(40)");
        assert_eq!(capabilities(&device, DeviceKind::Cuda), counted);
    }
}
