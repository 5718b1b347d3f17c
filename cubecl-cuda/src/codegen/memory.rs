//! Loads, stores, atomics and fences, and the layout of shared memory.

use super::packing::lanes_per_word;
use super::scalar::bitcast;
use super::text::{Code, emit, list};
use super::{Emitted, Generator, Unsupported, unsupported};
use cubecl_ir::Elem::{self, *};
use cubecl_ir::{Access, AtomicOp, BinaryOp, Fence, Kernel, MemoryId, Results, Space, Value};

const FIELDS: [char; 4] = ['x', 'y', 'z', 'w'];

/// The built-in type that moves `count` scalars in one instruction.
pub(crate) fn vector_type(elem: Elem, count: usize) -> Emitted<String> {
    let stem = match elem {
        _ if count == 1 => return Ok(elem.to_string()),
        _ if !matches!(count, 2 | 4) || count * elem.size() > 16 => None,
        I8 => Some("char"),
        U8 | E4M3 | E5M2 => Some("uchar"),
        I32 => Some("int"),
        U32 => Some("uint"),
        I64 => Some("longlong"),
        U64 => Some("ulonglong"),
        F32 => Some("float"),
        F64 => Some("double"),
        _ => None,
    };
    match stem {
        Some(stem) => Ok(format!("{stem}{count}")),
        None => unsupported(format_args!("an access to {count} of {elem} at once")),
    }
}

/// A table is in global memory, since the constant cache serves a plane's different addresses in turn.
fn table(name: &str, contents: &[u8]) -> String {
    let word = |&word| format!("{:#x}", u32::from_le_bytes(word));
    let lines = contents.as_chunks::<4>().0.chunks(8);
    let lines = lines.map(|words| format!("    {},\n", list(words.iter().map(word))));
    format!("__device__ const __align__(16) u32 {name}[] = {{\n{}}};\n", String::from_iter(lines))
}

impl Generator<'_> {
    /// The name of a pointer to a memory's scalars.
    pub(super) fn memory(&mut self, id: MemoryId) -> String {
        self.memories.insert(id);
        Kernel::identifier(self.kernel[id].name, id)
    }

    /// Declares shared and local memory, and returns the bytes of the shared block.
    pub(super) fn declare_memories(&mut self, code: &mut Code) -> Emitted<u32> {
        let (starts, end) = self.kernel.shared_layout();
        let tiled = self.kernel.memories.iter().any(|memory| memory.swizzle != 0);
        let alignment = if tiled || !self.kernel.tensor_maps.is_empty() { 1024 } else { 16 };
        for &id in &self.memories {
            let memory = &self.kernel[id];
            let (elem, name) = (memory.elem, Kernel::identifier(memory.name, id));
            match memory.space {
                Space::Global { .. } => {}
                Space::Local(_) if let Some(contents) = &memory.contents => {
                    let words = format!("{name}_words");
                    self.prelude.declare(&words, || table(&words, contents));
                    emit!(code, "const {elem}* const {name} = (const {elem}*){words};");
                }
                Space::Local(len) => emit!(code, "{elem} {name}[{len}];"),
                Space::Shared(_) => {
                    self.prelude.declare("shared", || {
                        format!("extern __shared__ __align__({alignment}) u8 shared[];\n")
                    });
                    emit!(code, "{elem}* const {name} = ({elem}*)(shared + {});", starts[&id]);
                }
            }
        }
        end.try_into().map_err(|_| Unsupported(format!("it needs {end} bytes of shared memory")))
    }

    /// The pointer and the index of an access.
    fn address(&mut self, access: Access, width: usize) -> Emitted<(String, String)> {
        match access.guard {
            Some(_) => unsupported("a guarded access that was not legalised"),
            None => Ok(self.position(access.memory, access.index, width)),
        }
    }

    /// The scalars that an access covers, if it is to move them one by one. Local memory is never
    /// cast to another type, so that it can live in registers.
    fn scalars(&mut self, access: Access, width: usize) -> Emitted<Option<Vec<String>>> {
        let (memory, index) = self.address(access, width)?;
        Ok(match self.kernel[access.memory].space {
            _ if width == 1 => Some(vec![format!("{memory}[{index}]")]),
            Space::Local(_) => {
                Some((0..width).map(|i| format!("{memory}[{index} * {width} + {i}]")).collect())
            }
            _ => None,
        })
    }

    /// The type that a wide access moves, and the scalars in each of its fields.
    fn carrier(&self, access: Access, width: usize) -> Emitted<(String, usize)> {
        let memory = &self.kernel[access.memory];
        match lanes_per_word(memory.space, memory.elem, width) {
            Some(lanes) => Ok((vector_type(U32, width.div_ceil(lanes))?, lanes)),
            None => Ok((vector_type(memory.elem, width)?, 1)),
        }
    }

    pub(super) fn load(&mut self, access: Access, results: Results) -> Emitted {
        let width = results.count as usize;
        if let Some(scalars) = self.scalars(access, width)? {
            results.iter().zip(scalars).for_each(|(value, scalar)| self.define(value, &scalar));
            return Ok(());
        }
        let ((memory, index), (carrier, lanes)) =
            (self.address(access, width)?, self.carrier(access, width)?);
        let loaded = self.temporary("loaded");
        emit!(self.body, "const {carrier} {loaded} = ((const {carrier}*){memory})[{index}];");
        for (position, value) in results.iter().enumerate() {
            let field = match width == lanes {
                true => loaded.clone(),
                false => format!("{loaded}.{}", FIELDS[position / lanes]),
            };
            match lanes {
                1 => self.define(value, &field),
                _ => self.packing.place(value, field, (position % lanes) as u32),
            }
        }
        Ok(())
    }

    pub(super) fn store(&mut self, access: Access, values: &[Value]) -> Emitted {
        if let Some(scalars) = self.scalars(access, values.len())? {
            for (scalar, &value) in scalars.iter().zip(values) {
                let value = self.operand(value);
                emit!(self.body, "{scalar} = {value};");
            }
            return Ok(());
        }
        let ((memory, index), (carrier, lanes)) =
            (self.address(access, values.len())?, self.carrier(access, values.len())?);
        let fields = list(values.chunks(lanes).map(|field| match field {
            &[value] => self.operand(value),
            _ => self.word(field),
        }));
        emit!(self.body, "(({carrier}*){memory})[{index}] = {carrier}{{{fields}}};");
        Ok(())
    }

    pub(super) fn fence(&mut self, fence: Fence) {
        let semantics = if fence == Fence::SeqCst { "sc" } else { "acq_rel" };
        emit!(self.body, "asm volatile(\"fence.{semantics}.gpu;\" ::: \"memory\");");
    }

    pub(super) fn atomic(&mut self, op: AtomicOp, access: Access, results: Results) -> Emitted {
        let (memory, index) = self.address(access, 1)?;
        let elem = self.kernel[access.memory].elem;
        if !matches!(elem, I32 | U32 | I64 | U64 | F32) {
            return unsupported(format_args!("an atomic on {elem}"));
        }
        // CUDA declares most integer atomics for unsigned types alone.
        let bits = elem.unsigned();
        let call = |function: &str, through: Elem, operands: &[Value]| {
            let cast = if through == elem { "" } else { &format!("({through}*)") };
            let operands = list(operands.iter().map(|&v| bitcast(elem, through, &self.operand(v))));
            bitcast(through, elem, &format!("{function}({cast}{memory} + {index}, {operands})"))
        };
        // PTX defines a volatile access as a relaxed one.
        let old = match op {
            AtomicOp::Load => format!("((const volatile {elem}*){memory})[{index}]"),
            AtomicOp::Store(value) => {
                let value = self.operand(value);
                emit!(self.body, "((volatile {elem}*){memory})[{index}] = {value};");
                return Ok(());
            }
            AtomicOp::Swap(value) => call("atomicExch", bits, &[value]),
            AtomicOp::CompareSwap { expected, new } => call("atomicCAS", bits, &[expected, new]),
            AtomicOp::Update(op, value) => match (op, elem.is_int()) {
                (BinaryOp::Add, false) => call("atomicAdd", elem, &[value]),
                (BinaryOp::Add, true) => call("atomicAdd", bits, &[value]),
                (BinaryOp::Min, true) => call("atomicMin", elem, &[value]),
                (BinaryOp::Max, true) => call("atomicMax", elem, &[value]),
                (BinaryOp::And, true) => call("atomicAnd", bits, &[value]),
                (BinaryOp::Or, true) => call("atomicOr", bits, &[value]),
                (BinaryOp::Xor, true) => call("atomicXor", bits, &[value]),
                _ => return unsupported(format_args!("an atomic {op:?} on {elem}")),
            },
        };
        self.define(results.first, &old);
        Ok(())
    }
}
