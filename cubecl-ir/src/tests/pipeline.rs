//! What the whole pipeline must do that a comparison of texts cannot show.

use super::machine::{self, run};
use super::{Random, at, builder, parse, rich};
use crate::{Elem::*, *};

#[test]
fn a_search_past_the_end_stops() {
    let kernel = parse(
        r#"kernel search, cube_dim [64, 1, 1], index u32, params 2 {
            binding(0) m0: &[u32]
            slot s0: u32
            fault f0: "out of range" at search.rs:1
            let len_v0: u32 = param(1)
            'l0: loop {
                let i_v1: u32 = s0
                let v2: bool = lt(i_v1, len_v0)
                assert(f0, v2)
                let v3: u32 = m0[i_v1] if v2
                let found_v4: bool = cast(v3)
                if found_v4 {
                    break 'l0
                }
                let v5: u32 = add(i_v1, 1_u32)
                s0 = v5
            }
        }"#,
    );
    assert_eq!(run(&legalize(kernel, &rich()).unwrap(), true, &mut Vec::new()), Some(0));
}

#[test]
fn loops_that_a_driver_cuts_short_are_a_fault() {
    let kernel = parse(
        "kernel count, cube_dim [64, 1, 1], index u32 {
            binding(0) m0: &mut [u32]
            slot s0: u32
            let wanted_v0: u32 = m0[0_u32]
            'l0: loop {
                let v1: u32 = s0
                let v2: u32 = add(v1, 1_u32)
                let done_v3: bool = le(wanted_v0, v1)
                if done_v3 {
                    break 'l0
                }
                s0 = v2
            }
            let v4: u32 = s0
            m0[0_u32] = v4
        }",
    );
    let kernel = legalize(kernel, &Capabilities { capped_loops: true, ..rich() }).unwrap();
    let run = |wanted: u32| {
        let mut buffers = vec![machine::bytes(wanted.into())];
        let site = machine::run_as(&kernel, true, true, &mut buffers);
        let taken = machine::read(&buffers[0], U32, 0).bits() as u32;
        site.map_or(Ok(taken), |site| Err(kernel.faults[site as usize].cause))
    };
    // Each strip of the loop takes an iteration too.
    assert_eq!(run(65_000), Ok(65_000));
    assert!(run(machine::LOOP_CAP + 1).unwrap_err().contains("lavapipe"));
}

#[test]
fn a_copied_instruction_is_refused() {
    let mut kernel = parse("kernel k, cube_dim [1, 1, 1], index u32 {\n sync_cube()\n }");
    kernel.body.extend(kernel.body.clone());
    let error = legalize(kernel, &rich()).unwrap_err().to_string();
    assert_eq!(
        error,
        "invalid IR: the instruction's id is not a new one, in `sync_cube()` from text:2"
    );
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

/// `for i in start..end { assert!(i * stride + offset < len) }`, which counts its iterations. Its
/// numbers come from a buffer, so that none is known while compiling.
const STRIDED: &str = r#"kernel strided, cube_dim [64, 1, 1], index u32 {
    binding(0) m0: &mut [u32]
    fault f0: "out of range" at strided.rs:1
    let start_v0, end_v1, stride_v2, offset_v3, len_v4: u32 = m0[0_u32]
    'l0: for i_v5: u32 in start_v0..end_v1 {
        let v6: u32 = mul(i_v5, stride_v2)
        let v7: u32 = add(v6, offset_v3)
        let v8: bool = lt(v7, len_v4)
        assert(f0, v8)
        let v9: u32 = m0[5_u32].atomic_add(1_u32)
    }
}"#;

#[test]
fn a_hoisted_check_faults_exactly_when_an_iteration_would() {
    const NUMBERS: [u32; 9] = [0, 1, 2, 3, 6, 7, 1 << 31, u32::MAX - 1, u32::MAX];
    let mut loops = 0;
    let legal = legalize_observed(parse(STRIDED), &rich(), &mut |pass, kernel| {
        if pass == "versioning" {
            loops = kernel.to_string().matches(": for ").count();
        }
    });
    let (legal, mut random) = (legal.unwrap(), Random(1));
    assert_eq!(loops, 2);
    for _ in 0..20_000 {
        let [start, stride, offset, len] = [(); 4].map(|()| random.pick(&NUMBERS));
        let end = start.wrapping_add(random.below(5) as u32);
        let words = [start, end, stride, offset, len, 0];
        let mut buffers = vec![words.map(u32::to_le_bytes).concat()];
        let passes = (start..end).all(|i| i.wrapping_mul(stride).wrapping_add(offset) < len);
        assert_eq!(run(&legal, true, &mut buffers).is_none(), passes, "{words:?}");
        let iterations = machine::read(&buffers[0], U32, 5).bits() as usize;
        assert!(!passes || iterations == (start..end).len(), "{words:?}");
    }
}
