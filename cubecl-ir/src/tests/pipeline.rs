//! What the whole pipeline must do that a comparison of texts cannot show.

use super::machine::{self, run};
use super::{at, builder, parse, rich};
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
