//! What the generated code must look like to be fast, and to be safe to compile. The suite and the fuzzers
//! check what it computes.

use super::generate;
use cubecl_ir::{Builder, Builtin, Elem, Kernel, Op};

/// The kernel's own function, for planes of 8.
fn function(cube_dim: &str, body: &str) -> String {
    let text = format!(
        "kernel test, cube_dim {cube_dim}, index u32 {{\n    binding(0) m0: &mut [f32]\n    \
         fault f0: \"index out of range\" at test.rs:1\n    let v0: u32 = UNIT_POS_X\n{body}\n}}\n"
    );
    let source = generate(&text.parse().unwrap(), 8).unwrap().text;
    source.split_once("APART void test_kernel").unwrap().1.into()
}

#[test]
fn consecutive_units_load_one_vector_and_others_gather() {
    let load =
        |step| format!("let v1: u32 = mul(v0, {step}_u32)\nlet v2: f32 = m0[v1]\nm0[v0] = v2");
    assert!(!function("[64, 1, 1]", &load(1)).contains("gather"));
    assert!(function("[64, 1, 1]", &load(3)).contains("gather_ramp_f32"));
    // A plane would span two rows, so this kernel gets narrower ones.
    assert!(!function("[4, 16, 1]", &load(1)).contains("gather"));
}

#[test]
fn vectors_are_shuffled_only_if_their_lanes_are_told_apart() {
    let scaled = |factor| {
        let body = format!(
            "let v1, v2: f32 = m0[v0]\nlet v3: f32 = mul(v1, 2.0_f32)\n\
             let v4: f32 = mul(v2, {factor}_f32)\nm0[v0] = v3, v4"
        );
        function("[64, 1, 1]", &body).contains("PICK")
    };
    assert_eq!([scaled("2.0"), scaled("3.0")], [false, true]);
}

#[test]
fn a_check_of_the_absolute_position_is_hoisted() {
    let checked = |width| {
        let body = format!(
            "let v1: u32 = CUBE_POS_X\nlet v2: u32 = mul(v1, {width}_u32)\nlet v3: u32 = add(v0, v2)\n\
             let v4: bool = lt(v3, 999_u32)\nassert(f0, v4)\nm0[v3] = 1.0_f32"
        );
        function("[64, 1, 1]", &body).contains("is_settled")
    };
    assert_eq!([checked(64), checked(65)], [true, false]);
}

#[test]
fn no_name_reaches_the_code_but_as_an_identifier() {
    const HOSTILE: &str = "x*/ \"; system(\"evil\"); \\\n#include <é>";
    let mut b = Builder::new(Kernel::new(HOSTILE, [8, 1, 1], Elem::U32));
    let (memory, slot) = (b.kernel.new_binding(Elem::U32, true), b.kernel.new_slot(Elem::U32));
    let index = b.builtin(Builtin::UnitPosPlane);
    b.set(slot, index);
    let holds = b.compare(cubecl_ir::CompareOp::Ne, index, index);
    b.assert(holds, HOSTILE);
    b.push(Op::Store(cubecl_ir::Access { memory, index, guard: None }, vec![index]));
    [b.kernel[memory].name, b.kernel[slot].name, b.kernel[index].name] = [Some(HOSTILE); 3];
    let text = generate(&b.finish(), 8).unwrap().text;
    assert!(text.contains("x_system_evil_include_m0"));
    assert_eq!(text.matches("evil").count(), text.matches("x_system_evil_include_").count());
}
