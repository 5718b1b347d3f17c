//! The grammar of PTX. What an instruction means is left to `isa`.

use super::lexer::{Tokens, integer};
use super::syntax::{
    Bounds, Function, Item, Literal, Operand, Source, Statement, Storage, Target, Variable,
};
use crate::fault::{Result, bail, ensure, fault};
use crate::number::Type;

/// Keeps nested braces from overflowing the stack.
const MAX_NESTING: u32 = 32;

pub fn parse(text: &str) -> Result<Source<'_>> {
    let mut parser = Parser { tokens: Tokens::new(text), nesting: 0 };
    parser.module().map_err(|fault| {
        let line = parser.tokens.line();
        let quoted = text.lines().nth(line as usize - 1).unwrap_or_default();
        fault.at(format_args!("line {line}: `{}`", quoted.trim()))
    })
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    nesting: u32,
}

impl<'a> Parser<'a> {
    fn module(&mut self) -> Result<Source<'a>> {
        let mut source = Source::default();
        self.tokens.expect(".version")?;
        let version = self.tokens.take()?;
        let (major, minor) = version.split_once('.').unwrap_or((version, ""));
        source.version = (integer(major)? as u32, integer(minor)? as u32);
        self.tokens.expect(".target")?;
        source.target = self.target()?;
        self.tokens.expect(".address_size")?;
        self.tokens.expect("64")?;
        while !self.tokens.peek().is_empty() {
            match self.tokens.take()? {
                ".visible" | ".extern" | ".weak" | ".common" => {}
                ".entry" => source.functions.extend(self.function(true)?),
                ".func" => source.functions.extend(self.function(false)?),
                ".section" => while self.tokens.take()? != "}" {},
                ".pragma" => while self.tokens.take()? != ";" {},
                ".global" | ".const" => source.variables.extend(self.variables(Storage::Global)?),
                ".shared" => source.variables.extend(self.variables(Storage::Shared)?),
                other => bail!(InvalidPtx, "unknown directive `{other}`"),
            }
        }
        Ok(source)
    }

    fn target(&mut self) -> Result<Target> {
        let name = self.tokens.take()?;
        let sm =
            name.strip_prefix("sm_").and_then(|sm| sm.trim_end_matches(['a', 'f']).parse().ok());
        let sm = sm.ok_or_else(|| fault!(InvalidPtx, "unknown target `{name}`"))?;
        while self.tokens.eat(",") {
            self.tokens.take()?;
        }
        Ok(Target { sm, exclusive: name.ends_with('a') })
    }

    /// Nothing, if this only declares the function.
    fn function(&mut self, is_entry: bool) -> Result<Option<Function<'a>>> {
        let results = self.parameters()?;
        let name = self.tokens.take()?;
        let parameters = self.parameters()?;
        let mut bounds = Bounds::default();
        loop {
            match self.tokens.take()? {
                ";" => return Ok(None),
                "{" => break,
                ".maxntid" => bounds.max_block = Some(self.extent()?),
                ".reqntid" => bounds.block = Some(self.extent()?),
                ".reqnctapercluster" => bounds.cluster = Some(self.extent()?),
                ".explicitcluster" => bounds.needs_cluster = true,
                ".minnctapersm" => bounds.min_resident_blocks = Some(self.tokens.count()?),
                ".maxnreg" => bounds.max_registers = Some(self.tokens.count()?),
                ".noreturn" => {}
                other => bail!(InvalidPtx, "unknown directive `{other}`"),
            }
        }
        let body = self.scope()?;
        Ok(Some(Function { name, is_entry, results, parameters, bounds, body }))
    }

    fn extent(&mut self) -> Result<[u32; 3]> {
        let mut extent = [self.tokens.count()?, 1, 1];
        for size in &mut extent[1..] {
            if self.tokens.eat(",") {
                *size = self.tokens.count()?;
            }
        }
        Ok(extent)
    }

    fn parameters(&mut self) -> Result<Vec<Variable<'a>>> {
        if !self.tokens.eat("(") {
            return Ok(Vec::new());
        }
        self.list(")", |parser| {
            parser.tokens.expect(".param")?;
            let element = parser.element()?;
            parser.variable(Storage::Parameter, element)
        })
    }

    fn variables(&mut self, storage: Storage) -> Result<Vec<Variable<'a>>> {
        let element = self.element()?;
        self.list(";", |parser| parser.variable(storage, element))
    }

    /// A declaration's type and alignment.
    fn element(&mut self) -> Result<(Type, u32)> {
        let (mut ty, mut alignment, mut is_pointer) = (None, 1, false);
        while let Some(attribute) = self.tokens.peek().strip_prefix('.') {
            self.tokens.take()?;
            match attribute {
                "ptr" => is_pointer = true,
                "global" | "shared" | "const" | "local" if is_pointer => {}
                // This one describes what the pointer points at.
                "align" if is_pointer => _ = self.tokens.count()?,
                "align" => alignment = self.tokens.count()?,
                _ if Type::named(attribute).is_some() => ty = Type::named(attribute),
                _ => bail!(InvalidPtx, "unknown attribute `.{attribute}`"),
            }
        }
        let ty = ty.ok_or_else(|| fault!(InvalidPtx, "the declaration has no type"))?;
        ensure!(
            alignment.is_power_of_two(),
            InvalidPtx,
            "alignment {alignment} is not a power of two"
        );
        Ok((ty, alignment.max(ty.bytes() as u32)))
    }

    fn variable(&mut self, storage: Storage, (ty, alignment): (Type, u32)) -> Result<Variable<'a>> {
        let name = self.tokens.take()?;
        let mut family = None;
        if self.tokens.eat("<") {
            family = Some(self.tokens.count()?);
            self.tokens.expect(">")?;
        }
        let mut bytes = ty.bytes() as u32;
        while self.tokens.eat("[") {
            let length = if self.tokens.peek() == "]" { 0 } else { self.tokens.count()? };
            bytes = bytes.saturating_mul(length);
            self.tokens.expect("]")?;
        }
        let initializer = match self.tokens.eat("=").then(|| self.operand()).transpose()? {
            Some(Operand::List(values)) => values,
            value => value.into_iter().collect(),
        };
        if bytes == 0 {
            bytes = (initializer.len() * ty.bytes()) as u32;
        }
        Ok(Variable { name, storage, ty, alignment, bytes, family, initializer })
    }

    /// The items up to the closing brace.
    fn scope(&mut self) -> Result<Vec<Item<'a>>> {
        let mut items = Vec::new();
        loop {
            let (start, line) = (self.tokens.offset(), self.tokens.line());
            let first = self.tokens.take()?;
            let storage = match first {
                ".reg" => Some(Storage::Register),
                ".param" => Some(Storage::Parameter),
                ".local" => Some(Storage::Local),
                ".shared" => Some(Storage::Shared),
                _ => None,
            };
            match (first, storage) {
                (_, Some(storage)) => {
                    items.extend(self.variables(storage)?.into_iter().map(Item::Variable));
                }
                ("}", _) => return Ok(items),
                (";", _) => {}
                ("{", _) => items.push(Item::Scope(self.nested(Self::scope)?)),
                (".pragma", _) => while self.tokens.take()? != ";" {},
                _ if self.tokens.eat(":") => items.push(self.label(first)?),
                _ => items.push(Item::Statement(self.statement(first, start, line)?)),
            }
        }
    }

    fn label(&mut self, name: &'a str) -> Result<Item<'a>> {
        Ok(match self.tokens.eat(".branchtargets") {
            true => Item::BranchTable(name, self.list(";", |parser| parser.tokens.take())?),
            false => Item::Label(name),
        })
    }

    fn statement(&mut self, mut opcode: &'a str, start: usize, line: u32) -> Result<Statement<'a>> {
        let mut guard = None;
        if opcode == "@" {
            let negated = self.tokens.eat("!");
            guard = Some((self.tokens.take()?, negated));
            opcode = self.tokens.take()?;
        }
        let mut operands = Vec::new();
        while self.tokens.peek() != ";" {
            if !operands.is_empty() {
                self.tokens.expect(",")?;
            }
            operands.push(self.operand()?);
        }
        let text = self.tokens.text_since(start);
        self.tokens.expect(";")?;
        Ok(Statement { guard, opcode, operands, text, line })
    }

    fn operand(&mut self) -> Result<Operand<'a>> {
        let list = |parser: &mut Self, end| parser.nested(|p| p.list(end, Self::operand));
        Ok(match self.tokens.take()? {
            "{" => Operand::List(list(self, "}")?),
            "(" => Operand::List(list(self, ")")?),
            "[" => Operand::Address(list(self, "]")?),
            "!" => Operand::Not(self.tokens.take()?),
            "-" => Operand::Literal(match literal(self.tokens.take()?)? {
                Literal::Integer(value) => Literal::Integer(value.wrapping_neg()),
                Literal::Single(bits) => Literal::Single(bits ^ 1 << 31),
                Literal::Double(value) => Literal::Double(-value),
            }),
            // A global variable's generic address is its global one.
            "generic" if self.tokens.eat("(") => {
                let name = self.tokens.take()?;
                self.tokens.expect(")")?;
                Operand::Name(name, self.offset()?)
            }
            text if text.starts_with(|c: char| c.is_ascii_digit()) => {
                Operand::Literal(literal(text)?)
            }
            name if self.tokens.eat("|") => Operand::Both(name, self.tokens.take()?),
            name => Operand::Name(name, self.offset()?),
        })
    }

    fn offset(&mut self) -> Result<u64> {
        let (plus, minus) = (self.tokens.eat("+"), self.tokens.eat("-"));
        let size = if plus || minus { integer(self.tokens.take()?)? } else { 0 };
        Ok(if minus { size.wrapping_neg() } else { size })
    }

    fn list<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.tokens.eat(end) {
            if !items.is_empty() {
                self.tokens.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        ensure!(self.nesting < MAX_NESTING, InvalidPtx, "brackets nest too deeply");
        self.nesting += 1;
        let result = inner(self);
        self.nesting -= 1;
        result
    }
}

fn literal(text: &str) -> Result<Literal> {
    let parsed = match text.as_bytes() {
        [b'0', b'f' | b'F', ..] => u32::from_str_radix(&text[2..], 16).ok().map(Literal::Single),
        [b'0', b'd' | b'D', ..] => {
            u64::from_str_radix(&text[2..], 16).ok().map(f64::from_bits).map(Literal::Double)
        }
        _ if text.contains('.') => text.parse().ok().map(Literal::Double),
        _ => Some(Literal::Integer(integer(text)?)),
    };
    parsed.ok_or_else(|| fault!(InvalidPtx, "expected a number, found `{text}`"))
}
