//! The text form of a kernel, which is for people to read.

use crate::*;
use std::fmt::{self, Debug, Formatter};

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Kernel { name, cube_dim, index, .. } = self;
        writeln!(f, "kernel {name}, cube_dim {cube_dim:?}, index {index} {{")?;
        for (id, memory) in self.memories.iter().enumerate() {
            let name = self.memory_name(MemoryId(id as u32));
            let item = item_type(memory.elem, memory.width);
            let items = |len: u32| len / memory.width.max(1);
            match memory.space {
                Space::Global { binding, writable } => {
                    let reference = if writable { "&mut " } else { "&" };
                    writeln!(f, "    binding({binding}) {name}: {reference}[{item}]")?;
                }
                Space::Shared(len) => writeln!(f, "    shared {name}: [{item}; {}]", items(len))?,
                Space::Local(len) => writeln!(f, "    local {name}: [{item}; {}]", items(len))?,
            }
        }
        for (id, Matrix { ident, elem, shape: [m, n, k], .. }) in self.matrices.iter().enumerate() {
            let name = self.matrix_name(MatrixId(id as u32));
            writeln!(f, "    matrix {name}: {ident:?} of {m}x{n}x{k} {elem}")?;
        }
        for (id, slot) in self.slots.iter().enumerate() {
            writeln!(f, "    slot {}: {}", self.slot_name(Slot(id as u32)), slot.elem)?;
        }
        self.write_region(f, &self.body, 4)?;
        writeln!(f, "}}")
    }
}

fn item_type(elem: Elem, width: u32) -> String {
    if width == 1 { elem.to_string() } else { format!("{elem}x{width}") }
}

/// The name of an enum's variant as Rust spells a method: `CountOnes` is `count_ones`.
pub(crate) fn method_name(variant: impl Debug) -> String {
    let mut name = String::new();
    for letter in format!("{variant:?}").chars().take_while(char::is_ascii_alphanumeric) {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

// The verifier prints invalid instructions, so nothing here indexes a table.
impl Kernel {
    fn value_name(&self, id: Value) -> String {
        match self.values.get(id.index()) {
            Some(Variable { constant: Some(constant), .. }) => constant.to_string(),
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
        match self.values.get(inst.results.first.index()) {
            Some(Variable { elem, .. }) if (1..=16).contains(&inst.results.count) => {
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
        let function = match *op {
            Op::Builtin(builtin @ (Builtin::UnitPos(axis) | Builtin::CubePos(axis))) => {
                return format!("{}_{axis:?}", method_name(builtin).to_uppercase());
            }
            Op::Builtin(builtin) => return method_name(builtin).to_uppercase(),
            Op::Param(word) => return format!("param({word})"),
            Op::Get(slot) => return self.slot_name(slot),
            Op::Set(slot, _) => return format!("{} = {operands}", self.slot_name(slot)),
            Op::Load(_) => return place,
            Op::Store(..) => return format!("{place} = {operands}"),
            Op::Atomic(AtomicOp::Load, _) => return format!("{place}.atomic_load()"),
            Op::Atomic(AtomicOp::Update(op, _), _) => format!("{place}.atomic_{}", method_name(op)),
            Op::Atomic(op, _) => format!("{place}.atomic_{}", method_name(op)),
            Op::Matrix(op) => return self.matrix_operation(op, &operands),
            Op::Pipeline(ref op) => return self.pipeline_operation(op),
            Op::Assert(_, id, _) => {
                let Some(site) = self.faults.get(id.index()) else { return format!("assert {id}") };
                return format!("assert({operands}, {:?}) at {}", site.cause, site.location);
            }
            Op::If(..) => return format!("if {operands}"),
            Op::Loop(label, _) => return format!("'{label}: loop"),
            Op::Block(label, _) => return format!("'{label}:"),
            Op::Break(label) => return format!("break '{label}"),
            Op::Unary(op, _) => method_name(op),
            Op::Binary(op, ..) => method_name(op),
            Op::FastUnary(op, _) => format!("fast_{}", method_name(op)),
            Op::FastBinary(op, ..) => format!("fast_{}", method_name(op)),
            Op::Print(site, _) => format!("print_{site}"),
            Op::Compare(op, ..) => method_name(op),
            Op::Fma(..) | Op::Select(..) | Op::Cast(_) | Op::Bitcast(_) => method_name(op),
            Op::Barrier(barrier) => format!("sync_{}", method_name(barrier)),
            Op::Plane(
                op @ (PlaneOp::Reduce(how, _)
                | PlaneOp::InclusiveScan(how, _)
                | PlaneOp::ExclusiveScan(how, _)),
            ) => format!("plane_{}_{}", method_name(op), method_name(how)),
            Op::Plane(op) => format!("plane_{}", method_name(op)),
        };
        format!("{function}({operands})")
    }

    fn pipeline_operation(&self, op: &PipelineOp) -> String {
        let place =
            |&(memory, at)| format!("{}[{}..]", self.memory_name(memory), self.value_name(at));
        let named = op
            .accumulator
            .iter()
            .map(|&id| self.matrix_name(id))
            .chain(op.places.iter().map(place));
        let operands = named.chain(op.operands.iter().map(|&value| self.value_name(value)));
        format!("{:?} [{}]", op.step, operands.collect::<Vec<_>>().join(", "))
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
            MatrixOp::Len(matrix) => format!("{}.len()", name(matrix)),
            MatrixOp::Get(matrix, _) => format!("{}.get({operands})", name(matrix)),
            MatrixOp::Set(matrix, ..) => format!("{}.set({operands})", name(matrix)),
            MatrixOp::MulAdd { a, b, c, d } => {
                format!("{} = {} * {} + {}", name(d), name(a), name(b), name(c))
            }
        }
    }
}
