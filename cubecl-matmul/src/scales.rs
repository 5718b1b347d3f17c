//! Factors for blocks of an operand, as the host describes them.

use crate::precision::Precision;
use crate::problem::broadcast;
use crate::source::Source;
use cubecl_core::{Elem, RawTensor};

/// One for each block of each of an operand's matrices.
#[derive(Clone, Debug)]
pub(crate) struct Scales<'a> {
    pub tensor: RawTensor<'a>,
    /// A block's rows and columns.
    pub block: [usize; 2],
}

/// The same rows and columns, each unless one block has them all.
pub(crate) type Block = [Option<u32>; 2];

/// The `given` scales of operands of two `shapes`, repeated to fill a `batch`, or why a product cannot have them.
pub(crate) fn checked_scales<'a>(
    given: &[Option<Scales<'a>>; 2],
    shapes: [&[usize]; 2],
    batch: &[usize],
    rhs: &Source<'_>,
    Precision { accumulator, .. }: Precision,
) -> Result<[Option<Scales<'a>>; 2], String> {
    let checked = |side: usize| {
        let Some(scales) = &given[side] else { return Ok(None) };
        let scales = scales.checked(["left", "right"][side], shapes[side], batch)?;
        match scales.block()[1 - side] {
            _ if rhs.weights.is_some() => {
                Err("has quantised weights, which take their scales by `with_scales`".into())
            }
            _ if accumulator != Elem::F32 => {
                Err(format!("has scales, which need sums in f32 and not {accumulator}"))
            }
            Some(terms) if terms % 32 != 0 => {
                Err(format!("has scales for {terms} terms, and not a multiple of 32"))
            }
            _ => Ok(Some(scales)),
        }
    };
    Ok([checked(0)?, checked(1)?])
}

impl Scales<'_> {
    fn checked(&self, side: &str, shape: &[usize], batch: &[usize]) -> Result<Self, String> {
        let (block, given) = (self.block, self.tensor.shape());
        if block.contains(&0) {
            return Err(format!("has {side} scales for blocks of {block:?}, which are empty"));
        }
        let mut wanted = shape.to_vec();
        for (len, block) in wanted.iter_mut().rev().zip(block.into_iter().rev()) {
            *len = len.div_ceil(block);
        }
        let fits = |(back, (&own, &len)): (usize, (&usize, &usize))| {
            own == len || own == 1 && (back >= 2 || len == 0)
        };
        if !(2..=wanted.len()).contains(&given.len())
            || !given.iter().rev().zip(wanted.iter().rev()).enumerate().all(fits)
        {
            return Err(format!(
                "takes {side} scales of {wanted:?} for blocks of {block:?}, and these have {given:?}"
            ));
        }
        let mut scales = self.clone();
        broadcast(&mut scales.tensor, batch.len() + 2, batch);
        Ok(scales)
    }

    pub(crate) fn transpose(&mut self) {
        let rank = self.tensor.axes.len();
        self.tensor.axes.swap(rank - 2, rank - 1);
        self.block.reverse();
    }

    pub(crate) fn block(&self) -> Block {
        let counts = &self.tensor.axes[self.tensor.axes.len() - 2..];
        [0, 1].map(|axis| (counts[axis].0 > 1).then_some(self.block[axis] as u32))
    }
}
