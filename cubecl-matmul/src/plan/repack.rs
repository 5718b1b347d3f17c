//! Operands that TMA cannot read where they are, and the copies that it reads in their place.

use super::{Operand, Staging, lanes};
use crate::precision::Precision;
use crate::problem::{Problem, merged_batches};
use crate::source::Source;
use cubecl_core::pipeline::Swizzle;
use cubecl_core::{Binding, Elem, RawTensor};

/// A copy's lines are multiples of this, so that TMA reads whole lines of the cache.
const LINE_BYTES: u32 = 128;

/// The most that a product's copies may take together.
pub(crate) const MAX_REPACKED_BYTES: u64 = 1 << 31;

/// A copy of an operand, in the stages' type, whose lines run along k and are padded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Repack {
    /// How a cube that copies reads the operand.
    pub source: Operand,
    /// There is one matrix if every batch has the same.
    pub batches: u32,
    pub lines: u32,
    pub terms: u32,
}

/// Whether `wgmma` can read stages that lie as `source` does.
pub(super) fn suits_wgmma(source: &Source<'_>, k_axis: usize, stage: Elem) -> bool {
    usize::from(!source.contiguity(1).0) == k_axis || stage.size() == 2
}

/// Whether units can read an operand to their registers for `wgmma`, however its stages lie.
pub(super) fn is_held(k_axis: usize, stage: Elem) -> bool {
    k_axis == 1 && stage == Elem::TF32
}

/// Whether TMA can fill those stages from it.
fn suits_tma(source: &Source<'_>, stage: Elem) -> bool {
    let input = source.elem();
    let has_map = |mut tensor: RawTensor<'_>| {
        if source.contiguity(1).0 {
            tensor.axes.swap(1, 2);
        }
        tensor.tiles_refusal(&[1, 1, lanes(input)], Swizzle::None, false).is_none()
    };
    source.windows.is_none()
        && input == stage.storage()
        && merged_batches(&source.tensor).is_some_and(has_map)
}

impl Repack {
    /// The copies of the left and the right operand, of those that need one.
    pub(crate) fn needed(problem: &Problem<'_>, precision: Precision) -> [Option<Self>; 2] {
        [(&problem.lhs, 1), (&problem.rhs, 0)].map(|(source, k_axis)| {
            let suits = (suits_wgmma(source, k_axis, precision.stage)
                || is_held(k_axis, precision.stage))
                && suits_tma(source, precision.stage);
            (!suits).then(|| Self::new(source, k_axis, problem, precision))
        })
    }

    fn new(source: &Source<'_>, k_axis: usize, problem: &Problem<'_>, types: Precision) -> Self {
        let elem = types.stage.storage();
        let mut tile = [64; 2];
        tile[k_axis] = LINE_BYTES / elem.size() as u32;
        let (col_major, load_width) = source.contiguity(lanes(source.elem()));
        let repeats = match source.windows {
            Some(windows) => windows.batch_step == 0,
            None => merged_batches(&source.tensor).is_some_and(|tensor| tensor.axes[0].0 == 1),
        };
        Self {
            source: Operand {
                tile,
                k_axis,
                col_major,
                dense: false,
                load_width,
                read_width: 1,
                input: source.elem(),
                format: None,
                staging: Staging::Registers,
                elem,
                stages: 2,
                swizzled: false,
                feeds_wgmma: false,
                units: 256,
            },
            batches: if repeats { 1 } else { problem.batches },
            lines: problem.size[1 - k_axis],
            terms: problem.size[2],
        }
    }

    /// Elements from one line to the next.
    pub(crate) fn pitch(&self) -> u32 {
        self.terms.next_multiple_of(self.source.tile[self.source.k_axis])
    }

    pub(crate) fn bytes(&self) -> u64 {
        let line = u64::from(self.pitch()) * self.source.elem.size() as u64;
        (u64::from(self.batches) * u64::from(self.lines)).saturating_mul(line)
    }

    /// The operand's matrices, in a `workspace` of so many [`bytes`](Self::bytes).
    pub(crate) fn tensor<'a>(&self, workspace: Binding<'a>) -> RawTensor<'a> {
        let [batches, lines, terms, pitch] =
            [self.batches, self.lines, self.terms, self.pitch()].map(|len| len as usize);
        let mut axes = [(batches, lines * pitch), (lines, pitch), (lines, pitch)];
        axes[1 + self.source.k_axis] = (terms, 1);
        let binding = workspace.with(self.source.elem, 0, batches * lines * pitch);
        RawTensor { binding, axes: axes.into_iter().collect() }
    }
}
