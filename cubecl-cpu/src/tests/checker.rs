//! Each fault is planted, beside the nearest kernel that is sound.

use super::*;
use BinaryOp::*;
use cubecl_ir::{AtomicOp, Barrier, MatrixAccess, MatrixIdent, MatrixOp, Space};

fn with_shared(units: u32) -> (Sketch, MemoryId) {
    let mut k = Sketch::new(units);
    let shared = k.kernel.new_memory(Space::Shared(512), Elem::U32);
    (k, shared)
}

/// Each unit writes its own element at line 1, and reads that of `unit ^ partner` at line 2.
fn swap(global: bool, partner: u32, between: impl FnOnce(&mut Sketch)) -> Result<Vec<u32>, Error> {
    let (mut k, shared) = with_shared(64);
    let (memory, unit) = (if global { OUT } else { shared }, k.unit);
    k.line(1).write(memory, unit, unit);
    between(&mut k);
    let (partner, later) = (k.unit_with(Xor, partner), k.unit_with(Add, 64));
    let value = k.line(2).read(memory, partner);
    k.write(OUT, later, value);
    k.run()
}

#[test]
fn each_barrier_orders_only_what_it_covers() {
    let barrier = |barrier| move |k: &mut Sketch| k.push(Op::Barrier(barrier));
    let race = ["data race", "writes at kernel.rs:1"];
    assert_fault(swap(false, 1, |_| ()), 2, &race);
    assert_eq!(swap(false, 1, barrier(Barrier::Plane)).unwrap()[64..66], [1, 0]);
    assert_fault(swap(false, 32, barrier(Barrier::Plane)), 2, &race);
    assert_eq!(swap(false, 32, barrier(Barrier::Cube)).unwrap()[64], 32);
    assert_fault(swap(true, 1, barrier(Barrier::Plane)), 2, &race);
    assert_fault(swap(true, 32, barrier(Barrier::Cube)), 2, &race);
    assert_eq!(swap(true, 32, barrier(Barrier::Storage)).unwrap()[64], 32);

    let evens_then_odds = |k: &mut Sketch| {
        let odd = k.unit_with(And, 1);
        let odd = k.cast(odd, Elem::Bool);
        let [then, otherwise] = [(); 2].map(|()| k.region(|b| b.push(Op::Barrier(Barrier::Plane))));
        k.push(Op::If(odd, then, otherwise));
    };
    assert_eq!(swap(false, 2, evens_then_odds).unwrap()[64], 2);
    assert_fault(swap(false, 1, evens_then_odds), 2, &race);
}

#[test]
fn a_store_races_with_any_of_many_earlier_loads() {
    let (mut k, shared) = with_shared(64);
    let (zero, first) = (k.constant(0u32), k.unit_below(1));
    k.only_if(first, |k| k.write(shared, zero, zero));
    k.push(Op::Barrier(Barrier::Cube));
    let value = k.line(1).read(shared, zero);
    k.output(value);
    k.push(Op::Barrier(Barrier::Plane));
    k.only_if(first, |k| k.line(2).write(shared, zero, zero));
    assert_fault(k.run(), 2, &["data race", "unit 32 reads at kernel.rs:1"]);
}

#[test]
fn stores_of_the_same_bits_race_between_units_and_between_cubes() {
    let run = |units, cubes| {
        let (mut k, shared) = with_shared(units);
        let (unit, zero) = (k.unit, k.constant(0u32));
        k.write(shared, unit, zero);
        k.push(Op::Barrier(Barrier::Storage));
        k.line(1).write(OUT, zero, zero);
        k.run_with(Options::new(), cubes, &[])
    };
    assert!(run(1, 1).is_ok());
    assert_fault(run(2, 1), 1, &["data race", "unit 1 writes", "unit 0 writes"]);
    assert_fault(run(1, 2), 1, &["data race", "another cube", "in cube 1, 0, 0"]);
}

#[test]
fn a_race_is_reported_from_a_loop_that_never_ends() {
    let mut k = Sketch::new(2);
    let zero = k.constant(0u32);
    k.line(1).repeat(|b, _| b.push(Op::Store(at(OUT, zero), vec![zero])));
    assert_fault(k.run(), 1, &["data race"]);
}

#[test]
fn atomics_race_only_with_plain_stores() {
    let run = |then_store| {
        let mut k = Sketch::new(2);
        let (zero, own) = (k.constant(0u32), k.unit_with(Add, 1));
        k.line(1).value(Op::Atomic(AtomicOp::Update(Add, own), at(OUT, zero)), Elem::U32);
        let (total, first) = (k.read(OUT, zero), k.unit_below(1));
        k.write(OUT, own, total);
        if then_store {
            k.only_if(first, |k| k.line(2).write(OUT, zero, zero));
        }
        k.run()
    };
    assert_eq!(run(false).unwrap()[..3], [3; 3]);
    assert_fault(run(true), 2, &["data race", "unit 1"]);
}

#[test]
fn shared_memory_is_uninitialised_in_each_cube() {
    let (mut k, shared) = with_shared(1);
    let (cube, zero) = (k.builtin(Builtin::CubePos(cubecl_ir::Axis::X)), k.constant(0u32));
    let first_cube = k.compare(CompareOp::Eq, cube, zero);
    k.only_if(first_cube, |k| k.write(shared, zero, zero));
    let value = k.line(1).read(shared, zero);
    k.write(OUT, cube, value);
    assert_fault(k.run_with(Options::new(), 2, &[]), 1, &["uninitialised", "in cube 1"]);
}

#[test]
fn a_counter_needs_a_start_but_a_masked_store_does_not() {
    let run = |ops: &[BinaryOp]| {
        let (mut k, shared) = with_shared(2);
        let zero = k.constant(0u32);
        for &op in ops {
            k.line(1).value(Op::Atomic(AtomicOp::Update(op, zero), at(shared, zero)), Elem::U32);
        }
        k.push(Op::Barrier(Barrier::Cube));
        let value = k.read(shared, zero);
        k.output(value);
        k.run()
    };
    [Add, And, Or].into_iter().for_each(|op| assert_fault(run(&[op]), 1, &["uninitialised"]));
    assert_eq!(run(&[And, Or]).unwrap()[..2], [0, 0]);
}

#[test]
fn a_discarded_load_is_no_read() {
    // Units from 2 up are sent to index 0. The first two have elements from `start`.
    let run = |start, kept_below, atomic| {
        let (mut k, shared) = with_shared(4);
        let (own, inside, kept) =
            (k.unit_with(Add, start), k.unit_below(2), k.unit_below(kept_below));
        let (zero, seven) = (k.constant(0u32), k.constant(7u32));
        k.only_if(inside, |k| k.line(1).write(shared, own, seven));
        let index = k.select(inside, own, zero);
        let place = super::at(shared, index);
        let load = if atomic { Op::Atomic(AtomicOp::Load, place) } else { Op::Load(place) };
        let word = k.line(2).value(load, Elem::U32);
        let part = k.binary(And, word, seven);
        let value = k.select(kept, part, zero);
        k.output(value);
        k.run()
    };
    for (atomic, reads) in [(false, "unit 2 reads"), (true, "unit 2 atomically")] {
        assert_eq!(run(0, 2, atomic).unwrap()[..4], [7, 7, 0, 0]);
        assert_eq!(run(1, 2, atomic).unwrap()[..4], [7, 7, 0, 0]);
        assert_fault(run(0, 3, atomic), 2, &["data race", reads]);
        assert_fault(run(1, 3, atomic), 2, &["uninitialised", reads]);
    }
}

#[test]
fn a_barrier_needs_the_whole_cube() {
    let mut k = Sketch::new(64);
    let some = k.unit_below(32);
    k.only_if(some, |k| k.line(1).push(Op::Barrier(Barrier::Cube)));
    assert_fault(k.run(), 1, &["only 32 of the cube's 64 units"]);
}

#[test]
fn a_matrix_needs_a_whole_plane_that_agrees_on_a_sound_place() {
    let run = |units, stride: u32, offset: fn(&mut Sketch) -> Value| {
        let mut k = Sketch::new(units);
        let matrix = k.kernel.new_matrix(MatrixIdent::Accumulator, Elem::U32, [16; 3]);
        let (offset, stride) = (offset(&mut k), k.constant(stride));
        let access = MatrixAccess { memory: OUT, offset, stride, col_major: false };
        k.line(1).push(Op::Matrix(MatrixOp::Store(matrix, access)));
        k.run()
    };
    assert_eq!(run(32, 20, |k| k.constant(4u32)).unwrap()[3..5], [0, crate::memory::POISON as u32]);
    assert_fault(run(31, 16, |k| k.constant(0u32)), 1, &["only 31 of the 32 units"]);
    assert_fault(run(32, 16, |k| k.unit_with(And, 16)), 1, &["start differs", "unit 16"]);
    assert_fault(run(32, 16, |k| k.constant(2u32)), 1, &["misaligned"]);
    assert_fault(run(32, 18, |k| k.constant(0u32)), 1, &["misaligned"]);
    assert_fault(run(32, 16, |k| k.constant(772u32)), 1, &["out of bounds", "element 1027"]);
    assert_fault(run(32, 8, |k| k.constant(0u32)), 1, &["data race", "stored 8 apart"]);
    assert_fault(run(64, 16, |k| k.constant(0u32)), 1, &["data race", "the plane of unit 32"]);
}

#[test]
fn a_stored_matrix_is_read_only_after_a_barrier() {
    let run = |barrier, as_matrix| {
        let (mut k, memory) = with_shared(32);
        let matrix = k.kernel.new_matrix(MatrixIdent::Accumulator, Elem::U32, [16; 3]);
        let (unit, offset, stride) = (k.unit, k.constant(0u32), k.constant(16u32));
        let access = MatrixAccess { memory, offset, stride, col_major: false };
        k.line(1).push(Op::Matrix(MatrixOp::Store(matrix, access)));
        if barrier {
            k.push(Op::Barrier(Barrier::Plane));
        }
        if as_matrix {
            k.line(2).push(Op::Matrix(MatrixOp::Load(matrix, access)));
        } else {
            let value = k.line(2).read(memory, unit);
            k.output(value);
        }
        k.run()
    };
    for as_matrix in [false, true] {
        assert!(run(true, as_matrix).is_ok());
        assert_fault(run(false, as_matrix), 2, &["data race", "writes at kernel.rs:1"]);
    }
}
