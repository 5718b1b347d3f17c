//! `wgmma`, whose operands are descriptors of swizzled shared memory.

use super::matrix::{bind, places, ptx_type};
use super::scalar::constraint;
use super::text::emit;
use super::{Emitted, Generator, unsupported};
use cubecl_ir::{Elem, Inst, MatrixId, MemoryId, Op, PipelineOp, Results, Step, Value};
use std::collections::BTreeSet;

/// Bytes along k in one `wgmma`.
const DEPTH_BYTES: usize = 32;

impl Generator<'_> {
    pub(super) fn warpgroup(&mut self, op: &PipelineOp, id: MatrixId, results: Results) -> Emitted {
        let (accumulator, elem, n) =
            (self.registers(id), self.kernel[id].elem, self.kernel[id].shape[1]);
        let outputs = bind(&format!("+{}", constraint(elem)), "d", 0..n / 2);
        match (op.step, &op.places[..], &op.operands[..]) {
            (Step::WgmmaFence, ..) => {
                self.touch_operands(id);
                emit!(self.body, "asm volatile(\"wgmma.fence.sync.aligned;\" ::: \"memory\");");
            }
            (Step::WgmmaCommit, ..) => {
                emit!(
                    self.body,
                    "asm volatile(\"wgmma.commit_group.sync.aligned;\" ::: \"memory\");"
                );
            }
            (Step::WgmmaWait(left), ..) => {
                // If the wait itself named the accumulator, NVRTC could copy it just before, still in flight.
                let wait = format!("wgmma.wait_group.sync.aligned {left};");
                emit!(self.body, "asm volatile(\"{wait}\" ::: \"memory\");");
                self.touch_operands(id);
            }
            (Step::GetAccumulator(index), ..) => {
                self.define(results.first, &format!("{accumulator}[{index}]"))
            }
            (Step::SetAccumulator(index), _, &[value]) => {
                let value = self.operand(value);
                emit!(self.body, "{accumulator}[{index}] = {value};");
            }
            (Step::Wgmma { input, slabs }, &[.., b], &[accumulates]) => {
                let [transpose_a, transpose_b] = slabs.map(|slab| u32::from(slab.is_some()));
                let (k, operand) = (DEPTH_BYTES / input.size(), ptx_type(input));
                let options = match input {
                    Elem::F16 | Elem::BF16 if op.lhs.is_some() => format!(", 1, 1, {transpose_b}"),
                    Elem::F16 | Elem::BF16 => format!(", 1, 1, {transpose_a}, {transpose_b}"),
                    Elem::E4M3 | Elem::E5M2 | Elem::TF32 => ", 1, 1".into(),
                    _ => String::new(),
                };
                let (form, a_type, a_places, a_bound, a) = match op.lhs {
                    Some(lhs) => {
                        let (places, bound) = (places(n / 2 + 2..n / 2 + 6), bind("r", "a", 0..4));
                        ("r".into(), "const u32*", places, bound, self.registers(lhs))
                    }
                    None => {
                        let (place, a) =
                            (format!("%{}", n / 2 + 2), self.descriptor(op.places[0], slabs[0]));
                        (transpose_a.to_string(), "u64", place, "\"l\"(a)".into(), a)
                    }
                };
                let name = format!("wgmma_n{n}_{input}_{form}{transpose_b}");
                let body = format!(
                    "asm volatile(\"{{ .reg .pred scale_d; setp.ne.u32 scale_d, %{}, 0; \
                     wgmma.mma_async.sync.aligned.m64n{n}k{k}.{}.{operand}.{operand} \
                     {}, {a_places}, %{}, scale_d{options}; }}\"\n: {outputs}\n\
                     : \"r\"(accumulates), \"l\"(b), {a_bound} : \"memory\");",
                    n / 2,
                    ptx_type(elem),
                    places(0..n / 2),
                    n / 2 + 1,
                );
                let params = format!("{elem}* d, {a_type} a, u64 b, u32 accumulates");
                self.prelude.function("void", &name, &params, &body);
                let (b, accumulates) = (self.descriptor(b, slabs[1]), self.operand(accumulates));
                emit!(self.body, "{name}({accumulator}, {a}, {b}, {accumulates});");
            }
            (step, ..) => return unsupported(format_args!("{step:?} with these operands")),
        }
        Ok(())
    }

    /// Names an `accumulator`, and the registers that `wgmma`s multiply into it, in empty statements. Their
    /// other uses then stay before its fences and after its waits.
    fn touch_operands(&mut self, accumulator: MatrixId) {
        let (elem, n) = (self.kernel[accumulator].elem, self.kernel[accumulator].shape[1]);
        let (name, registers) = (format!("fence_operand_n{n}_{elem}"), self.registers(accumulator));
        let outputs = bind(&format!("+{}", constraint(elem)), "d", 0..n / 2);
        let body = format!("asm volatile(\"\"\n: {outputs} :: \"memory\");");
        self.prelude.function("void", &name, &format!("{elem}* d"), &body);
        emit!(self.body, "{name}({registers});");
        let mut operands = BTreeSet::new();
        Inst::visit(&self.kernel.body, &mut |inst| match &inst.op {
            Op::Pipeline(op) if op.accumulator == Some(accumulator) => operands.extend(op.lhs),
            _ => {}
        });
        for lhs in operands {
            let body = format!("asm volatile(\"\" : {} :: \"memory\");", bind("+r", "a", 0..4));
            self.prelude.function("void", "fence_fragment", "u32* a", &body);
            let registers = self.registers(lhs);
            emit!(self.body, "fence_fragment({registers});");
        }
    }

    /// An operand's descriptor. Its fields count 16 bytes: the start in bits 0 to 13, the distance
    /// between slabs from bit 16, and that between groups of eight rows from bit 32.
    fn descriptor(&mut self, (memory, offset): (MemoryId, Value), slab: Option<u32>) -> String {
        let (span, size) = (self.kernel[memory].swizzle, self.kernel[memory].elem.size() as u64);
        let mode = 8 - span.ilog2();
        let (low, high) = ((slab.unwrap_or(16) / 16) << 16, mode << 30 | (8 * span / 16));
        let body = "return u64(high) << 32 | ((start & 0x3ffff) / 16 + low);";
        self.prelude.function("u64", "descriptor", "u32 start, u32 low, u32 high", body);
        // The offset's constant is added last, so that one stage's descriptors differ by constants.
        let (terms, constant) = self.terms(offset);
        let (bytes, apart) =
            (constant * size, constant < 1 << 18 && (constant * size).is_multiple_of(16));
        let (inside, low) =
            if apart { (0, u64::from(low) + bytes / 16) } else { (constant, low.into()) };
        let start = format!("{} + ({})", self.memory(memory), self.sum(&terms, inside, 1));
        format!("descriptor({}, {low:#x}, {high:#x})", self.shared_address(&start))
    }
}
