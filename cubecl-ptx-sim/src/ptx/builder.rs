//! Resolves names, lays out memory and inlines calls, to make a [`Kernel`] of an entry.

use std::collections::HashMap;

use super::reconvergence;
use super::syntax::{Function, Item, Operand, Source, Statement, Storage, Target, Variable};
use crate::chip::Chip;
use crate::fault::{Result, bail, ensure, fault};
use crate::isa::{self, Decoded};
use crate::kernel::{Flow, Instruction, Kernel, Label};
use crate::machine::{POISON, Reg, SHARED_BASE, Special};
use crate::number::Type;

const MAX_CALL_DEPTH: usize = 16;
const MAX_INSTRUCTIONS: usize = 1 << 20;

/// What a name's value is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Home {
    Register,
    ReadOnly,
    /// An address. The parameters of calls live in local memory too.
    Local,
    Parameter,
    Shared,
    Global,
}

#[derive(Default)]
struct Scope<'a> {
    values: HashMap<&'a str, (Reg, Home)>,
    /// Declarations like `%r<8>`, whose members get a register when they are first used.
    families: HashMap<&'a str, u32>,
    /// The names, or the families, that are declared `.pred`.
    predicates: Vec<&'a str>,
    labels: HashMap<&'a str, Label>,
    tables: HashMap<&'a str, &'a [&'a str]>,
}

pub struct Builder<'a> {
    source: &'a Source<'a>,
    addresses: &'a HashMap<&'a str, u64>,
    kernel: Kernel,
    scopes: Vec<Scope<'a>>,
    /// Module variables and special registers that have been used.
    outermost: HashMap<&'a str, (Reg, Home)>,
    constants: HashMap<u64, Reg>,
    /// Keyed by declaration, so that a function inlined twice has its shared variables once.
    shared: HashMap<*const Variable<'a>, Reg>,
    dynamic_shared: Reg,
    dynamic_alignment: u32,
    carry: Reg,
    local_top: u32,
    /// Where each call that is being inlined returns to.
    returns: Vec<Label>,
    /// For each instruction: where it may jump, and whether it may go on to the next.
    exits: Vec<(Vec<Label>, bool)>,
}

/// `addresses` says where the module's global variables were allocated.
pub fn build<'a>(
    source: &'a Source<'a>,
    addresses: &'a HashMap<&'a str, u64>,
    entry: &'a Function<'a>,
) -> Result<Kernel> {
    let mut builder = Builder {
        source,
        addresses,
        kernel: Kernel {
            name: entry.name.to_owned(),
            target: source.target.sm,
            bounds: entry.bounds,
            registers: vec![0; 2],
            ..Kernel::default()
        },
        scopes: Vec::new(),
        outermost: HashMap::new(),
        constants: HashMap::new(),
        shared: HashMap::new(),
        dynamic_shared: Reg(0),
        dynamic_alignment: 16,
        carry: Reg(1),
        local_top: 0,
        returns: Vec::new(),
        exits: Vec::new(),
    };
    let built = builder.entry(entry).and_then(|()| builder.finish());
    built.map_err(|fault| fault.at(format_args!("kernel `{}`", entry.name)))
}

fn family_of(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// Reserves room for `variable` at the end of a space of `limit` bytes.
fn reserve(top: &mut u32, variable: &Variable, limit: u32) -> Result<u32> {
    let start = u64::from(*top).next_multiple_of(variable.alignment.into());
    let end = start + u64::from(variable.bytes);
    ensure!(
        end <= limit.into(),
        InvalidPtx,
        "`{}` does not fit in its memory space",
        variable.name
    );
    *top = end as u32;
    Ok(start as u32)
}

impl<'a> Builder<'a> {
    fn entry(&mut self, entry: &'a Function<'a>) -> Result<()> {
        let (mut scope, mut top) = (Scope::default(), 0);
        for parameter in &entry.parameters {
            let start = reserve(&mut top, parameter, Chip::MAX_PARAMETER_BYTES)?;
            self.kernel.parameters.push(start as usize..top as usize);
            scope.values.insert(parameter.name, (self.constant(start.into()), Home::Parameter));
        }
        self.scope(scope, &entry.body)?;
        let exit = Decoded::new(Box::new(|_, _| Ok(Flow::Exit)));
        self.push(Decoded { falls_through: false, ..exit }, None, "the end of the kernel".into());
        Ok(())
    }

    fn finish(mut self) -> Result<Kernel> {
        let dynamic =
            (SHARED_BASE + self.kernel.static_shared).next_multiple_of(self.dynamic_alignment);
        self.kernel.static_shared = dynamic - SHARED_BASE;
        self.kernel.registers[self.dynamic_shared.index()] = dynamic.into();
        let successors = self.exits.iter().enumerate().map(|(index, (labels, falls_through))| {
            let jumps = labels.iter().map(|label| self.kernel.labels[label.0 as usize]);
            jumps.chain(falls_through.then_some(index + 1)).collect()
        });
        self.kernel.ranks = reconvergence::ranks(&successors.collect::<Vec<_>>());
        Ok(self.kernel)
    }

    fn scope(&mut self, mut scope: Scope<'a>, items: &'a [Item<'a>]) -> Result<()> {
        let local_top = self.local_top;
        for item in items {
            match item {
                Item::Label(name) => {
                    let earlier = scope.labels.insert(name, self.new_label());
                    ensure!(earlier.is_none(), InvalidPtx, "label `{name}` is defined twice");
                }
                Item::Variable(Variable { name, ty: Type::PRED, .. }) => {
                    scope.predicates.push(name)
                }
                Item::BranchTable(name, labels) => _ = scope.tables.insert(name, labels),
                _ => {}
            }
        }
        let depth = self.scopes.len();
        self.scopes.push(scope);
        for item in items {
            match item {
                Item::Variable(Variable { name, family: Some(count), .. }) => {
                    self.scopes[depth].families.insert(name, *count);
                }
                Item::Variable(variable) => {
                    let value = self.declare(variable)?;
                    self.scopes[depth].values.insert(variable.name, value);
                }
                Item::Label(name) => self.bind(self.label(name)?),
                Item::BranchTable(..) => {}
                Item::Statement(statement) => self.statement(statement)?,
                Item::Scope(items) => self.scope(Scope::default(), items)?,
            }
        }
        self.scopes.pop();
        self.local_top = local_top;
        Ok(())
    }

    fn declare(&mut self, variable: &'a Variable<'a>) -> Result<(Reg, Home)> {
        Ok(match variable.storage {
            Storage::Register => (self.new_register(), Home::Register),
            Storage::Local | Storage::Parameter => {
                let start = reserve(&mut self.local_top, variable, Chip::MAX_LOCAL)?;
                self.kernel.local_bytes = self.kernel.local_bytes.max(self.local_top);
                (self.constant(start.into()), Home::Local)
            }
            Storage::Shared if variable.bytes == 0 => {
                self.dynamic_alignment = self.dynamic_alignment.max(variable.alignment);
                (self.dynamic_shared, Home::Shared)
            }
            Storage::Shared => (self.static_shared(variable)?, Home::Shared),
            Storage::Global => {
                self.kernel.has_globals = true;
                (self.constant(self.addresses[variable.name]), Home::Global)
            }
        })
    }

    fn static_shared(&mut self, variable: &'a Variable<'a>) -> Result<Reg> {
        if let Some(&address) = self.shared.get(&std::ptr::from_ref(variable)) {
            return Ok(address);
        }
        let start = reserve(&mut self.kernel.static_shared, variable, Chip::DEFAULT_SHARED)?;
        let address = self.constant((SHARED_BASE + start).into());
        self.shared.insert(variable, address);
        Ok(address)
    }

    fn statement(&mut self, statement: &'a Statement<'a>) -> Result<()> {
        let words: Vec<_> = statement.text.split_whitespace().collect();
        let quote = format!("line {}: `{}`", statement.line, words.join(" "));
        self.translate(statement, &quote).map_err(|fault| fault.at(quote))
    }

    fn translate(&mut self, statement: &'a Statement<'a>, quote: &str) -> Result<()> {
        ensure!(self.kernel.code.len() < MAX_INSTRUCTIONS, InvalidPtx, "the kernel is too long");
        let guard = match statement.guard {
            Some((name, negated)) => Some((self.value(name)?.0, negated)),
            None => None,
        };
        if matches!(statement.opcode, "call" | "call.uni") {
            return self.inline_call(&statement.operands, guard, quote);
        }
        for decoded in isa::decode(self, statement)? {
            self.push(decoded, guard, quote.to_owned());
        }
        Ok(())
    }

    fn inline_call(
        &mut self,
        operands: &'a [Operand<'a>],
        guard: Option<(Reg, bool)>,
        quote: &str,
    ) -> Result<()> {
        use Operand::{List, Name};
        let (results, name, arguments): (&[_], _, &[_]) = match operands {
            [List(results), Name(name, _), List(arguments)] => (results, name, arguments),
            [List(results), Name(name, _)] => (results, name, &[]),
            [Name(name, _), List(arguments)] => (&[], name, arguments),
            [Name(name, _)] => (&[], name, &[]),
            _ => bail!(InvalidPtx, "only direct calls are simulated"),
        };
        let Some(callee) = self.source.functions.iter().find(|f| f.name == *name && !f.is_entry)
        else {
            bail!(InvalidPtx, "the module does not define function `{name}`");
        };
        ensure!(self.returns.len() < MAX_CALL_DEPTH, InvalidPtx, "recursion is not simulated");
        ensure!(
            (results.len(), arguments.len()) == (callee.results.len(), callee.parameters.len()),
            InvalidPtx,
            "the call does not match the parameters of `{name}`"
        );
        let mut scope = Scope::default();
        let declared = callee.results.iter().chain(&callee.parameters);
        for (parameter, argument) in declared.zip(results.iter().chain(arguments)) {
            let value = match argument {
                Name(name, 0) => Some(self.value(name)?).filter(|value| value.1 == Home::Local),
                _ => None,
            };
            let value =
                value.ok_or_else(|| fault!(InvalidPtx, "arguments must be `.param` variables"))?;
            scope.values.insert(parameter.name, value);
        }
        let end = self.new_label();
        if let Some((predicate, negated)) = guard {
            let skip = Decoded::new(Box::new(move |_, lanes| Ok(Flow::Jump(lanes, end))));
            self.push(
                Decoded { jumps: vec![end], ..skip },
                Some((predicate, !negated)),
                quote.into(),
            );
        }
        let callers = std::mem::take(&mut self.scopes);
        self.returns.push(end);
        self.scope(scope, &callee.body)?;
        self.returns.pop();
        self.scopes = callers;
        self.bind(end);
        Ok(())
    }

    fn push(&mut self, decoded: Decoded, guard: Option<(Reg, bool)>, quote: String) {
        let Decoded { action, registers, reach, jumps, falls_through } = decoded;
        self.exits.push((jumps, falls_through || guard.is_some()));
        self.kernel.code.push(Instruction { action, guard, registers, reach, quote });
    }

    fn new_label(&mut self) -> Label {
        self.kernel.labels.push(0);
        Label(self.kernel.labels.len() as u32 - 1)
    }

    fn bind(&mut self, label: Label) {
        self.kernel.labels[label.0 as usize] = self.kernel.code.len();
    }

    pub fn new_register(&mut self) -> Reg {
        self.kernel.registers.push(POISON);
        Reg(self.kernel.registers.len() as u32 - 1)
    }

    pub fn constant(&mut self, bits: u64) -> Reg {
        let registers = &mut self.kernel.registers;
        *self.constants.entry(bits).or_insert_with(|| {
            registers.push(bits);
            Reg(registers.len() as u32 - 1)
        })
    }

    pub fn value(&mut self, name: &'a str) -> Result<(Reg, Home)> {
        let stem = family_of(name);
        let member = name[stem.len()..].parse().unwrap_or(u32::MAX);
        for depth in (0..self.scopes.len()).rev() {
            if let Some(&value) = self.scopes[depth].values.get(name) {
                return Ok(value);
            }
            if self.scopes[depth].families.get(stem).is_some_and(|&count| member < count) {
                let value = (self.new_register(), Home::Register);
                self.scopes[depth].values.insert(name, value);
                return Ok(value);
            }
        }
        if let Some(&value) = self.outermost.get(name) {
            return Ok(value);
        }
        let value = if let Some(variable) = self.source.variables.iter().find(|v| v.name == name) {
            self.declare(variable)?
        } else if let Some(special) = Special::named(name, self.source.target.sm) {
            let register = self.new_register();
            self.kernel.specials.push((register, special));
            (register, Home::ReadOnly)
        } else {
            bail!(InvalidPtx, "unknown name `{name}`");
        };
        self.outermost.insert(name, value);
        Ok(value)
    }

    pub fn is_predicate(&self, name: &str) -> bool {
        let mut predicates = self.scopes.iter().flat_map(|scope| &scope.predicates);
        predicates.any(|&declared| declared == name || declared == family_of(name))
    }

    pub fn label(&self, name: &str) -> Result<Label> {
        let label = self.scopes.iter().rev().find_map(|scope| scope.labels.get(name));
        label.copied().ok_or_else(|| fault!(InvalidPtx, "unknown label `{name}`"))
    }

    pub fn branch_table(&self, name: &str) -> Result<Vec<Label>> {
        let table = self.scopes.iter().rev().find_map(|scope| scope.tables.get(name));
        let table = table.ok_or_else(|| fault!(InvalidPtx, "unknown branch table `{name}`"))?;
        table.iter().map(|name| self.label(name)).collect()
    }

    /// Where `ret` goes, unless it ends the thread.
    pub fn return_label(&self) -> Option<Label> {
        self.returns.last().copied()
    }

    /// The hidden register behind `add.cc` and `addc`.
    pub fn carry(&self) -> Reg {
        self.carry
    }

    pub fn target(&self) -> Target {
        self.source.target
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }
}
