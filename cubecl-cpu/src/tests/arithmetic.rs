//! Every tight loop and every width of register, against `eval`.

use super::*;
use cubecl_ir::{Const, UnaryOp, eval};

fn edges(elem: Elem) -> Vec<Const> {
    let floats = [-0.0, 0.5, -2.5, 1e-7, 1e-40, 3e9, f64::INFINITY, f64::NAN];
    let ints = [0, 1, -1, 7, 33, -129, 0x0100_8081, 0x1234_5678_9ABC];
    let mut edges = vec![Const::min_value(elem), Const::max_value(elem)];
    edges.extend(ints.map(|int| Const::from_int(elem, int)));
    edges.extend(floats.map(|float| Const::from_float(elem, float)));
    edges
}

/// Gives each unit one pair of edge values, and compares what `build` computes with `expected`.
fn check(
    name: impl std::fmt::Debug,
    elems: [Elem; 2],
    build: impl FnOnce(&mut Sketch, Value, Value) -> Value,
    expected: impl Fn(Const, Const) -> Const,
) {
    let [left, right] = elems.map(edges);
    let pairs: Vec<_> = left.iter().flat_map(|&a| right.iter().map(move |&b| [a, b])).collect();
    let mut k = Sketch::new(pairs.len() as u32);
    let mut buffers = vec![Vec::new()];
    let [a, b] = [0, 1].map(|side| {
        let elem = elems[side];
        let mut bytes = vec![0; pairs.len() * elem.size()];
        for (at, pair) in pairs.iter().enumerate() {
            crate::memory::write(&mut bytes, elem.size(), at, pair[side].bits());
        }
        buffers.push(bytes);
        let (memory, unit) = (k.kernel.new_binding(elem, false), k.unit);
        k.read(memory, unit)
    });
    let result = build(&mut k, a, b);
    let (elem, unit) = (k.elem(result), k.unit);
    let results = k.kernel.new_binding(elem, true);
    k.write(results, unit, result);
    buffers.push(vec![0; pairs.len() * elem.size()]);
    interpret(&k.builder.finish(), &Options::new(), [1; 3], &mut buffers, &[0]).unwrap();
    for (at, &[a, b]) in pairs.iter().enumerate() {
        let got = Const::from_bits(elem, crate::memory::read(&buffers[3], elem.size(), at));
        let want = expected(a, b);
        let both_nan = got.to_float().is_nan() && want.to_float().is_nan();
        assert!(got == want || both_nan, "{name:?} of {a} and {b} is {want}, not {got}");
    }
}

#[test]
fn operations_agree_with_eval() {
    use {BinaryOp::*, CompareOp::*, UnaryOp::*};
    for &elem in Elem::VALUES {
        let (unary, binary): (&[_], &[_]) = match elem {
            Elem::Bool => (&[Not], &[And, Or, Xor]),
            _ if elem.is_float() => (&[Neg, Abs, Sqrt, Erf], &[Add, Sub, Mul, Div, Rem, Pow]),
            _ => (
                &[Neg, Abs, Not, LeadingZeros],
                &[Add, Sub, Mul, MulHi, Div, Rem, Min, Max, And, Or, Xor, Shl, Shr],
            ),
        };
        let both = [elem; 2];
        for &op in unary {
            check(op, both, |k, a, _| k.unary(op, a), |a, _| eval::unary(op, a));
        }
        for &op in binary {
            let elems = [elem, if matches!(op, Shl | Shr) { Elem::U32 } else { elem }];
            check(op, elems, |k, a, b| k.binary(op, a, b), |a, b| eval::binary(op, a, b));
        }
        for op in [Eq, Ne, Lt, Le] {
            check(op, both, |k, a, b| k.compare(op, a, b), |a, b| eval::compare(op, a, b).into());
        }
        for &to in Elem::VALUES {
            check(to, both, |k, a, _| k.cast(a, to), |a, _| eval::cast(a, to));
        }
        if elem.is_float() {
            check("fma", both, |k, a, b| k.fma(a, b, b), |a, b| eval::fma(a, b, b));
            let to = elem.unsigned();
            check(to, both, |k, a, _| k.bitcast(a, to), |a, _| Const::from_bits(to, a.bits()));
        }
        let max = Const::max_value(elem);
        let select = |k: &mut Sketch, test, value| {
            let max = k.constant(max);
            k.select(test, value, max)
        };
        check("select", [Elem::Bool, elem], select, |a, b| if a.bits() != 0 { b } else { max });
    }
}
