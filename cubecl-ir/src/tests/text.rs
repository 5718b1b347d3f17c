//! The parser reads what the printer writes, and says where other text is wrong.

use super::{Random, builder, parse};
use crate::verify::verify;
use crate::*;

const EVERYTHING: &str = include_str!("../../tests/everything.ir");

#[test]
fn every_form_reads_back() {
    let kernel = parse(EVERYTHING);
    verify(&kernel).unwrap();
    assert_eq!(kernel.to_string(), EVERYTHING.replace('\r', ""));
}

#[test]
fn every_constant_keeps_its_bits() {
    let mut random = Random(1);
    for &elem in Elem::VALUES {
        let mut b = builder();
        let slot = b.kernel.new_slot(elem);
        let floats = [-0.0, 1e-7, 1e30, f64::NEG_INFINITY, f64::INFINITY, f64::NAN];
        let special = floats.map(|float| Const::from_float(elem, float).bits());
        for bits in (0..2000).map(|_| random.bits()).chain(special).chain([1, u64::MAX]) {
            let value = b.constant(Const::from_bits(elem, bits));
            b.set(slot, value);
        }
        let constants = |kernel: &Kernel| {
            let mut all = Vec::new();
            for inst in &kernel.body {
                inst.op.for_each_operand(|value| all.push(kernel[value].constant));
            }
            all
        };
        let kernel = b.finish();
        assert_eq!(constants(&parse(&kernel.to_string())), constants(&kernel));
    }
}

#[test]
fn an_error_names_its_line_and_cause() {
    let start = "kernel k, cube_dim [1, 1, 1], index u32 {\nslot s0: u32\nlet v0: u32 = s0\n";
    for (line, cause) in [
        ("s0 = v1", "`v1` is not defined"),
        ("s1 = v0", "`s1` is not declared"),
        ("let v0: u32 = s0", "`v0` is defined twice"),
        ("let v1: u33 = s0", "expected a type at `u33 = s0`"),
        ("let v1: u32 = add(v0)", "the operation takes 2 operands, not 1"),
        ("let v1: u32 = plus(v0, v0)", "`plus` is not an operation"),
        ("let v1, v3: u32 = s0", "an instruction's results must be numbered consecutively"),
        ("let v99999999: u32 = s0", "expected a name like `v0` at `v99999999: u32 = s0`"),
        ("s0 = 256_u8", "expected a value, or a constant that fits its type at `256_u8`"),
        ("s0 = v0 v0", "expected the end of the line at `v0`"),
        ("if v0", "expected `{`, and the line ends"),
        ("slot s2: u32", "`s2` is declared where `s1` comes next"),
        ("wgmma_wait<x>()", "`wgmma_wait<x>` is not an operation"),
        ("fault f0: \"open", "the string is not closed"),
        ("s0 = v0", "the text ends before the kernel's `}`"),
    ] {
        let error = format!("{start}{line}").parse::<Kernel>().unwrap_err();
        assert_eq!(error.to_string(), format!("line 4: {cause}"));
    }
}

#[test]
fn a_cut_line_is_an_error_there_or_another_kernel() {
    let lines = Vec::from_iter(EVERYTHING.lines());
    for (at, line) in lines.iter().enumerate() {
        for (end, _) in line.char_indices() {
            let text = [&lines[..at], &[&line[..end]], &lines[at + 1..]].concat().join("\n");
            match text.parse::<Kernel>() {
                Ok(kernel) => assert_ne!(kernel.to_string(), EVERYTHING),
                Err(error) => assert!(error.line as usize >= at, "{error}, for {line}"),
            }
        }
    }
}
