//! Checks a plan on operands whose product is exact.
//!
//! A sound bound on the rounding of a caller's own sums grows with k, until it admits a plan that
//! drops terms. Sums of -1, 0 and 1 do not round in any order, so their bound is zero.

use crate::problem::{Problem, position};
use crate::source::Source;
use crate::{MatmulPlan, MatmulPrecision, kernel};
use cubecl_core::Binding;
use cubecl_core::prelude::*;
use cubecl_core::target::elem_of;
use cubecl_core::{Elem, Error};

/// Elements of each plan's result that are checked.
const SAMPLES: usize = 256;

/// Buffers to stand in for a problem's operands, and some elements of their product.
pub(crate) struct Probe<P: MatmulPrecision<Input: Element, Output: Element>> {
    operands: [Buffer<P::Input>; 2],
    /// Each one's place in the output's buffer, and its value.
    samples: Vec<(usize, P::Output)>,
}

/// The pseudorandom elements of one operand.
#[derive(Clone, Copy, CubeType, CubeLaunch)]
struct Pattern {
    seed: u32,
    /// One element in so many is not zero.
    rarity: u32,
    signed: bool,
}

#[cube]
impl Pattern {
    fn at(&self, index: usize) -> i32 {
        let mut bits = (index as u32).wrapping_add(self.seed).wrapping_mul(0x9E37_79B1);
        bits = (bits ^ (bits >> 15)).wrapping_mul(0x2C1B_3C6D);
        bits = (bits ^ (bits >> 13)).wrapping_mul(0x9E37_79B1);
        let sign = select(self.signed && bits >> 31 == 1, -1, 1);
        select((bits << 1 >> 8).is_multiple_of(self.rarity), sign, 0)
    }
}

#[cube(launch)]
fn fill<E: Numeric>(buffer: &mut [E], pattern: Pattern, #[define(E)] _elem: Elem) {
    if ABSOLUTE_POS < buffer.len() {
        buffer[ABSOLUTE_POS] = E::cast_from(pattern.at(ABSOLUTE_POS));
    }
}

/// The size up to which an `A` holds every integer.
fn exact_range<A: Numeric>() -> u32 {
    match elem_of::<A>() {
        Elem::BF16 => 1 << 8,
        Elem::F16 | Elem::TF32 => 1 << 11,
        Elem::F32 => 1 << 24,
        _ => f64::cast_from(A::max_value()) as u32,
    }
}

impl<P: MatmulPrecision<Input: Element, Output: Element>> Probe<P> {
    /// For a `problem` whose result is not empty.
    pub(crate) fn new(client: &Client, problem: &Problem<'_>) -> Result<Self, Error> {
        let ([rows, columns, depth], range) = (problem.size, exact_range::<P::Accumulator>());
        let types = [elem_of::<P::Input>(), elem_of::<P::Stage>(), elem_of::<P::Accumulator>()];
        let signed = types.iter().all(|elem| elem.is_float() || elem.is_signed());
        // So few terms are not zero that even their sizes add up within the range.
        let left = Pattern { seed: 1, rarity: depth.div_ceil(range / 2).max(1), signed };
        let right = Pattern { seed: 1 << 31, rarity: 1, signed };
        let operand = |source: &Source<'_>, pattern: Pattern| {
            let Binding { offset, len, elem, .. } = source.tensor.binding;
            let (mut buffer, dim) = (client.zeros::<P::Input>(offset + len)?, CubeDim::new_1d(128));
            let count = CubeCount::covering(buffer.len(), dim);
            fill::launch(client, count, dim, buffer.binding_mut(), pattern, elem)?;
            Ok::<_, Error>(buffer)
        };
        let operands = [operand(&problem.lhs, left)?, operand(&problem.rhs, right)?];

        let (count, [rows, columns]) =
            (problem.outputs() as usize, [rows, columns].map(|len| len as usize));
        let sample = |number: usize| {
            // From the last element, which is on every edge, by a step that shares no factor with a tile.
            let index = count - 1 - number * ((count / SAMPLES) | 1) % count;
            let (batch, row, column) =
                (index / columns / rows, index / columns % rows, index % columns);
            let terms = (0..depth as usize).filter_map(|term| {
                let first = left.at(problem.lhs.position(batch, row, term)?);
                Some(first * right.at(problem.rhs.position(batch, term, column)?))
            });
            let (sum, size) =
                terms.fold((0, 0), |(sum, size), term| (sum + term, size + term.unsigned_abs()));
            let value = P::Output::cast_from(P::Accumulator::cast_from(sum));
            (size <= range).then(|| (position(&problem.out, batch, row, column), value))
        };
        Ok(Self { operands, samples: (0..SAMPLES.min(count)).filter_map(sample).collect() })
    }

    /// Whether `plan` gives the right product, which it writes to `out` in place of the problem's output.
    pub(crate) fn passes(
        &self,
        client: &Client,
        problem: &Problem<'_>,
        plan: MatmulPlan,
        out: &mut Buffer<P::Output>,
    ) -> Result<bool, Error> {
        let mut trial = problem.clone();
        let tensors = [&mut trial.lhs.tensor, &mut trial.rhs.tensor, &mut trial.out];
        let buffers = [self.operands[0].binding(), self.operands[1].binding(), out.binding_mut()];
        for (tensor, buffer) in tensors.into_iter().zip(buffers) {
            tensor.binding = buffer.with(buffer.elem, tensor.binding.offset, tensor.binding.len);
        }
        kernel::launch(client, &trial, plan)?;
        let stored = client.read(out)?;
        Ok(self.samples.iter().all(|&(at, value)| stored[at] == value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::epilogue::EpilogueSpec;
    use crate::plan::ranked;
    use crate::precision::Precision;
    use cubecl_core::TensorHandle;

    /// Whether a product passes that leaves out none of its `depth` terms, and one that leaves out
    /// the `last` few.
    fn verdicts<P>(depth: usize, last: usize) -> Result<[bool; 2], Error>
    where
        P: MatmulPrecision<Input: Element, Output: Element>,
    {
        let (client, types) = (&cubecl_cpu::open(0)?, Precision::of::<P>());
        let zeros = |shape: &[usize]| TensorHandle::<P::Input>::zeros(client, shape);
        let (lhs, rhs) = (zeros(&[2, depth])?, zeros(&[depth, 4])?);
        let out = TensorHandle::<P::Output>::zeros(client, &[2, 4])?;
        let whole =
            Problem::product(lhs.raw(), rhs.raw(), out.raw(), &EpilogueSpec::default(), types)?;
        let mut short = whole.clone();
        short.size[2] -= last as u32;
        short.lhs.tensor.axes[1].0 -= last;
        short.rhs.tensor.axes[0].0 -= last;
        let probe = Probe::<P>::new(client, &whole)?;
        assert_eq!(probe.samples.len(), 8);
        let passes = |problem| {
            let plan = ranked(client, problem, types, None, None)?[0];
            probe.passes(client, problem, plan, &mut client.zeros(8)?)
        };
        Ok([passes(&whole)?, passes(&short)?])
    }

    #[test]
    fn a_right_product_passes_and_one_that_drops_terms_does_not() -> Result<(), Error> {
        assert_eq!(verdicts::<f32>(70_000, 1)?, [true, false]);
        assert_eq!(verdicts::<bf16>(8192, 1)?, [true, false]);
        assert_eq!(verdicts::<(u8, u8, u32, u32)>(1000, 1)?, [true, false]);
        assert_eq!(verdicts::<(f16, f16, f16, f16)>(8192, 32)?, [true, false]);
        Ok(())
    }
}
