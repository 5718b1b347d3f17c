use super::*;
use cubecl_ir::{Access, AtomicOp, BinaryOp, Builder, CompareOp, Const, MemoryId, Space, Value};

fn at(memory: MemoryId, index: Value) -> Access {
    Access { memory, index, guard: None }
}

/// Generates a kernel, and requires that naga reads the text back.
fn generated(target: Target, body: impl FnOnce(&mut Builder)) -> Result<Shader, Error> {
    let mut builder = Builder::new(Kernel::new("test", [64, 1, 1], Elem::U32));
    body(&mut builder);
    let shader = generate(&builder.finish(), target)?;
    let module = naga::front::wgsl::parse_str(&shader.source)
        .unwrap_or_else(|error| panic!("{}", error.emit_to_string(&shader.source)));
    let mut validator = Validator::new(ValidationFlags::all(), naga::valid::Capabilities::all());
    validator.validate(&module).unwrap_or_else(|error| panic!("{error:?}\n{}", shader.source));
    Ok(shader)
}

fn source(body: impl FnOnce(&mut Builder)) -> String {
    generated(Target::default(), body).unwrap().source
}

#[test]
fn constants_that_wgsl_rejects_are_built_at_run_time() {
    let source = source(|b| {
        let zero = b.constant(0u32);
        for elem in [Elem::F16, Elem::F32, Elem::F64] {
            let out = b.kernel.new_binding(elem, true);
            for number in [f64::NAN, f64::NEG_INFINITY, -0.0] {
                let value = b.constant(Const::from_float(elem, number));
                b.push(Op::Store(at(out, zero), vec![value]));
            }
            let max = b.constant(Const::from_float(elem, 60_000.0));
            b.push_with_results(Op::Binary(BinaryOp::Mul, max, max), elem, 1);
        }
        let (array, past_end) = (b.kernel.new_memory(Space::Local(4), Elem::U32), b.constant(4u32));
        b.push(Op::Store(at(array, past_end), vec![zero]));
    });
    for bits in [f32::NEG_INFINITY.to_bits(), (-0.0f32).to_bits()] {
        assert!(source.contains(&format!(" | {bits}u)")), "{source}");
    }
}

#[test]
fn only_what_the_body_uses_is_in_the_interface() {
    let body = |b: &mut Builder| {
        b.kernel.new_binding(Elem::F32, false);
        let out = b.kernel.new_binding(Elem::U32, true);
        b.kernel.param_words = 7;
        let index = b.next_param();
        b.kernel[index].name = Some("row");
        b.push(Op::Store(at(out, index), vec![index]));
    };
    for (immediate_bytes, uniform_binding) in [(0, Some(2)), (4, None)] {
        let target = Target { immediate_bytes, ..Target::default() };
        let Shader { source, interface, .. } = generated(target, body).unwrap();
        assert_eq!(interface.buffers, [StorageBinding { binding: 1, writable: true }]);
        assert_eq!(
            (interface.params, interface.uniform_binding),
            (vec![Param::Word(7)], uniform_binding)
        );
        assert!(source.contains("let row_v0_ = params.word7_;"), "{source}");
    }
}

#[test]
fn one_atomic_makes_every_access_atomic_and_a_weak_exchange_retries() {
    let source = source(|b| {
        let (counter, zero) = (b.kernel.new_binding(Elem::U32, true), b.constant(0u32));
        let new = b.load(at(counter, zero), 1).first;
        let swap = AtomicOp::CompareSwap { expected: zero, new };
        b.value(Op::Atomic(swap, at(counter, zero)), Elem::U32);
    });
    let positions = ["atomicLoad", "loop", "atomicCompareExchangeWeak", "break"]
        .map(|word| source.find(word).unwrap_or_else(|| panic!("no {word} in {source}")));
    assert!(positions.is_sorted(), "{source}");
}

/// A loop that holds a barrier, and leaves when an item of shared memory is zero.
fn barrier_loop(b: &mut Builder, index: Value, barrier: Barrier) {
    let (shared, zero) = (b.kernel.new_memory(Space::Shared(64), Elem::U32), b.constant(0u32));
    b.repeat(|b, label| {
        b.push(Op::Barrier(barrier));
        let bound = b.load(at(shared, index), 1).first;
        b.load(at(shared, zero), 1);
        let done = b.compare(CompareOp::Eq, bound, zero);
        b.when(done, |b| b.push(Op::Break(label)));
    });
}

#[test]
fn a_shared_load_that_decides_a_barrier_is_marked_uniform() {
    let source = source(|b| {
        let cube = b.builtin(Builtin::CubePos(Axis::X));
        barrier_loop(b, cube, Barrier::Plane);
    });
    assert_eq!(source.matches("workgroupUniformLoad").count(), 1, "{source}");
    assert!(source.contains("workgroupBarrier"), "{source}");
}

#[test]
fn a_plane_barrier_that_units_leave_apart_is_not_the_cubes() {
    let body = |b: &mut Builder| {
        let unit = b.builtin(Builtin::UnitPos(Axis::X));
        barrier_loop(b, unit, Barrier::Plane);
    };
    let source =
        generated(Target { plane_barrier: true, ..Target::default() }, body).unwrap().source;
    assert!(source.contains("subgroupBarrier") && !source.contains("workgroupUniform"), "{source}");
    let refusal = generated(Target::default(), body).unwrap_err();
    assert!(refusal.to_string().contains("no plane barrier"), "{refusal}");
}
