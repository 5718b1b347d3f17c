//! Turns a legal kernel into CUDA C++ that includes no header. It needs no device.
//!
//! The entry point takes a pointer for each binding, then each tensor map, then the parameter words
//! as one struct.

mod asm;
mod control;
mod dependent;
mod fragment;
mod matrix;
mod memory;
mod packing;
mod pairs;
mod pipeline;
mod plane;
mod scalar;
mod stop;
mod swizzle;
#[cfg(test)]
mod tests;
mod text;
mod warpgroup;

use crate::arch::{Arch, PLANE_WIDTH};
use cubecl_ir::{
    Access, Barrier, BinaryOp, Elem, Inst, Kernel, MatrixId, MemoryId, Op, Slot, Space, Step,
    UnaryOp, Uniformity, UniformityScope, Value,
};
use cubecl_runtime::Error;
use packing::Packing;
use pairs::Pairs;
use std::collections::{BTreeSet, HashMap, HashSet};
use text::{Code, Prelude, emit};

/// Bytes of arguments that every driver passes to a kernel.
const MAX_ARGUMENT_BYTES: u32 = 4096;

/// A kernel as CUDA C++.
pub(crate) struct Source {
    /// The translation unit.
    pub text: String,
    /// The dynamic shared memory that a launch must provide.
    pub shared_bytes: u32,
    /// If it waits by itself for the kernel ahead of it, the cubes for each multiprocessor from which a
    /// launch should start early.
    pub early_from: Option<u32>,
}

/// Generates `kernel` for `arch`.
pub(crate) fn generate(kernel: &Kernel, arch: Arch) -> Result<Source, Error> {
    Generator::new(kernel, arch)
        .translation_unit()
        .map_err(|Unsupported(reason)| Error::unsupported(&kernel.name, reason))
}

/// Names what cannot be expressed.
struct Unsupported(String);

type Emitted<T = ()> = Result<T, Unsupported>;

fn unsupported<T>(what: impl std::fmt::Display) -> Emitted<T> {
    Err(Unsupported(format!("the CUDA backend cannot express {what}")))
}

/// Whether a loop only reads global memory, and so much that ptxas, left to aim at 32 registers,
/// would make each load wait for the one before. Told that one cube to a multiprocessor will do, it
/// issues them together.
fn has_load_heavy_loop(kernel: &Kernel, arch: Arch) -> bool {
    const BYTES: usize = 96;
    let is_global = |access: Access| matches!(kernel[access.memory].space, Space::Global { .. });
    let mut found = false;
    Inst::visit(&kernel.body, &mut |inst| {
        let Op::Loop(_, body) = &inst.op else { return };
        // A loop that ends in a break is how a block is left early.
        let (mut bytes, mut qualifies) =
            (0, !body.last().is_some_and(|last| matches!(last.op, Op::Break(_))));
        Inst::visit(body, &mut |inst| match inst.op {
            Op::Load(from) if is_global(from) => {
                bytes += inst.results.count as usize * kernel[from.memory].elem.size();
            }
            // For Blackwell it would spill from a loop that also writes, to keep more cubes resident.
            Op::Store(to, _) if is_global(to) && arch < Arch::BLACKWELL => qualifies = false,
            _ => {}
        });
        found |= qualifies && bytes >= BYTES;
    });
    found
}

fn attributes(kernel: &Kernel, arch: Arch, shared_bytes: u32) -> String {
    // `setmaxnreg` needs a known register count to start from. Asking for one cube to a
    // multiprocessor fixes that count.
    let mut trades = false;
    Inst::visit(&kernel.body, &mut |inst| {
        trades |= matches!(&inst.op, Op::Pipeline(op)
            if matches!(op.step, Step::ReleaseRegisters(_) | Step::AcquireRegisters(_)));
    });
    // Shared memory is dynamic, so ptxas cannot see when it leaves room for so few units that each
    // could have every register.
    let resident = arch.capabilities().max_shared_bytes / shared_bytes.max(1);
    let has_few_units = resident.saturating_mul(kernel.units()) <= 256;
    let cubes =
        if trades || has_few_units || has_load_heavy_loop(kernel, arch) { ", 1" } else { "" };
    let bounds = format!("__launch_bounds__({}{cubes})", kernel.units());
    match kernel.cluster {
        1 => bounds,
        cubes => format!("{bounds} __cluster_dims__({cubes}, 1, 1)"),
    }
}

struct Generator<'k> {
    kernel: &'k Kernel,
    arch: Arch,
    uniformity: Uniformity,
    packing: Packing,
    pairs: Pairs<'k>,
    arithmetic: swizzle::Arithmetic,
    recurrences: HashSet<Value>,
    /// What each approximate square root so far is of.
    radicands: HashMap<Value, Value>,
    /// The operands of each `and` with a constant so far.
    masked: HashMap<Value, [Value; 2]>,
    stopping: Option<stop::Stopping>,
    is_dependent: bool,
    waits: dependent::Waits,
    prelude: Prelude,
    body: Code,
    /// Numbers the variables that stand for nothing in the IR.
    temporaries: u32,
    // What the body has named, and so must be declared.
    slots: BTreeSet<Slot>,
    memories: BTreeSet<MemoryId>,
    matrices: BTreeSet<MatrixId>,
}

impl<'k> Generator<'k> {
    fn new(kernel: &'k Kernel, arch: Arch) -> Self {
        let pairs = Pairs::of(kernel, arch);
        Self {
            kernel,
            arch,
            uniformity: Uniformity::of(kernel, UniformityScope::Plane(PLANE_WIDTH)),
            packing: Packing::of(kernel, &pairs),
            pairs,
            arithmetic: swizzle::Arithmetic::of(kernel),
            recurrences: cubecl_ir::recurrences(kernel),
            radicands: HashMap::new(),
            masked: HashMap::new(),
            stopping: stop::Stopping::of(kernel),
            is_dependent: dependent::is_dependent(kernel, arch),
            waits: dependent::Waits::default(),
            prelude: Prelude::default(),
            body: Code::indented(),
            temporaries: 0,
            slots: BTreeSet::new(),
            memories: BTreeSet::new(),
            matrices: BTreeSet::new(),
        }
    }

    fn translation_unit(mut self) -> Emitted<Source> {
        let kernel = self.kernel;
        let arguments = self.arguments()?;
        self.stoppable_body()?;
        let mut declarations = Code::indented();
        let shared_bytes = self.declare_memories(&mut declarations)?;
        self.declare_matrices(&mut declarations)?;
        self.declare_slots(&mut declarations);
        let Self { prelude, body, .. } = self;
        let (attributes, name) =
            (attributes(kernel, self.arch, shared_bytes), kernel.entry_point());
        let code = format!(
            "{prelude}extern \"C\" __global__ void {attributes} {name}(\n    \
             {arguments}\n) {{\n{declarations}{body}}}\n"
        );
        let early_from = self.is_dependent.then(|| dependent::least_cubes(kernel));
        Ok(Source { text: text::type_aliases(&code) + &code, shared_bytes, early_from })
    }

    fn arguments(&mut self) -> Emitted<String> {
        let kernel = self.kernel;
        let maps = kernel.tensor_maps.len() as u64;
        let pointers =
            (u64::from(kernel.bindings) * 8).next_multiple_of(if maps > 0 { 64 } else { 8 });
        let bytes = pointers + maps * 128 + u64::from(kernel.param_words) * 4;
        if bytes > MAX_ARGUMENT_BYTES.into() {
            return Err(Unsupported(format!(
                "its arguments take {bytes} bytes, and CUDA passes at most {MAX_ARGUMENT_BYTES}"
            )));
        }
        // `__restrict__` would let the compiler keep a value across another unit's write, or load it
        // through the cache that is not coherent.
        let mut shares_writes = false;
        Inst::visit(&kernel.body, &mut |inst| {
            shares_writes |= inst.op.shares_buffers();
        });
        // It would also let a load move above the wait for the kernel ahead.
        let is_dependent = self.is_dependent;
        let mut arguments = vec![String::new(); kernel.bindings as usize];
        for (id, memory) in (0..).map(MemoryId).zip(&kernel.memories) {
            let Space::Global { binding, writable } = memory.space else { continue };
            let constant = if writable { "" } else { "const " };
            let restrict =
                if is_dependent || writable && shares_writes { "" } else { " __restrict__" };
            let name = Kernel::identifier(memory.name, id);
            arguments[binding as usize] = format!("{constant}{}*{restrict} {name}", memory.elem);
        }
        for map in 0..maps as u32 {
            let definition = "struct __align__(64) TensorMap { u8 opaque[128]; };\n";
            self.prelude.declare("TensorMap", || definition.into());
            arguments
                .push(format!("const __grid_constant__ TensorMap {}", pipeline::map_name(map)));
        }
        self.prelude.declare("Params", || {
            format!("struct Params {{ u32 word[{}]; }};\n", kernel.param_words)
        });
        arguments.push("const Params params".into());
        Ok(arguments.join(",\n    "))
    }

    /// Emits an instruction that is not control flow. `active` is the mask of the units here.
    fn instruction(&mut self, inst: &Inst, active: &str) -> Emitted {
        if self.paired(inst)? {
            return Ok(());
        }
        let result = inst.results.first;
        let expression = match inst.op {
            Op::Builtin(builtin) => self.builtin(builtin),
            Op::Param(word) => format!("params.word[{word}]"),
            Op::Unary(op, a) => self.unary(op, self.elem(a), &self.operand(a))?,
            Op::Binary(op, a, b) if self.recurrences.contains(&result) => {
                self.opaque_sum(op, self.elem(a), &self.operand(a), &self.operand(b))
            }
            Op::Binary(BinaryOp::Or, a, b) if let Some(fused) = self.masked_into(a, b) => fused,
            Op::Binary(op, a, b) => {
                let is_mask = op == BinaryOp::And && self.kernel[b].constant.is_some();
                self.masked.extend(is_mask.then_some((result, [a, b])));
                self.binary(op, self.elem(a), &self.operand(a), &self.operand(b))?
            }
            Op::FastUnary(op, a) => {
                self.radicands.extend((op == UnaryOp::Sqrt).then_some((result, a)));
                self.fast_unary(op, &self.operand(a))?
            }
            Op::FastBinary(BinaryOp::Div, a, b) if let Some(&radicand) = self.radicands.get(&b) => {
                self.over_root(&self.operand(a), &self.operand(radicand))
            }
            Op::FastBinary(op, a, b) => self.fast_binary(op, &self.operand(a), &self.operand(b))?,
            Op::Compare(op, a, b) => {
                self.compare(op, self.elem(a), &self.operand(a), &self.operand(b))?
            }
            Op::Fma(a, b, c) => self.fma(self.elem(a), &[a, b, c].map(|v| self.operand(v)))?,
            Op::Dp4a(a, b, c) => self.dp4a(self.elem(a), &[a, b, c].map(|v| self.operand(v))),
            Op::Cast(a) => self.cast(self.elem(a), self.elem(result), &self.operand(a))?,
            Op::Bitcast(a) => scalar::bitcast(self.elem(a), self.elem(result), &self.operand(a)),
            Op::Select(condition, a, b) => self.select(result, condition, a, b),
            Op::Get(slot) => self.get(result, slot),
            Op::Set(slot, value) => {
                self.set(slot, value);
                return Ok(());
            }
            Op::Load(access) => return self.load(access, inst.results),
            Op::Store(access, ref values) => return self.store(access, values),
            Op::Atomic(op, access) => return self.atomic(op, access, inst.results),
            Op::Plane(op) => return self.plane(op, inst.results, active),
            Op::Matrix(op) => return self.matrix(op, inst.results),
            Op::Pipeline(ref op) => return self.pipeline(op, inst.results, active),
            Op::Ptx(ref ptx) => {
                self.inline_ptx(ptx, inst.results);
                return Ok(());
            }
            Op::Fence(fence) => {
                self.fence(fence);
                return Ok(());
            }
            Op::Barrier(barrier) => {
                match barrier {
                    Barrier::Cube | Barrier::Storage => self.sync_cube(),
                    Barrier::Plane => emit!(self.body, "__syncwarp({active});"),
                }
                return Ok(());
            }
            Op::Assert(..)
            | Op::Print(..)
            | Op::Block(..)
            | Op::If(..)
            | Op::Loop(..)
            | Op::For(..)
            | Op::Break(_) => {
                return unsupported("an assertion, a print or a block that was not legalised");
            }
        };
        self.define(result, &expression);
        Ok(())
    }

    fn elem(&self, value: Value) -> Elem {
        self.kernel[value].elem
    }

    fn name(&self, value: Value) -> String {
        Kernel::identifier(self.kernel[value].name, value)
    }

    /// An expression for `value` that needs no parentheses.
    fn operand(&self, value: Value) -> String {
        match (self.kernel[value].constant, self.packing.lane(value)) {
            (Some(constant), _) => scalar::literal(constant),
            (None, Some(lane)) => packing::extract(self.elem(value), &lane.word, lane.index),
            (None, None) => self.name(value),
        }
    }

    /// Declares `value`, which is a whole word if it is packed.
    fn define(&mut self, value: Value, expression: &str) {
        let elem = self.packing.lane(value).map_or(self.elem(value), |_| Elem::U32);
        let name = self.name(value);
        emit!(self.body, "const {elem} {name} = {expression};");
    }

    /// A fresh name. Those of the IR end in a letter and a number, so it is none of them.
    fn temporary(&mut self, stem: &str) -> String {
        self.temporaries += 1;
        format!("{stem}_{}", self.temporaries)
    }
}
