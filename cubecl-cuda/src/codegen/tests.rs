use super::*;
use cubecl_ir::{
    Access, BinaryOp, Builder, Builtin, CompareOp, Const, MatrixIdent, PlaneOp, Reduction,
};

fn code(units: u32, build: impl FnOnce(&mut Builder)) -> Result<String, Error> {
    let mut builder = Builder::new(Kernel::new("test", [units, 1, 1], Elem::U32));
    build(&mut builder);
    generate(&builder.finish(), Arch::TURING).map(|source| source.text)
}

/// A plane's sum in a loop that runs `bound` times.
fn sum_in_loop(units: u32, bound: Builtin) -> String {
    let build = |b: &mut Builder| {
        let (counter, bound) = (b.kernel.new_slot(Elem::U32), b.builtin(bound));
        let [zero, one] = [0u32, 1].map(|n| b.constant(n));
        b.set(counter, zero);
        b.repeat(|b, label| {
            let count = b.get(counter);
            let done = b.compare(CompareOp::Le, bound, count);
            b.when(done, |b| b.push(Op::Break(label)));
            b.value(Op::Plane(PlaneOp::Reduce(Reduction::Sum, count)), Elem::U32);
            let next = b.binary(BinaryOp::Add, count, one);
            b.set(counter, next);
        });
    };
    code(units, build).unwrap()
}

#[test]
fn only_a_plane_that_may_split_pays_for_ballots() {
    let uniform = sum_in_loop(64, Builtin::PlanePos);
    assert!(uniform.contains("plane_sum_u32(0xffffffffu, ") && !uniform.contains("ballot"));
    let partial = sum_in_loop(35, Builtin::PlanePos);
    assert!(partial.contains("< 32 ? 0xffffffffu : 0x7u") && !partial.contains("ballot"));
    let split = sum_in_loop(64, Builtin::UnitPosPlane);
    assert!(split.contains("active_1 = __ballot_sync(active_1, !leaving_2);"), "{split}");
    assert!(split.contains("active_sum_u32(active_1, "), "{split}");
}

#[test]
fn halves_that_pass_through_slots_share_words() {
    let build = |b: &mut Builder| {
        let memory = b.kernel.new_binding(Elem::F16, true);
        let access = Access { memory, index: b.constant(0u32), guard: None };
        for value in b.load(access, 8).iter() {
            let slot = b.kernel.new_slot(Elem::F16);
            b.set(slot, value);
        }
    };
    let text = code(1, build).unwrap();
    let slots: Vec<_> =
        text.lines().filter(|line| line.ends_with(" = 0;")).map(str::trim).collect();
    assert_eq!(slots, ["u32 s0 = 0;", "u32 s2 = 0;", "u32 s4 = 0;", "u32 s6 = 0;"]);
}

/// Stores two sums of halves, after `between` has had the first.
fn two_sums(between: fn(&mut Builder, Access, Value)) -> String {
    let build = |b: &mut Builder| {
        let memory = b.kernel.new_binding(Elem::F16, true);
        let access = Access { memory, index: b.constant(0u32), guard: None };
        let loaded = Vec::from_iter(b.load(access, 4).iter());
        let low = b.binary(BinaryOp::Add, loaded[0], loaded[2]);
        between(b, access, low);
        let high = b.binary(BinaryOp::Add, loaded[1], loaded[3]);
        b.push(Op::Store(access, [low, high].into_iter().collect()));
    };
    code(1, build).unwrap()
}

#[test]
fn halves_are_paired_unless_the_first_is_used_before_the_second_is_made() {
    let paired = two_sums(|_, _, _| {});
    assert!(paired.contains("= add_rn_f16x2(loaded_1.x, loaded_1.y);"), "{paired}");
    assert!(!paired.contains("add_rn_f16("), "{paired}");
    let apart = two_sums(|b, access, low| b.push(Op::Store(access, [low].into_iter().collect())));
    assert!(apart.contains("add_rn_f16(") && !apart.contains("f16x2"), "{apart}");
}

#[test]
fn a_kernel_starts_early_unless_it_loads_after_a_store_or_loops_on_few_cubes() {
    let early_from = |arch, build: fn(&mut Builder, Access)| {
        let mut b = Builder::new(Kernel::new("test", [256, 1, 1], Elem::U32));
        let (memory, index) = (b.kernel.new_binding(Elem::U32, true), b.constant(0u32));
        build(&mut b, Access { memory, index, guard: None });
        let source = generate(&b.finish(), arch).unwrap();
        assert_eq!(source.text.contains("griddepcontrol.wait"), source.early_from.is_some());
        assert_eq!(source.text.contains("__restrict__"), source.early_from.is_none());
        source.early_from
    };
    fn copy(b: &mut Builder, at: Access) {
        let loaded = b.load(at, 1);
        b.push(Op::Store(at, loaded.iter().collect()));
    }
    fn poll(b: &mut Builder, at: Access) {
        b.repeat(|b, label| {
            let loaded = b.load(at, 1).first;
            let done = b.compare(CompareOp::Lt, at.index, loaded);
            b.when(done, |b| b.push(Op::Break(label)));
        });
    }
    assert_eq!(early_from(Arch::HOPPER, copy), Some(0));
    assert_eq!(early_from(Arch::AMPERE, copy), None);
    assert_eq!(early_from(Arch::HOPPER, poll), Some(8));
    assert_eq!(
        early_from(Arch::HOPPER, |b, at| [(); 2].into_iter().for_each(|()| copy(b, at))),
        None
    );
    assert_eq!(early_from(Arch::HOPPER, |b, at| b.repeat(|b, _| copy(b, at))), None);
}

#[test]
fn literals_are_exact() {
    let cases: [(Const, &str); 7] = [
        (i32::MIN.into(), "i32(0x80000000u)"),
        ((-1i64).into(), "(-1ll)"),
        ((-0.0f32).into(), "(-0.0f)"),
        (1e-12f32.into(), "1e-12f"),
        (f32::NEG_INFINITY.into(), "__uint_as_float(0xff800000u)"),
        // Read as a double and then narrowed, these digits give the next float.
        (7.038531e-26f32.into(), "__uint_as_float(0x15ae43fdu)"),
        (f64::from_bits(1).into(), "__longlong_as_double(0x0000000000000001ull)"),
    ];
    for (constant, expected) in cases {
        assert_eq!(scalar::literal(constant), expected);
    }
}

#[test]
fn a_plane_holds_each_element_of_a_matrix_once() {
    for product in Arch::HOPPER.matrices() {
        for ident in [MatrixIdent::A, MatrixIdent::B, MatrixIdent::Accumulator] {
            let is_accumulator = ident == MatrixIdent::Accumulator;
            let elem = if is_accumulator { product.accumulator } else { product.input };
            let matrix = cubecl_ir::Matrix { ident, elem, shape: product.shape, name: None };
            let Ok(fragment) = fragment::Fragment::of(&matrix) else { panic!("{product}") };
            let mut held = Vec::new();
            for (lane, element) in
                (0..32).flat_map(|l| (0..fragment.elements()).map(move |e| (l, e)))
            {
                let offset = fragment.offset(element);
                let at = (offset.across + lane / 4, offset.along + lane % 4 * fragment.run);
                held.push(if fragment.lines_are_columns { (at.1, at.0) } else { at });
            }
            held.sort();
            let (rows, columns) = matrix.rows_and_columns();
            let all: Vec<_> = (0..rows).flat_map(|r| (0..columns).map(move |c| (r, c))).collect();
            assert_eq!(held, all, "{ident:?} of {product}");
        }
    }
}

#[test]
fn a_product_that_the_chip_lacks_is_refused_by_name() {
    let build = |builder: &mut Builder| {
        let mut matrix = |ident, elem| builder.kernel.new_matrix(ident, elem, [16, 16, 8]);
        let (a, b) = (matrix(MatrixIdent::A, Elem::TF32), matrix(MatrixIdent::B, Elem::TF32));
        let c = matrix(MatrixIdent::Accumulator, Elem::F32);
        builder.push(Op::Matrix(cubecl_ir::MatrixOp::MulAdd { a, b, c, d: c }));
    };
    let error = code(32, build).unwrap_err().to_string();
    assert!(error.ends_with("the product 16x16x8 tf32 to f32 on sm_75"), "{error}");
}
