//! Cancels the splitting of an integer into bytes against their joining.

use crate::BinaryOp::{Or, Shl, Shr};
use crate::optimize::bounds::is_unsigned;
use crate::rewrite::{Emitter, Expr, rewrite};
use crate::*;
use rustc_hash::FxHashMap;

/// The most pieces that are followed in one integer.
const MAX_PIECES: usize = 8;

/// `source`, shifted right by `shift` or else left, and then masked.
#[derive(Clone, Copy)]
struct Piece {
    source: Value,
    shift: i64,
    mask: u64,
}

fn ones(elem: Elem) -> u64 {
    Const::max_value(elem).bits()
}

/// `bits`, shifted right by `shift` or else left.
fn shifted(bits: u64, shift: i64) -> u64 {
    if shift < 0 { bits << -shift } else { bits >> shift }
}

pub(super) fn rejoin(kernel: Kernel) -> Kernel {
    // The integers that are an `Or` of pieces.
    let mut known = FxHashMap::<Value, Vec<Piece>>::default();
    rewrite(kernel, |e, inst| {
        let result = inst.results.iter().next().filter(|&result| is_unsigned(e.elem(result)))?;
        let (elem, amount) = (e.elem(result), |by: Value| Some(e.kernel()[by].constant?.bits()));
        let of = |source| {
            let whole = || vec![Piece { source, shift: 0, mask: ones(e.elem(source)) }];
            known.get(&source).cloned().unwrap_or_else(whole)
        };
        let (parts, shift) = match inst.op {
            Op::Cast(a) if is_unsigned(e.elem(a)) => (of(a), 0),
            Op::Binary(Shr, a, by) => (of(a), (amount(by)? % u64::from(elem.bits())) as i64),
            Op::Binary(Shl, a, by) => (of(a), -((amount(by)? % u64::from(elem.bits())) as i64)),
            Op::Binary(Or, a, b) => ([of(a), of(b)].concat(), 0),
            _ => return None,
        };
        let (mut pieces, mut has_joined) = (Vec::<Piece>::new(), false);
        for part in parts {
            let (mask, shift) = (shifted(part.mask, shift) & ones(elem), part.shift + shift);
            match pieces
                .iter_mut()
                .find(|other| (other.source, other.shift) == (part.source, shift))
            {
                Some(other) => (other.mask, has_joined) = (other.mask | mask, true),
                None => pieces.extend((mask != 0).then_some(Piece { shift, mask, ..part })),
            }
        }
        let joined = pieces.iter().filter(|_| has_joined).map(|piece| piece.emit(e, elem));
        let joined = joined.reduce(|low, high| low | high);
        known.extend((pieces.len() <= MAX_PIECES).then_some((result, pieces)));
        Some(vec![joined?])
    })
}

impl Piece {
    /// Its mask is not empty, so the shift is less than the width of the side that it is done on.
    fn emit(self, e: &Emitter, elem: Elem) -> Expr<'_> {
        let source = e.operand(self.source);
        let moved = match self.shift {
            0.. => (source >> self.shift).cast(elem),
            _ => source.cast(elem) << -self.shift,
        };
        let is_masked = self.mask == shifted(ones(source.elem()), self.shift) & ones(elem);
        if is_masked { moved } else { moved & e.constant(Const::from_bits(elem, self.mask)) }
    }
}
