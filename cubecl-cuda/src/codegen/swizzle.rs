//! Positions in swizzled shared memory.
//!
//! The swizzle exchanges the 16-byte pieces of each 128 bytes, by bits 7 to 9 of the address:
//!
//! ```text
//!   address bit   9 8 7 | 6 5 4 | 3 2 1 0
//!                 r r r   p p p             piece ^= r, in 3, 2 or 1 bits
//! ```
//!
//! So it repeats every eight lines, and a multiple of that can be added afterwards. What is left
//! inside is the same at each iteration of a pipeline's loop, and is computed once.

use super::Generator;
use cubecl_ir::{BinaryOp, Inst, Kernel, MemoryId, Op, Value};
use std::collections::HashMap;

/// The sums, products and shifts that positions are made of.
pub(crate) struct Arithmetic(HashMap<Value, (BinaryOp, Value, Value)>);

impl Arithmetic {
    pub(crate) fn of(kernel: &Kernel) -> Self {
        let mut definitions = HashMap::new();
        if kernel.memories.iter().any(|memory| memory.swizzle != 0) {
            Inst::visit(&kernel.body, &mut |inst| {
                if let Op::Binary(op, a, b) = inst.op {
                    definitions.insert(inst.results.first, (op, a, b));
                }
            });
        }
        Self(definitions)
    }
}

/// Sums are taken apart this deep, which bounds the work where they share operands.
const MAX_DEPTH: u32 = 6;

/// A position as two expressions that add up to it.
pub(crate) struct Split {
    /// A multiple of the period, in the units that were asked for.
    pub whole: String,
    pub rest: String,
}

impl Generator<'_> {
    /// The bits of a constant.
    pub(super) fn bits(&self, value: Value) -> Option<u64> {
        self.kernel[value].constant.map(|constant| constant.bits())
    }

    /// The values that add up to `value`, and then a constant.
    pub(super) fn terms(&self, value: Value) -> (Vec<Value>, u64) {
        let (mut terms, mut constant, mut pending) = (Vec::new(), 0u64, vec![(value, 0)]);
        while let Some((value, depth)) = pending.pop() {
            match (self.bits(value), self.arithmetic.0.get(&value)) {
                (Some(bits), _) => constant = constant.wrapping_add(bits),
                (_, Some(&(BinaryOp::Add, a, b))) if depth < MAX_DEPTH => {
                    pending.extend([(b, depth + 1), (a, depth + 1)]);
                }
                _ => terms.push(value),
            }
        }
        (terms, constant & u64::from(u32::MAX))
    }

    /// How many low bits of `value` are surely zero.
    fn zeros(&self, value: Value, depth: u32) -> u32 {
        let inner = |value| self.zeros(value, depth + 1);
        match (self.bits(value), self.arithmetic.0.get(&value).filter(|_| depth < MAX_DEPTH)) {
            (Some(bits), _) => bits.trailing_zeros(),
            (_, Some(&(BinaryOp::Mul, a, b))) => inner(a) + inner(b),
            (_, Some(&(BinaryOp::Shl, a, b))) => inner(a) + self.bits(b).unwrap_or(0) as u32,
            (_, Some(&(BinaryOp::Add, a, b))) => inner(a).min(inner(b)),
            _ => 0,
        }
    }

    /// A `u32` expression for `scale` times a sum. Shared memory is small, so narrowing a term loses
    /// nothing. Each is scaled apart, which lets the constant become an instruction's offset.
    pub(super) fn sum(&self, terms: &[Value], constant: u64, scale: usize) -> String {
        let factor = if scale == 1 { String::new() } else { format!(" * {scale}") };
        let terms = terms.iter().map(|&term| format!("u32({}){factor}", self.operand(term)));
        let constant = (constant as u32).wrapping_mul(scale as u32);
        let constant = (constant != 0 || terms.len() == 0).then(|| format!("{constant}u"));
        terms.chain(constant).collect::<Vec<_>>().join(" + ")
    }

    /// Splits a position that counts items of `width` scalars, and scales the whole part.
    pub(super) fn split(
        &self,
        memory: MemoryId,
        position: Value,
        width: usize,
        scale: usize,
    ) -> Split {
        let memory = &self.kernel[memory];
        let period = u64::from(8 * memory.swizzle) / (width * memory.elem.size()) as u64;
        let (terms, constant) = self.terms(position);
        let (whole, rest): (Vec<_>, Vec<_>) =
            terms.into_iter().partition(|&term| self.zeros(term, 0) >= period.ilog2());
        Split {
            whole: self.sum(&whole, constant - constant % period, scale),
            rest: self.sum(&rest, constant % period, 1),
        }
    }

    /// Defines the function `swizzle`, and returns its mask for items of `width` scalars.
    pub(super) fn swizzle_mask(&mut self, memory: MemoryId, width: usize) -> usize {
        let memory = &self.kernel[memory];
        let mask = (memory.swizzle as usize - 16) / (width * memory.elem.size());
        self.prelude.function(
            "u32",
            "swizzle",
            "u32 at, u32 mask",
            "return at ^ (at >> 3 & mask);",
        );
        mask
    }

    /// The expression that swizzles `position`, which counts items of `width` scalars.
    pub(super) fn swizzle(&mut self, memory: MemoryId, position: &str, width: usize) -> String {
        format!("swizzle({position}, {})", self.swizzle_mask(memory, width))
    }

    /// The shared address of the item of `width` scalars at `position`.
    pub(super) fn item_address(
        &mut self,
        memory: MemoryId,
        position: Value,
        width: usize,
    ) -> String {
        let (bytes, name) = (width * self.kernel[memory].elem.size(), self.memory(memory));
        let start = self.shared_address(&name);
        if self.kernel[memory].swizzle == 0 {
            let (terms, constant) = self.terms(position);
            return format!("{start} + {}", self.sum(&terms, constant, bytes));
        }
        let Split { whole, rest } = self.split(memory, position, width, bytes);
        format!("{start} + {} * {bytes} + {whole}", self.swizzle(memory, &rest, width))
    }

    /// A pointer, and the index from it at which a memory really keeps the item of `width` scalars at `position`.
    /// The pointer takes each whole term apart, or NVRTC would merge the constant into the others' bits.
    pub(super) fn position(
        &mut self,
        memory: MemoryId,
        position: Value,
        width: usize,
    ) -> (String, String) {
        let name = self.memory(memory);
        if self.kernel[memory].swizzle == 0 {
            return (name, self.operand(position));
        }
        let Split { whole, rest } = self.split(memory, position, width, width);
        (format!("({name} + {whole})"), self.swizzle(memory, &rest, width))
    }
}
