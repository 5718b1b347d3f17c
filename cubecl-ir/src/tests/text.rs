//! What the pipeline makes of the front end's usual shapes, and what it refuses.

use super::machine::run;
use super::{at, builder, rich, without};
use crate::{BinaryOp::*, CompareOp::*, Elem::*, *};

fn checked(b: &mut Builder, memory: MemoryId, index: Value, len: Value) -> Access {
    let inside = b.compare(Lt, index, len);
    b.assert(inside, "out of range");
    Access { memory, index, guard: Some(inside) }
}

fn block(b: &mut Builder, body: impl FnOnce(&mut Builder, Label)) {
    let label = b.kernel.new_label();
    let body = b.region(|b| body(b, label));
    b.push(Op::Block(label, body));
}

fn with(b: &mut Builder, op: BinaryOp, x: Value, constant: u32) -> Value {
    let constant = b.constant(constant);
    b.binary(op, x, constant)
}

#[track_caller]
fn check(b: Builder, device: &Capabilities, expected: &str) {
    let found = legalize(b.finish(), device).map_or_else(|why| why.to_string(), |k| k.to_string());
    assert!(found.trim() == expected.trim(), "found:\n{found}");
}

#[test]
fn an_early_return_proves_an_index_and_a_check_that_stays_is_reported() {
    let mut b = builder();
    let (x, y) = (b.kernel.new_binding(F32, false), b.kernel.new_binding(F32, true));
    (b.kernel[x].name, b.kernel[y].name) = (Some("x"), Some("y"));
    let (x_len, y_len, i) = (b.next_param(), b.next_param(), b.builtin(Builtin::UnitPos(Axis::X)));
    b.kernel[i].name = Some("i");
    block(&mut b, |b, exit| {
        let past = b.compare(Le, y_len, i);
        b.when(past, |b| b.push(Op::Break(exit)));
        let (from, _) = (checked(b, x, i, x_len), checked(b, x, i, x_len));
        let (value, to) = (b.load(from, 1).first, checked(b, y, i, y_len));
        b.push(Op::Store(to, vec![value]));
    });
    check(
        b,
        &rich(),
        "
kernel test, cube_dim [64, 1, 1], index u32 {
    binding(0) x_m0: &[f32]
    binding(1) y_m1: &mut [f32]
    binding(2) faults_m2: &mut [u32]
    slot fault_s0: u32
    fault_s0 = 0_u32
    let v1: u32 = param(1)
    let v2: u32 = param(2)
    let i_v3: u32 = UNIT_POS_X
    let v4: bool = lt(i_v3, v2)
    if v4 {
        let v5: bool = lt(i_v3, v1)
        let v7: u32 = select(v5, 0_u32, 1_u32)
        fault_s0 = v7
        let v8: u32 = select(v5, i_v3, 0_u32)
        let v9: f32 = x_m0[v8]
        let v11: f32 = select(v5, v9, 0.0_f32)
        y_m1[i_v3] = v11
    }
    let fault_v12: u32 = fault_s0
    let v13: bool = ne(fault_v12, 0_u32)
    if v13 {
        let v14: u32 = faults_m2[0_u32].atomic_load()
        let v15: bool = eq(v14, 0_u32)
        if v15 {
            let v16: u32 = param(0)
            let v17: u32 = sub(fault_v12, 1_u32)
            let v18: u32 = add(v16, v17)
            faults_m2[0_u32].atomic_store(v18)
        }
    }
}",
    );
}

#[test]
fn bounds_prove_shared_indices_and_offsets_share_a_base() {
    let mut b = builder();
    let (out, tile) =
        (b.kernel.new_binding(U32, true), b.kernel.new_memory(Space::Shared(32), U32));
    let (sums, counter) = (b.kernel.new_memory(Space::Local(2), U32), b.kernel.new_slot(U32));
    let [zero, eight, len] = [0_u32, 8, 32].map(|n| b.constant(n));
    let unit = b.builtin(Builtin::UnitPos(Axis::X));
    b.repeat(|b, exit| {
        let i = b.get(counter);
        let done = b.compare(Le, eight, i);
        b.when(done, |b| b.push(Op::Break(exit)));
        let (row, mut sum) = (with(b, Div, unit, 4), b.load(at(sums, zero), 1).first);
        for offset in [1, 2] {
            let start = with(b, Add, row, offset);
            let index = b.binary(Add, start, i);
            let access = checked(b, tile, index, len);
            let value = b.load(access, 1).first;
            sum = b.binary(Xor, sum, value);
        }
        b.push(Op::Store(at(sums, zero), vec![sum]));
        let next = with(b, Add, i, 1);
        b.set(counter, next);
    });
    let sum = b.load(at(sums, zero), 1).first;
    b.push(Op::Store(at(out, unit), vec![sum]));
    check(
        b,
        &rich(),
        "
kernel test, cube_dim [64, 1, 1], index u32 {
    binding(0) m0: &mut [u32]
    shared m1: [u32; 32]
    slot s0: u32
    slot s1: u32
    s0 = 0_u32
    s1 = 0_u32
    let v1: u32 = UNIT_POS_X
    'l0: loop {
        let v2: u32 = s0
        let v4: bool = le(8_u32, v2)
        if v4 {
            break 'l0
        }
        let v6: u32 = shr(v1, 2_u32)
        let v7: u32 = s1
        let v8: u32 = add(v2, v6)
        let v10: u32 = add(v8, 1_u32)
        let v11: u32 = m1[v10]
        let v12: u32 = xor(v11, v7)
        let v13: u32 = add(v8, 2_u32)
        let v14: u32 = m1[v13]
        let v15: u32 = xor(v14, v12)
        s1 = v15
        let v16: u32 = add(v2, 1_u32)
        s0 = v16
    }
    let v17: u32 = s1
    m0[v1] = v17
}",
    );
}

#[test]
fn a_search_past_the_end_stops() {
    let mut b = builder();
    let (x, counter, len) =
        (b.kernel.new_binding(U32, false), b.kernel.new_slot(U32), b.next_param());
    b.repeat(|b, exit| {
        let i = b.get(counter);
        let access = checked(b, x, i, len);
        let word = b.load(access, 1).first;
        let (found, next) = (b.cast(word, Bool), with(b, Add, i, 1));
        b.when(found, |b| b.push(Op::Break(exit)));
        b.set(counter, next);
    });
    assert_eq!(run(&legalize(b.finish(), &rich()).unwrap(), true, &mut Vec::new()), Some(0));
}

fn product(input: Elem) -> Builder {
    let mut b = builder();
    let (memory, out) = (b.kernel.new_binding(input, false), b.kernel.new_binding(F32, true));
    let [left, right] =
        [MatrixIdent::A, MatrixIdent::B].map(|role| b.kernel.new_matrix(role, input, [16; 3]));
    let sum = b.kernel.new_matrix(MatrixIdent::Accumulator, F32, [16; 3]);
    let (offset, stride, one) = (b.constant(0_u32), b.constant(16_u32), b.int(input, 1));
    let place = MatrixAccess { memory, offset, stride, col_major: false };
    b.push(Op::Matrix(MatrixOp::Load(left, place)));
    b.push(Op::Matrix(MatrixOp::Fill(right, one)));
    b.push(Op::Matrix(MatrixOp::MulAdd { a: left, b: right, c: sum, d: sum }));
    b.push(Op::Matrix(MatrixOp::Store(sum, MatrixAccess { memory: out, ..place })));
    b
}

#[test]
fn matrices_are_emulated_or_refused_with_what_there_is() {
    let mut device = without(&["bf16"]);
    device.matrices.push(MatrixShape { input: BF16, accumulator: F32, shape: [16; 3] });
    check(
        product(BF16),
        &device,
        "
kernel test, cube_dim [64, 1, 1], index u32 {
    binding(0) m0: &[u16x4]
    binding(1) m1: &mut [f32x4]
    matrix x0: A of 16x16x16 bf16
    matrix x1: B of 16x16x16 bf16
    matrix x2: Accumulator of 16x16x16 f32
    x0 = rows(m0[0_u32..], stride 16_u32)
    x1 = fill(16256_u16)
    x2 = x0 * x1 + x2
    rows(m1[0_u32..], stride 16_u32) = x2
}",
    );
    let refusal = "the device has no 16x16x16 f16 matrix operand; it has 16x16x16 bf16 to f32";
    check(product(F16), &device, refusal);
}

#[test]
fn invalid_kernels_are_named() {
    let mut b = builder();
    let (x, zero) = (b.kernel.new_binding(U32, false), b.constant(0_u32));
    b.push(Op::Store(at(x, zero), vec![zero]));
    check(b, &rich(), "invalid IR: the memory is read-only, in `m0[0_u32] = 0_u32` from :0");

    let (mut b, mut inner) = (builder(), Value(0));
    block(&mut b, |b, _| inner = b.next_param());
    b.unary(UnaryOp::Not, inner);
    check(b, &rich(), "invalid IR: an operand is not in scope, in `let v1: u32 = not(v0)` from :0");

    let mut b = builder();
    let barrier = b.region(|b| b.push(Op::Barrier(Barrier::Cube)));
    b.extend([barrier.clone(), barrier].concat());
    let repeated = "invalid IR: the instruction's id is not a new one, in `sync_cube()` from :0";
    check(b, &rich(), repeated);
}

fn nested(depth: usize) -> Kernel {
    let mut b = builder();
    let (out, word) = (b.kernel.new_binding(U32, true), b.next_param());
    (0..depth).for_each(|_| b.open());
    b.push(Op::Store(at(out, word), vec![word]));
    for _ in 0..depth {
        let (body, bit) = (b.close(), b.next_param());
        let condition = b.cast(bit, Bool);
        b.push(Op::If(condition, body, Region::new()));
    }
    b.finish()
}

#[test]
fn nesting_fits_half_a_small_stack_or_is_refused() {
    let deepest = || legalize(nested(MAX_DEPTH), &rich()).map(|kernel| kernel.to_string());
    let thread = std::thread::Builder::new().stack_size(1 << 20).spawn(deepest).unwrap();
    assert_eq!(thread.join().unwrap().unwrap().matches("if ").count(), MAX_DEPTH);
    let refusal = legalize(nested(200), &rich()).unwrap_err().to_string();
    assert!(refusal.contains(&format!("limit of {MAX_DEPTH}")), "{refusal}");
}
