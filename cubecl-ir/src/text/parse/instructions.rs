//! The operations that have no regions.

use super::line::Line;
use super::{Parsed, Parser};
use crate::text::names;
use crate::*;

const PARENTHESES: [&str; 2] = ["(", ")"];

/// The id of an entry in a table that has `count`.
fn declared(line: &mut Line, kind: char, count: usize) -> Parsed<u32> {
    match line.name(kind)?.id {
        id if (id as usize) < count => Ok(id),
        id => Err(format!("`{kind}{id}` is not declared")),
    }
}

/// Gives `op` its operands, in the order of [`Op::for_each_operand`], after `implied` that the
/// text does not list among them.
fn with_operands(mut op: Op, implied: &[Value], listed: Vec<Value>) -> Parsed<Op> {
    let (mut wanted, found) = (0, listed.len());
    let mut operands = implied.iter().copied().chain(listed);
    op.for_each_operand_mut(|operand| {
        wanted += 1;
        *operand = operands.next().unwrap_or(*operand);
    });
    match wanted - implied.len() {
        wanted if wanted == found => Ok(op),
        wanted => Err(format!("the operation takes {wanted} operands, not {found}")),
    }
}

impl Parser {
    pub(super) fn operation(&mut self, line: &mut Line) -> Parsed<Op> {
        let mut op = match line.kind() {
            Some('s') => {
                let slot = Slot(declared(line, 's', self.b.kernel.slots.len())?);
                if line.eat("=") { Op::Set(slot, self.value(line)?) } else { Op::Get(slot) }
            }
            Some('m') => self.access(line)?,
            Some('x') => self.matrix_operation(line)?,
            _ if line.starts_with("rows") || line.starts_with("columns") => {
                let at = self.matrix_access(line)?;
                Op::Matrix(MatrixOp::Store(self.matrix(line.after("=")?)?, at))
            }
            _ => self.call(line)?,
        };
        if let Some(access) = op.access_mut()
            && line.eat("if")
        {
            access.guard = Some(self.value(line)?);
        }
        Ok(op)
    }

    fn arguments(&mut self, line: &mut Line) -> Parsed<Vec<Value>> {
        line.list(PARENTHESES, |line| self.value(line))
    }

    fn memory(&self, line: &mut Line) -> Parsed<MemoryId> {
        declared(line, 'm', self.b.kernel.memories.len()).map(MemoryId)
    }

    fn matrix(&self, line: &mut Line) -> Parsed<MatrixId> {
        declared(line, 'x', self.b.kernel.matrices.len()).map(MatrixId)
    }

    /// A memory from a position on, such as `m0[v1..]`.
    fn place(&mut self, line: &mut Line) -> Parsed<(MemoryId, Value)> {
        let place = (self.memory(line)?, self.value(line.after("[")?)?);
        line.after("..")?.after("]").and(Ok(place))
    }

    fn access(&mut self, line: &mut Line) -> Parsed<Op> {
        let (memory, index) = (self.memory(line)?, self.value(line.after("[")?)?);
        let access = Access { memory, index, guard: None };
        if line.after("]")?.eat("=") {
            return Ok(Op::Store(access, line.separated(|line| self.value(line))?));
        } else if !line.eat(".") {
            return Ok(Op::Load(access));
        }
        let atomic = line.read("an atomic operation", |name| match names::function(name)? {
            Op::Atomic(op, _) => Some(op),
            _ => None,
        })?;
        with_operands(Op::Atomic(atomic, access), &[index], self.arguments(line)?)
    }

    fn call(&mut self, line: &mut Line) -> Parsed<Op> {
        let name = line.read("an instruction", Some)?;
        match (name, names::function(name)) {
            ("param", _) => Ok(Op::Param(line.argument()?)),
            ("assert", _) => {
                let (site, operands) = self.site(line, 'f', self.b.kernel.faults.len())?;
                match operands[..] {
                    [holds] => Ok(Op::Assert(holds, FaultId(site), None)),
                    [holds, index, len] => Ok(Op::Assert(holds, FaultId(site), Some([index, len]))),
                    _ => {
                        Err("`assert` takes a condition, and perhaps an index and a length".into())
                    }
                }
            }
            ("ptx", _) => {
                let (template, inputs) = (line.string()?, self.arguments(line)?);
                Ok(Op::Ptx(Box::new(Ptx { template, inputs })))
            }
            ("print", _) => {
                let (site, operands) = self.site(line, 'p', self.b.kernel.prints.len())?;
                Ok(Op::Print(PrintId(site), operands))
            }
            (_, Some(builtin @ Op::Builtin(_))) => Ok(builtin),
            (_, Some(Op::Atomic(..))) => Err(format!("`{name}` is a method of a memory's item")),
            (_, Some(op)) => with_operands(op, &[], self.arguments(line)?),
            (_, None) => self.pipeline_operation(name, line),
        }
    }

    /// Arguments of which the first is a site.
    fn site(&mut self, line: &mut Line, kind: char, count: usize) -> Parsed<(u32, Vec<Value>)> {
        let (site, mut operands) = (declared(line.after("(")?, kind, count)?, Vec::new());
        while line.eat(",") {
            operands.push(self.value(line)?);
        }
        line.after(")").and(Ok((site, operands)))
    }

    fn pipeline_operation(&mut self, name: &str, line: &mut Line) -> Parsed<Op> {
        let immediates = match line.starts_with("<") {
            true => line.list(["<", ">"], |line| line.read("an immediate", Some))?,
            false => Vec::new(),
        };
        let step = names::step(name, &immediates).ok_or_else(|| match immediates[..] {
            [] => format!("`{name}` is not an operation"),
            _ => format!("`{name}<{}>` is not an operation", immediates.join(", ")),
        })?;
        let mut op = PipelineOp {
            step,
            places: Vec::new(),
            operands: Vec::new(),
            accumulator: None,
            lhs: None,
        };
        line.list(PARENTHESES, |line| {
            match line.kind() {
                Some('x') if op.accumulator.is_some() => op.lhs = Some(self.matrix(line)?),
                Some('x') => op.accumulator = Some(self.matrix(line)?),
                Some('m') => op.places.push(self.place(line)?),
                _ => op.operands.push(self.value(line)?),
            }
            Ok(())
        })?;
        Ok(Op::Pipeline(Box::new(op)))
    }

    /// An operation that starts with a matrix.
    fn matrix_operation(&mut self, line: &mut Line) -> Parsed<Op> {
        let (to, x) = (self.matrix(line)?, Value(0));
        if line.eat(".") {
            let op = line.read("`len`, `get` or `set`", |name| match name {
                "len" => Some(MatrixOp::Len(to)),
                "get" => Some(MatrixOp::Get(to, x)),
                "set" => Some(MatrixOp::Set(to, x, x)),
                _ => None,
            })?;
            return with_operands(Op::Matrix(op), &[], self.arguments(line)?);
        } else if line.after("=")?.eat("fill") {
            return with_operands(Op::Matrix(MatrixOp::Fill(to, x)), &[], self.arguments(line)?);
        }
        let source = |line: &mut Line| {
            let from = self.matrix(line.after("(")?)?;
            line.after(")").and(Ok(from))
        };
        Ok(Op::Matrix(if line.eat("cast") {
            MatrixOp::Cast { from: source(line)?, to }
        } else if line.eat("copy") {
            MatrixOp::Copy { from: source(line)?, to }
        } else if line.eat("reduce_rows") {
            let how = line.read("a reduction", |name| {
                Reduction::ALL.iter().copied().find(|&how| names::method_name(how) == name)
            })?;
            MatrixOp::ReduceRows { how, from: source(line)?, to }
        } else if line.eat("row_numbers") {
            MatrixOp::Positions { to, rows: true }
        } else if line.eat("column_numbers") {
            MatrixOp::Positions { to, rows: false }
        } else if line.kind() == Some('x') {
            let (a, b) = (self.matrix(line)?, self.matrix(line.after("*")?)?);
            MatrixOp::MulAdd { a, b, c: self.matrix(line.after("+")?)?, d: to }
        } else {
            MatrixOp::Load(to, self.matrix_access(line)?)
        }))
    }

    fn matrix_access(&mut self, line: &mut Line) -> Parsed<MatrixAccess> {
        let col_major = line.eat("columns") || line.after("rows").and(Ok(false))?;
        let (memory, offset) = self.place(line.after("(")?)?;
        let stride = self.value(line.after(",")?.after("stride")?)?;
        line.after(")").and(Ok(MatrixAccess { memory, offset, stride, col_major }))
    }
}
