//! The tilings that won a sweep on a device, which `cargo xtask adopt` keeps in `winners.txt`.
//!
//! After the line with its version, each is a backend, a case as the benchmarks write it, a tiling
//! and a device's name, with spaces between.

use crate::Tiling;
use crate::precision::Precision;
use crate::problem::{FEW_ROWS, Problem};
use cubecl_core::{DeviceInfo, Elem};

const TABLE: &str = include_str!("winners.txt");

/// The products that one sweep speaks for: those of about its size, whose edges are as ragged.
#[derive(Debug, PartialEq)]
struct Class {
    /// The batch, m, n and k, each rounded up to a power of two, and whether 16 divides it.
    sizes: [(u32, bool); 4],
    rhs_col_major: bool,
}

impl Class {
    fn new(sizes: [u32; 4], rhs_col_major: bool) -> Self {
        let class = |size: u32| (size.min(1 << 31).next_power_of_two(), size.is_multiple_of(16));
        // A single row or column lies both ways.
        Self { sizes: sizes.map(class), rhs_col_major: rhs_col_major && !sizes[2..].contains(&1) }
    }
}

struct Winner<'a> {
    backend: &'a str,
    device: &'a str,
    stage: &'a str,
    class: Class,
    tiling: Tiling,
}

fn parse(line: &str) -> Option<Winner<'_>> {
    let [backend, case, tiling, device] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let (stage, rest) = case.split_once(':')?;
    let sizes = rest.trim_end_matches(":col").split('x').map(|size| size.parse().ok());
    let sizes = match sizes.collect::<Option<Vec<u32>>>()?[..] {
        [m, n, k] => [1, m, n, k],
        [batch, m, n, k] => [batch, m, n, k],
        _ => return None,
    };
    let class = Class::new(sizes, rest.ends_with(":col"));
    Some(Winner { backend, device, stage, class, tiling: tiling.parse().ok()? })
}

/// The tiling that was fastest for a product like this one on this device, if any was measured.
pub(crate) fn measured(
    device: &DeviceInfo,
    problem: &Problem<'_>,
    types: Precision,
) -> Option<Tiling> {
    find(TABLE, device, types.stage, &class_of(problem, types)?)
}

/// Sweeps multiply plain matrices into a row-major result of their type, the left one row-major.
fn class_of(problem: &Problem<'_>, types: Precision) -> Option<Class> {
    let [left, right] = [&problem.lhs, &problem.rhs].map(|side| side.contiguity(1).0);
    let ([m, n, k], storage) = (problem.size, types.stage.storage());
    // A case names the product as its caller does.
    let (m, n, left, right) = match problem.transposed {
        true if m > FEW_ROWS => return None,
        true => (n, m, !right, !left),
        false => (m, n, left, right),
    };
    let is_swept = (types.input, types.accumulator, types.output) == (storage, Elem::F32, storage)
        && problem.pixels.is_none()
        && !problem.is_mixed()
        && problem.scale_blocks() == [None; 2]
        && (!left || m == 1 || k == 1);
    is_swept.then(|| Class::new([problem.batches, m, n, k], right))
}

fn find(table: &str, device: &DeviceInfo, stage: Elem, class: &Class) -> Option<Tiling> {
    let lines = table.lines().filter(|line| line.ends_with(&device.name));
    let (backend, stage) = (device.kind.to_string(), stage.to_string());
    let suits = |one: &Winner| {
        (one.backend, one.device, one.stage) == (&backend, &device.name, &stage)
            && one.class == *class
    };
    // A later sweep is nearer to today's kernels.
    lines.filter_map(parse).rfind(suits).map(|winner| winner.tiling)
}

#[cfg(test)]
mod tests {
    use super::*;
    use cubecl_core::{DeviceClass, DeviceKind};

    #[test]
    fn every_line_of_the_table_is_understood() {
        let mut lines = TABLE.lines();
        assert_eq!(lines.next(), Some("cubecl-winners 1"));
        assert_eq!(lines.find(|line| parse(line).is_none()), None);
    }

    #[test]
    fn a_product_is_of_the_class_of_its_own_case() -> Result<(), cubecl_core::Error> {
        let (client, types, epilogue) =
            (cubecl_cpu::open(0)?, Precision::of::<f32>(), Default::default());
        let zeros = |shape: [usize; 2]| cubecl_core::TensorHandle::<f32>::zeros(&client, &shape);
        for [m, n, k] in [[8, 5, 6], [1, 8, 6], [8, 1, 6], [8, 2, 6], [8, 8, 1], [1, 1, 6]] {
            for (layout, rhs) in [("", zeros([k, n])?), (":col", zeros([n, k])?.transpose(0, 1)?)] {
                let (lhs, out) = (zeros([m, k])?, zeros([m, n])?);
                let (rhs, scales) = (crate::source::Source::strided(rhs.raw()), [None, None]);
                let problem =
                    Problem::product(lhs.raw(), rhs, out.raw(), &scales, &epilogue, types)?;
                let line = format!("cpu f32:{m}x{n}x{k}{layout} unit:8x8x8:1x1:direct Card");
                assert_eq!(class_of(&problem, types), parse(&line).map(|one| one.class), "{line}");
            }
        }
        Ok(())
    }

    #[test]
    fn a_winner_serves_its_device_and_products_like_its_own() {
        const TILING: &str = "cmma:64x64x32:2x2:cyclic3";
        let table = format!("cubecl-winners 1\ncuda bf16:4096x4096x4096:col {TILING} Card 9");
        let found = |name: &str, stage, m, col| {
            let device = DeviceInfo::new(
                DeviceKind::Cuda,
                0,
                name.into(),
                DeviceClass::DiscreteGpu,
                "".into(),
            );
            find(&table, &device, stage, &Class::new([1, m, 4096, 4096], col))
        };
        assert_eq!(found("Card 9", Elem::BF16, 3072, true), TILING.parse().ok());
        let others = [
            found("9", Elem::BF16, 4096, true),
            found("Card 9", Elem::F16, 4096, true),
            found("Card 9", Elem::BF16, 4095, true),
            found("Card 9", Elem::BF16, 2048, true),
            found("Card 9", Elem::BF16, 4096, false),
        ];
        assert_eq!(others, [None; 5]);
    }
}
