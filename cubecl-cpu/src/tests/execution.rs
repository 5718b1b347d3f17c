//! Control flow, memory, planes and matrices.

use super::*;
use crate::memory::POISON;
use BinaryOp::*;
use cubecl_ir::{AtomicOp, Const, MatrixAccess, MatrixIdent, MatrixOp, PlaneOp, Reduction, Space};

#[test]
fn units_leave_nested_scopes_at_their_own_pace() {
    let mut k = Sketch::new(50);
    let [count, sum] = [Elem::U32, Elem::U64].map(|elem| k.kernel.new_slot(elem));
    let [exit, iteration] = [(); 2].map(|()| k.kernel.new_label());
    // Both are last read early in the loop, and must outlive it.
    let (limit, step) = (k.unit_with(Rem, 7), k.unit_with(Add, 1));
    k.open();
    k.repeat(|b, _| {
        let (i, one) = (b.get(count), b.constant(1u32));
        let next = b.binary(Add, i, one);
        b.set(count, next);
        let body = b.region(|b| {
            let done = b.compare(CompareOp::Eq, i, limit);
            b.when(done, |b| b.push(Op::Break(exit)));
            let mixed = b.binary(Xor, i, step);
            let odd = b.binary(And, mixed, one);
            let skip = b.cast(odd, Elem::Bool);
            b.when(skip, |b| b.push(Op::Break(iteration)));
            let (old, term) = (b.get(sum), b.cast(mixed, Elem::U64));
            let new = b.binary(Add, old, term);
            b.set(sum, new);
        });
        b.push(Op::Block(iteration, body));
    });
    let body = k.close();
    k.push(Op::Block(exit, body));
    let sum = k.get(sum);
    let sum = k.cast(sum, Elem::U32);
    let (cube, units) = (k.builtin(Builtin::CubePos(cubecl_ir::Axis::X)), k.constant(50u32));
    let (start, unit) = (k.binary(Mul, cube, units), k.unit);
    let index = k.binary(Add, start, unit);
    k.write(OUT, index, sum);
    let expected = |unit: u32| (0..unit % 7).map(|i| i ^ (unit + 1)).filter(|x| x % 2 == 0).sum();
    let expected: Vec<u32> = (0..50).chain(0..50).map(expected).collect();
    assert_eq!(k.run_with(Options::new(), 2, &[]).unwrap()[..100], expected);
}

#[test]
fn a_long_kernel_needs_few_registers() {
    let mut k = Sketch::new(4);
    let last = (0..20_000u32).fold(k.unit, |sum, term| {
        let term = k.constant(term);
        k.binary(Add, sum, term)
    });
    k.output(last);
    let kernel = k.builder.finish();
    assert!(crate::decode::decode(&kernel, 32).unwrap().rows <= 4);
    k.builder = Builder::new(kernel);
    assert_eq!(k.run().unwrap()[3], 3 + (0..20_000).sum::<u32>());
}

#[test]
fn local_memory_is_private_poisoned_and_guarded() {
    let mut k = Sketch::new(3);
    let local = k.kernel.new_memory(Space::Local(6), Elem::U32);
    let (unit, zero, one) = (k.unit, k.constant(0u32), k.constant(1u32));
    k.push(Op::Store(at(local, zero), vec![one, unit, one]));
    let (index, guard) = (k.unit_with(Add, 0), Some(k.unit_below(2)));
    let lanes = k.load(Access { memory: local, index, guard }, 3);
    k.push(Op::Store(at(OUT, unit), lanes.iter().collect()));
    let poison = POISON as u32;
    assert_eq!(k.run().unwrap()[..9], [1, 0, 1, poison, poison, poison, 0, 0, 0]);
}

#[test]
fn atomics_take_turns() {
    let mut k = Sketch::new(4);
    let counter = k.kernel.new_binding(Elem::U64, true);
    let [zero, big, none] =
        [Const::from(0u32), (1u64 << 32).into(), 0u64.into()].map(|c| k.constant(c));
    let swap = AtomicOp::CompareSwap { expected: none, new: big };
    k.value(Op::Atomic(swap, at(counter, zero)), Elem::U64);
    let old = k.value(Op::Atomic(AtomicOp::Update(Add, big), at(counter, zero)), Elem::U64);
    let rank = k.binary(Div, old, big);
    let rank = k.cast(rank, Elem::U32);
    k.output(rank);
    assert_eq!(k.run_with(Options::new(), 1, &[&[0; 8]]).unwrap()[..4], [1, 2, 3, 4]);
}

#[test]
fn plane_operations_see_only_active_units() {
    // Planes of 4: unit 0 is idle, and the second plane is partly filled.
    let run = |op: fn(Value, Value, Value) -> PlaneOp, elem, count| {
        let mut k = Sketch::new(6);
        let (unit, partner, low) = (k.unit, k.unit_with(Xor, 1), k.unit_below(5));
        let (busy, three) = (k.cast(unit, Elem::Bool), k.constant(3u32));
        let lane = k.binary(And, partner, three);
        k.only_if(busy, |k| {
            let result = k.push_with_results(Op::Plane(op(unit, lane, low)), elem, count).first;
            let result = k.cast(result, Elem::U32);
            k.output(result);
        });
        k.run_with(Options::new().plane_width(4), 1, &[]).unwrap()[1..6].to_vec()
    };
    use {Elem::*, PlaneOp::*, Reduction::*};
    assert_eq!(run(|x, _, _| Reduce(Reduction::Min, x), U32, 1), [1, 1, 1, 4, 4]);
    assert_eq!(run(|x, _, _| InclusiveScan(Sum, x), U32, 1), [1, 3, 6, 4, 9]);
    assert_eq!(run(|x, _, _| ExclusiveScan(Product, x), U32, 1), [1, 1, 2, 1, 4]);
    assert_eq!(run(|_, _, low| All(low), Bool, 1), [1, 1, 1, 0, 0]);
    assert_eq!(run(|_, _, low| Any(low), Bool, 1), [1; 5]);
    assert_eq!(run(|_, _, low| Ballot(low), U32, 4), [14, 14, 14, 1, 1]);
    assert_eq!(run(|_, _, _| Elect, Bool, 1), [1, 0, 0, 1, 0]);
    assert_eq!(run(|value, lane, _| Shuffle { value, lane }, U32, 1), [POISON as u32, 3, 2, 5, 4]);
}

#[test]
fn each_plane_multiplies_its_own_matrices() {
    for product in Options::new().capabilities().unwrap().matrices {
        let (input, shape) = (product.input.storage(), product.shape);
        let depth = shape[2] as usize;
        let number = |at: usize| (at * 7 % 11) as i128 - if input == Elem::U8 { 0 } else { 5 };
        let mut bytes = vec![0; 1024 * input.size()];
        for at in 0..1024 {
            crate::memory::write(
                &mut bytes,
                input.size(),
                at,
                Const::from_int(input, number(at)).bits(),
            );
        }
        let mut k = Sketch::new(64);
        let source = k.kernel.new_binding(input, false);
        let a = k.kernel.new_matrix(MatrixIdent::A, product.input, shape);
        let b = k.kernel.new_matrix(MatrixIdent::B, product.input, shape);
        let c = k.kernel.new_matrix(MatrixIdent::Accumulator, product.accumulator, shape);
        let wide = if input.is_float() { Elem::F32 } else { Elem::I32 };
        let d = k.kernel.new_matrix(MatrixIdent::Accumulator, wide, shape);
        k.kernel[OUT].elem = wide;
        let [zero, area, wide_area] = [0u32, 256, 512].map(|n| k.constant(n));
        let [stride, wide_stride] = [16u32, 32].map(|n| k.constant(n));
        let (plane, three) = (k.builtin(Builtin::PlanePos), k.int(product.accumulator, 3));
        let [own, rows] = [area, wide_area].map(|area| k.binary(Mul, plane, area));
        let tile =
            |memory, offset, stride, col_major| MatrixAccess { memory, offset, stride, col_major };
        for op in [
            MatrixOp::Load(a, tile(source, rows, wide_stride, false)),
            MatrixOp::Load(b, tile(source, zero, wide_stride, true)),
            MatrixOp::Fill(c, three),
            MatrixOp::MulAdd { a, b, c, d: c },
            MatrixOp::Cast { from: c, to: d },
            MatrixOp::Store(d, tile(OUT, own, stride, false)),
        ] {
            k.push(Op::Matrix(op));
        }
        let out = k.run_with(Options::new(), 1, &[&bytes]).unwrap();
        for (at, &got) in out[..512].iter().enumerate() {
            let term = |i| number(at / 16 * 32 + i) * number(at % 16 * 32 + i);
            let want = Const::from_int(wide, 3 + (0..depth).map(term).sum::<i128>());
            assert_eq!(u64::from(got), want.bits(), "{product} at {at}");
        }
    }
}
