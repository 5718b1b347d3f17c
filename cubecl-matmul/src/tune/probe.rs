//! Checks a plan on operands whose product is exact.
//!
//! A sound bound on the rounding of a caller's own sums grows with k, until it admits a plan that
//! drops terms. Sums of -1, 0 and 1 do not round in any order, so their bound is zero.
//!
//! Only its own decoder knows a quantised format, so those weights stand for themselves, and the bound is that of
//! rounding errors which do not all lean one way.

use crate::problem::{Problem, position};
use crate::source::Source;
use crate::{MatmulPlan, MatmulPrecision, kernel};
use cubecl_core::Binding;
use cubecl_core::prelude::*;
use cubecl_core::target::elem_of;
use cubecl_core::{Elem, Error, TensorHandle};
use std::cell::RefCell;
use std::ops::RangeInclusive;

/// Elements of each plan's result that are checked.
const SAMPLES: usize = 256;

/// Buffers to stand in for a problem's operands, and some elements of their product.
pub(crate) struct Probe<P: MatmulPrecision<Input: Element, Output: Element>> {
    operands: [Buffer<u8>; 2],
    /// It stands in for every scale.
    one: Buffer<f32>,
    /// Each one's place in the output's buffer, and the least and the most that it may be.
    samples: Vec<(usize, RangeInclusive<P::Output>)>,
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
    pub(crate) async fn new(client: &Client, problem: &Problem<'_>) -> Result<Self, Error> {
        let ([rows, columns, depth], range) = (problem.size, exact_range::<P::Accumulator>());
        let types = [
            problem.lhs.elem(),
            problem.rhs.elem(),
            elem_of::<P::Stage>(),
            elem_of::<P::Accumulator>(),
        ];
        let signed = types.iter().all(|elem| elem.is_float() || elem.is_signed());
        // So few terms are not zero that even their sizes add up within the range.
        let left = Pattern { seed: 1, rarity: depth.div_ceil(range / 2).max(1), signed };
        let right = Pattern { seed: 1 << 31, rarity: 1, signed };
        let operand = |source: &Source<'_>, pattern: Pattern| {
            let Binding { offset, len, elem, .. } = source.tensor.binding;
            let len = if source.weights.is_some() { 0 } else { offset + len };
            let (mut buffer, dim) = (client.zeros::<u8>(len * elem.size())?, CubeDim::new_1d(128));
            let (count, elements) =
                (CubeCount::covering(len, dim), buffer.binding_mut().with(elem, 0, len));
            fill::launch(client, count, dim, elements, pattern, elem)?;
            Ok::<_, Error>(buffer)
        };
        let operands = [operand(&problem.lhs, left)?, operand(&problem.rhs, right)?];

        let (count, [rows, columns]) =
            (problem.outputs() as usize, [rows, columns].map(|len| len as usize));
        // From the last element, which is on every edge, by a step that shares no factor with a tile.
        let indices =
            (0..SAMPLES.min(count)).map(|nth| count - 1 - nth * ((count / SAMPLES) | 1) % count);
        let places: Vec<_> =
            indices.map(|at| (at / columns / rows, at / columns % rows, at % columns)).collect();
        let lines = problem.rhs.weights.map(|weights| {
            let matrices = weights.shape().iter().rev().nth(2).unwrap_or(&1);
            let indices = places
                .iter()
                .map(|(batch, _, column)| (batch % matrices * columns + column) as u32);
            let indices = TensorHandle::upload(client, &Vec::from_iter(indices), &[places.len()])?;
            weights.transpose().gather::<f32>(client, &indices)
        });
        let lines = match lines {
            Some(lines) => Some(lines?.read_async(client).await?),
            None => None,
        };
        let depth = depth as usize;
        let sample = |(nth, &(batch, row, column)): (usize, &(usize, usize, usize))| {
            let first = |term| problem.lhs.position(batch, row, term).map_or(0, |at| left.at(at));
            let bounds = if let Some(lines) = &lines {
                Self::bounds(
                    lines[nth * depth..][..depth]
                        .iter()
                        .enumerate()
                        .map(|(term, &x)| first(term) as f32 * x),
                )?
            } else {
                let terms = (0..depth).filter_map(|term| {
                    Some(first(term) * right.at(problem.rhs.position(batch, term, column)?))
                });
                let (sum, size) = terms
                    .fold((0, 0), |(sum, size), term| (sum + term, size + term.unsigned_abs()));
                let value = P::Output::cast_from(P::Accumulator::cast_from(sum));
                (size <= range).then_some(value..=value)?
            };
            Some((position(&problem.out, batch, row, column), bounds))
        };
        Ok(Self {
            operands,
            one: client.upload(&[1.0])?,
            samples: places.iter().enumerate().filter_map(sample).collect(),
        })
    }

    /// Those of a sum of `terms`, which a plan may or may not round to its stage's type.
    fn bounds(terms: impl Iterator<Item = f32>) -> Option<RangeInclusive<P::Output>> {
        let (mut exact, mut rounded, mut squares, mut count) = (0.0, 0.0, 0.0, 0.0);
        for term in terms {
            exact += f64::from(term);
            rounded += f64::cast_from(P::Stage::cast_from(term));
            (squares, count) = (f64::from(term).mul_add(term.into(), squares), count + 1.0);
        }
        // `tf32` cuts every term the same way, and a sum rounds at each.
        let cut = if elem_of::<P::Stage>() == Elem::TF32 { 1.0 / 128.0 } else { 0.0 };
        let margin = squares.sqrt() * (cut + (count + 256.0) / f64::from(1 << 21));
        let [least, most] = [exact.min(rounded) - margin, exact.max(rounded) + margin];
        (exact + rounded)
            .is_finite()
            .then(|| P::Output::cast_from(least)..=P::Output::cast_from(most))
    }

    /// Whether `plan` gives the right product, which it writes to `out` in place of the problem's output.
    pub(crate) async fn passes(
        &self,
        client: &Client,
        problem: &Problem<'_>,
        plan: MatmulPlan,
        out: &RefCell<Buffer<P::Output>>,
    ) -> Result<bool, Error> {
        self.launch(client, problem, plan, &mut out.borrow_mut())?;
        let stored = client.read_async(&*out.borrow());
        let stored = stored.await?;
        Ok(self.samples.iter().all(|(at, bounds)| bounds.contains(&stored[*at])))
    }

    fn launch(
        &self,
        client: &Client,
        problem: &Problem<'_>,
        plan: MatmulPlan,
        out: &mut Buffer<P::Output>,
    ) -> Result<(), Error> {
        let mut trial = problem.clone();
        let tensors = [&mut trial.lhs.tensor, &mut trial.rhs.tensor, &mut trial.out];
        let buffers = [self.operands[0].binding(), self.operands[1].binding(), out.binding_mut()];
        for (tensor, buffer) in tensors.into_iter().zip(buffers) {
            let Binding { elem, offset, len, .. } = tensor.binding;
            tensor.binding = buffer.with(elem, offset, len);
        }
        for scales in trial.scales.iter_mut().flatten() {
            scales.tensor.binding = self.one.binding();
            scales.tensor.axes.iter_mut().for_each(|axis| axis.1 = 0);
        }
        kernel::launch(client, &trial, plan)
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
        let whole = Problem::product(
            lhs.raw(),
            Source::strided(rhs.raw()),
            out.raw(),
            &[None, None],
            &EpilogueSpec::default(),
            types,
        )?;
        let mut short = whole.clone();
        short.size[2] -= last as u32;
        short.lhs.tensor.axes[1].0 -= last;
        short.rhs.tensor.axes[0].0 -= last;
        let probe = client.block_on("new", Probe::<P>::new(client, &whole))?;
        assert_eq!(probe.samples.len(), 8);
        let passes = |problem| {
            let plan = ranked(client, problem, types, None, None)?[0];
            client.block_on("passes", probe.passes(client, problem, plan, &client.zeros(8)?.into()))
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
