//! Winners on disk, one file each. `docs/autotuning.md` gives the format.
//!
//! Nothing is parsed: a file counts only if it is exactly what would be written for one of the
//! candidates. So whatever else it holds costs one more tuning, and never a wrong answer.

use super::Question;
use crate::files::{hash, write_whole};
use crate::{Capabilities, Client, DeviceKind};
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
            line("capabilities", &capabilities(client.capabilities(), device.kind)),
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

/// The fields that the format has. The others follow from the device's name.
fn capabilities(device: &Capabilities, kind: DeviceKind) -> String {
    let mut device = device.clone();
    device.multiprocessors.take_if(|_| kind != DeviceKind::Cuda);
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

    #[test]
    fn the_capabilities_line_is_that_of_format_1() {
        let mut device = Capabilities::default();
        (device.multiprocessors, device.registers) = (Some(40), 256);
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
