//! Reads the text form. It checks syntax and names, and leaves types and scopes to the verifier.

mod declarations;
mod instructions;
mod line;

use crate::*;
use line::{Line, Name};
use rustc_hash::FxHashSet;

/// Why a text is not a kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ParseError {
    /// The line, from 1.
    pub line: u32,
    /// What is wrong there.
    pub cause: String,
}

/// The error is a cause, to which [`Kernel::from_str`](std::str::FromStr) adds the line.
type Parsed<T = ()> = Result<T, String>;

/// The file that a parsed instruction's [`Location`] names, with its line in the text.
const FILE: &str = "text";

struct Parser {
    b: Builder,
    defined: FxHashSet<Value>,
    /// The instructions whose regions are being read, outermost first.
    open: Vec<Open>,
    is_finished: bool,
}

struct Open {
    inst: Inst,
    is_in_else: bool,
}

impl std::str::FromStr for Kernel {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lines = text.lines().map(str::trim).zip(1..);
        let mut lines = lines.filter(|(text, _)| !text.is_empty() && !text.starts_with("//"));
        let at = |line| move |cause| ParseError { line, cause };
        let (header, mut last) = lines.next().unwrap_or(("", 1));
        let mut kernel = declarations::header(header).map_err(at(last))?;
        // Values keep their numbers, so constants must be numbered after them all.
        for _ in 0..line::value_count(text) {
            kernel.new_value(Elem::U32);
        }
        let (b, defined, open) = (Builder::new(kernel), FxHashSet::default(), Vec::new());
        let mut parser = Parser { b, defined, open, is_finished: false };
        for (text, line) in lines {
            (parser.b.location, last) = (Location { file: FILE, line }, line);
            parser.line(&mut Line::new(text)).map_err(at(line))?;
        }
        if !parser.is_finished {
            return Err(at(last)("the text ends before the kernel's `}`".into()));
        }
        Ok(parser.b.finish())
    }
}

impl Parser {
    fn line(&mut self, line: &mut Line) -> Parsed {
        if self.is_finished {
            return Err("the kernel has already ended".into());
        }
        if line.eat("}") {
            self.close(line)?;
        } else if !declarations::declare(&mut self.b.kernel, line)? {
            self.statement(line)?;
        }
        line.end()
    }

    fn statement(&mut self, line: &mut Line) -> Parsed {
        let (op, results) = if line.eat("let") {
            let names = line.separated(|line| line.name('v'))?;
            let elem = line.after(":")?.elem()?;
            (self.operation(line.after("=")?)?, self.define(&names, elem)?)
        } else if line.eat("if") {
            (Op::If(self.value(line)?, Region::new(), Region::new()), Results::NONE)
        } else if line.eat("break") {
            (Op::Break(self.label(line)?), Results::NONE)
        } else if line.starts_with("'") {
            self.labelled(line)?
        } else {
            (self.operation(line)?, Results::NONE)
        };
        if op.regions().next().is_none() {
            self.b.push_defining(op, results);
            return Ok(());
        }
        line.after("{")?;
        if self.open.len() == MAX_DEPTH {
            return Err(format!("regions nest deeper than the limit of {MAX_DEPTH}"));
        }
        let inst = self.b.kernel.new_inst(op, results, self.b.location);
        self.open.push(Open { inst, is_in_else: false });
        self.b.open();
        Ok(())
    }

    /// A loop or a block, with an empty region.
    fn labelled(&mut self, line: &mut Line) -> Parsed<(Op, Results)> {
        let label = self.label(line)?;
        if !line.after(":")?.eat("for") {
            let op = if line.eat("loop") { Op::Loop } else { Op::Block };
            return Ok((op(label, Region::new()), Results::NONE));
        }
        let (counter, elem) = (line.name('v')?, line.after(":")?.elem()?);
        let (start, end) = (self.value(line.after("in")?)?, self.value(line.after("..")?)?);
        Ok((Op::For(label, start, end, Region::new()), self.define(&[counter], elem)?))
    }

    /// Reads what follows a `}`.
    fn close(&mut self, line: &mut Line) -> Parsed {
        let Some(Open { mut inst, is_in_else }) = self.open.pop() else {
            self.is_finished = true;
            return Ok(());
        };
        if let Some(region) = inst.op.regions_mut().nth(is_in_else.into()) {
            *region = self.b.close();
        }
        if matches!(inst.op, Op::If(..)) && !is_in_else && line.eat("else") {
            line.after("{")?;
            self.open.push(Open { inst, is_in_else: true });
            self.b.open();
        } else {
            self.b.extend([inst]);
        }
        Ok(())
    }

    fn define(&mut self, names: &[Name], elem: Elem) -> Parsed<Results> {
        let results = Results { first: Value(names[0].id), count: names.len() as u32 };
        for (value, name) in results.iter().zip(names) {
            if name.id != value.0 {
                return Err("an instruction's results must be numbered consecutively".into());
            } else if !self.defined.insert(value) {
                return Err(format!("`{value}` is defined twice"));
            }
            self.b.kernel[value] = Variable { elem, constant: None, name: name.rust };
        }
        Ok(results)
    }

    fn label(&mut self, line: &mut Line) -> Parsed<Label> {
        let id = line.after("'")?.name('l')?.id;
        self.b.kernel.labels = self.b.kernel.labels.max(id + 1);
        Ok(Label(id))
    }

    /// A constant, or a value that an earlier line defines.
    fn value(&mut self, line: &mut Line) -> Parsed<Value> {
        if line.kind() != Some('v') {
            return Ok(self.b.constant(line.constant()?));
        }
        let value = Value(line.name('v')?.id);
        self.defined.get(&value).copied().ok_or_else(|| format!("`{value}` is not defined"))
    }
}
