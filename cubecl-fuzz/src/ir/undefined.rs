//! Makes it an error to do what legal form leaves undefined, to which the interpreter gives Rust's
//! meaning and a GPU does not.

use cubecl_ir::{BinaryOp::*, CompareOp::*, *};

/// A legal `kernel`, with an assertion before each such operation.
pub fn trap(kernel: Kernel) -> Kernel {
    let mut b = Builder::new(kernel);
    let body = b.close();
    copy(&mut b, body);
    b.finish()
}

fn copy(b: &mut Builder, region: Region) {
    for mut inst in region {
        for nested in inst.op.regions_mut() {
            *nested = b.region(|b| copy(b, std::mem::take(nested)));
        }
        if let Some(defined) = is_defined(b, &inst) {
            b.assert(defined, "legal form leaves this undefined");
        }
        b.extend([inst]);
    }
}

fn is_defined(b: &mut Builder, inst: &Inst) -> Option<Value> {
    let compare = |b: &mut Builder, op, x, constant: Const| {
        let constant = b.constant(constant);
        b.compare(op, x, constant)
    };
    match inst.op {
        Op::Binary(Shl | Shr, x, amount) => Some(compare(b, Lt, amount, b.elem(x).bits().into())),
        Op::Binary(Div | Rem, x, y) if b.elem(x).is_int() => {
            let elem = b.elem(x);
            let nonzero = compare(b, Ne, y, Const::zero(elem));
            let dividend_fits = compare(b, Ne, x, Const::min_value(elem));
            let divisor_fits = compare(b, Ne, y, Const::from_int(elem, -1));
            let fits = b.binary(Or, dividend_fits, divisor_fits);
            Some(if elem.is_signed() { b.binary(And, nonzero, fits) } else { nonzero })
        }
        Op::Cast(x) if b.elem(x).is_float() && b.elem(inst.results.first).is_int() => {
            let (to, x) = (b.elem(inst.results.first), b.cast(x, Elem::F64));
            let whole = b.unary(UnaryOp::Trunc, x);
            let least = b.constant(Const::min_value(to).to_float());
            let above = b.compare(Le, least, whole);
            let below = compare(b, Lt, whole, ((Const::max_value(to).to_int() + 1) as f64).into());
            Some(b.binary(And, above, below))
        }
        _ => None,
    }
}
