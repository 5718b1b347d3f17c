//! Writes the text form.

use super::names::{function_name, method_name, step_name};
use crate::walk::contains;
use crate::*;
use std::fmt::{self, Formatter};

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_header(f)?;
        self.write_memories(f)?;
        for (id, map) in self.tensor_maps.iter().enumerate() {
            let TensorMap { binding, elem, tile, swizzle, first_word } = map;
            write!(f, "    tensor_map({id}): binding({binding}) of {elem}, tile {tile:?}, ")?;
            writeln!(f, "swizzle {swizzle}, first_word {first_word}")?;
        }
        for (id, Matrix { ident, elem, shape: [m, n, k], .. }) in self.matrices.iter().enumerate() {
            let name = self.matrix_name(MatrixId(id as u32));
            writeln!(f, "    matrix {name}: {ident:?} of {m}x{n}x{k} {elem}")?;
        }
        for (id, slot) in self.slots.iter().enumerate() {
            writeln!(f, "    slot {}: {}", self.slot_name(Slot(id as u32)), slot.elem)?;
        }
        // Stored tunings hash a legal kernel's text, which must not change when a line of Rust moves.
        if contains(&self.body, &|op| matches!(op, Op::Assert(..))) {
            for (id, FaultSite { cause, location }) in (0..).map(FaultId).zip(&self.faults) {
                writeln!(f, "    fault {id}: {cause:?} at {location}")?;
            }
        }
        for (id, site) in (0..).map(PrintId).zip(&self.prints) {
            writeln!(f, "    printer {id}: {}", if site.to_stderr { "stderr" } else { "stdout" })?;
        }
        self.write_region(f, &self.body, 4)?;
        writeln!(f, "}}")
    }
}

fn item_type(elem: Elem, width: u32) -> String {
    if width == 1 { elem.to_string() } else { format!("{elem}x{width}") }
}

fn literal(constant: Const) -> String {
    match constant.elem() {
        elem if elem.is_float() && constant.to_float().is_nan() => {
            format!("{:#x}_{elem}", constant.bits())
        }
        _ => constant.to_string(),
    }
}

// The verifier prints invalid instructions, so nothing here indexes a table.
impl Kernel {
    fn write_header(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Kernel { name, cube_dim, index, .. } = self;
        write!(f, "kernel {name}, cube_dim {cube_dim:?}, index {index}")?;
        for (attribute, number) in [("params", self.param_words), ("cluster", self.cluster)] {
            if number != 1 {
                write!(f, ", {attribute} {number}")?;
            }
        }
        f.write_str(if self.reports_faults { ", reports_faults" } else { "" })?;
        f.write_str(if self.polls_faults { ", polls_faults" } else { "" })?;
        f.write_str(" {\n")
    }

    fn write_memories(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (id, memory) in (0..).map(MemoryId).zip(&self.memories) {
            let (name, item) = (self.memory_name(id), item_type(memory.elem, memory.width));
            let items = |len: u32| len / memory.width.max(1);
            match memory.space {
                Space::Global { binding, writable } => {
                    let reference = if writable { "&mut " } else { "&" };
                    write!(f, "    binding({binding}) {name}: {reference}[{item}]")?;
                }
                Space::Shared(len) => write!(f, "    shared {name}: [{item}; {}]", items(len))?,
                Space::Local(len) => write!(f, "    local {name}: [{item}; {}]", items(len))?,
            }
            if let Some(contents) = &memory.contents {
                f.write_str(" = \"")?;
                contents.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
                f.write_str("\"")?;
            }
            f.write_str(if memory.holds_records { " of records" } else { "" })?;
            match memory.swizzle {
                0 => writeln!(f)?,
                bytes => writeln!(f, ", swizzle {bytes}")?,
            }
        }
        Ok(())
    }

    fn value_name(&self, id: Value) -> String {
        match self.values.get(id.index()) {
            Some(Variable { constant: Some(constant), .. }) => literal(*constant),
            value => Self::identifier(value.and_then(|value| value.name), id),
        }
    }

    fn slot_name(&self, id: Slot) -> String {
        Self::identifier(self.slots.get(id.index()).and_then(|slot| slot.name), id)
    }

    fn memory_name(&self, id: MemoryId) -> String {
        Self::identifier(self.memories.get(id.index()).and_then(|memory| memory.name), id)
    }

    fn matrix_name(&self, id: MatrixId) -> String {
        Self::identifier(self.matrices.get(id.index()).and_then(|matrix| matrix.name), id)
    }

    fn value_names(&self, values: impl IntoIterator<Item = Value>) -> String {
        values.into_iter().map(|value| self.value_name(value)).collect::<Vec<_>>().join(", ")
    }

    fn write_region(&self, f: &mut Formatter<'_>, region: &[Inst], indent: usize) -> fmt::Result {
        for inst in region {
            write!(f, "{:indent$}{}", "", self.line(inst))?;
            for (position, nested) in inst.op.regions().enumerate() {
                if position == 0 || !nested.is_empty() {
                    f.write_str(if position == 0 { " {\n" } else { " else {\n" })?;
                    self.write_region(f, nested, indent + 4)?;
                    write!(f, "{:indent$}}}", "")?;
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }

    /// An instruction without its regions.
    pub(crate) fn line(&self, inst: &Inst) -> String {
        let mut line = self.operation(&inst.op);
        if let Some(guard) = inst.op.access().and_then(|access| access.guard) {
            line = format!("{line} if {}", self.value_name(guard));
        }
        match (self.values.get(inst.results.first.index()), &inst.op) {
            (Some(Variable { elem, .. }), Op::For(label, ..)) => {
                format!("'{label}: for {}: {elem} in {line}", self.value_name(inst.results.first))
            }
            (Some(Variable { elem, .. }), _) if (1..=16).contains(&inst.results.count) => {
                format!("let {}: {elem} = {line}", self.value_names(inst.results.iter()))
            }
            _ => line,
        }
    }

    fn operation(&self, op: &Op) -> String {
        let mut operands = Vec::new();
        op.for_each_operand(|value| operands.push(value));
        let mut place = String::new();
        if let Some(Access { memory, index, guard }) = op.access() {
            operands.drain(..1 + usize::from(guard.is_some()));
            place = format!("{}[{}]", self.memory_name(memory), self.value_name(index));
        }
        let operands = self.value_names(operands);
        match *op {
            Op::Builtin(_) => function_name(op),
            Op::Param(word) => format!("param({word})"),
            Op::Get(slot) => self.slot_name(slot),
            Op::Set(slot, _) => format!("{} = {operands}", self.slot_name(slot)),
            Op::Load(_) => place,
            Op::Store(..) => format!("{place} = {operands}"),
            Op::Atomic(..) => format!("{place}.{}({operands})", function_name(op)),
            Op::Matrix(op) => self.matrix_operation(op, &operands),
            Op::Pipeline(ref op) => self.pipeline_operation(op),
            Op::Ptx(ref ptx) => format!("ptx {:?}({operands})", ptx.template),
            Op::Assert(_, site, _) => format!("assert({site}, {operands})"),
            Op::Print(site, _) if operands.is_empty() => format!("print({site})"),
            Op::Print(site, _) => format!("print({site}, {operands})"),
            Op::If(..) => format!("if {operands}"),
            Op::Loop(label, _) => format!("'{label}: loop"),
            Op::For(_, start, end, _) => {
                format!("{}..{}", self.value_name(start), self.value_name(end))
            }
            Op::Block(label, _) => format!("'{label}:"),
            Op::Break(label) => format!("break '{label}"),
            _ => format!("{}({operands})", function_name(op)),
        }
    }

    fn pipeline_operation(&self, op: &PipelineOp) -> String {
        let place =
            |&(memory, at)| format!("{}[{}..]", self.memory_name(memory), self.value_name(at));
        let named = op
            .accumulator
            .iter()
            .chain(&op.lhs)
            .map(|&id| self.matrix_name(id))
            .chain(op.places.iter().map(place));
        let operands = named.chain(op.operands.iter().map(|&value| self.value_name(value)));
        format!("{}({})", step_name(op.step), operands.collect::<Vec<_>>().join(", "))
    }

    fn matrix_operation(&self, op: MatrixOp, operands: &str) -> String {
        let name = |matrix| self.matrix_name(matrix);
        let place = |at: MatrixAccess| {
            let (offset, stride) = (self.value_name(at.offset), self.value_name(at.stride));
            let lines = if at.col_major { "columns" } else { "rows" };
            format!("{lines}({}[{offset}..], stride {stride})", self.memory_name(at.memory))
        };
        match op {
            MatrixOp::Fill(matrix, _) => format!("{} = fill({operands})", name(matrix)),
            MatrixOp::Load(matrix, at) => format!("{} = {}", name(matrix), place(at)),
            MatrixOp::Store(matrix, at) => format!("{} = {}", place(at), name(matrix)),
            MatrixOp::Cast { from, to } => format!("{} = cast({})", name(to), name(from)),
            MatrixOp::Copy { from, to } => format!("{} = copy({})", name(to), name(from)),
            MatrixOp::ReduceRows { how, from, to } => {
                format!("{} = reduce_rows {}({})", name(to), method_name(how), name(from))
            }
            MatrixOp::Positions { to, rows: true } => format!("{} = row_numbers", name(to)),
            MatrixOp::Positions { to, rows: false } => format!("{} = column_numbers", name(to)),
            MatrixOp::Len(matrix) => format!("{}.len()", name(matrix)),
            MatrixOp::Get(matrix, _) => format!("{}.get({operands})", name(matrix)),
            MatrixOp::Set(matrix, ..) => format!("{}.set({operands})", name(matrix)),
            MatrixOp::MulAdd { a, b, c, d } => {
                format!("{} = {} * {} + {}", name(d), name(a), name(b), name(c))
            }
        }
    }
}
