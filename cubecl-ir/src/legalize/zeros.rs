//! Hides from lavapipe the float operands that it may find to be zero.
//!
//! It takes `0 / x` for zero and `x / 0` for anything, and its old versions simplify sums and
//! products too. It finds constants where this compiler does not, by unrolling loops.

use super::fragile::never;
use crate::*;
use rustc_hash::FxHashMap;

/// This runs after the optimiser, which would remove the selects that it adds.
pub(super) fn hide(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    if device.folds_zeros.is_empty() {
        return kernel;
    }
    let body = std::mem::take(&mut kernel.body);
    let mut b = Builder::new(kernel);
    let never = never(&mut b);
    append(&mut b, body, never, device.folds_zeros);
    b.finish()
}

fn append(b: &mut Builder, region: Region, never: Value, folded: &[BinaryOp]) {
    for mut inst in region {
        for nested in inst.op.regions_mut() {
            *nested = b.region(|b| append(b, std::mem::take(nested), never, folded));
        }
        b.location = inst.location;
        // A matmul spends its time in `fma`s, so only their constant zeros are hidden.
        let (is_folded, hides_variables) = match inst.op {
            Op::Binary(op, a, _) => (b.elem(a).is_float() && folded.contains(&op), true),
            Op::Fma(..) => (folded.contains(&BinaryOp::Mul), false),
            _ => (false, false),
        };
        let mut hidden = FxHashMap::default();
        inst.op.for_each_operand_mut(|operand| {
            let Variable { constant, elem, .. } = b.kernel[*operand];
            if is_folded && constant.map_or(hides_variables, |constant| constant.to_float() == 0.0)
            {
                let other = b.constant(Const::from_float(elem, 3.0));
                // A generator must still see that `x - x` repeats its operand.
                *operand =
                    *hidden.entry(*operand).or_insert_with(|| b.select(never, other, *operand));
            }
        });
        b.extend([inst]);
    }
}
