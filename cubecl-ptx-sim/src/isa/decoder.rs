//! Hands out one instruction's modifiers and operands, and checks that all were used.

use super::{Decoded, lanewise};
use crate::fault::{Result, bail, ensure, fault};
use crate::kernel::{Action, Label};
use crate::machine::{Context, Place, Reg, Row, Space};
use crate::number::Type;
use crate::ptx::syntax::{Literal, Operand, Statement};
use crate::ptx::{Builder, Home};

const SPACES: &[(&str, Space)] = &[
    ("global", Space::Global),
    ("const", Space::Global),
    ("shared", Space::Shared),
    ("shared::cta", Space::Shared),
    ("shared::cluster", Space::ClusterShared),
    ("local", Space::Local),
    ("param", Space::Parameter),
    ("param::entry", Space::Parameter),
    ("param::func", Space::Parameter),
];

/// Simulated memory is sequentially consistent, which satisfies every order and scope.
const ORDERS_AND_SCOPES: &[&str] =
    &["weak", "relaxed", "acquire", "release", "acq_rel", "sc", "cta", "cluster", "gpu", "sys"];

#[derive(Clone, Copy)]
pub struct Address {
    pub space: Space,
    base: Reg,
    offset: u64,
}

impl Address {
    #[inline]
    pub fn row(self, cx: &Context) -> Row {
        let mut row = cx.warp[self.base];
        row.iter_mut().for_each(|base| *base = base.wrapping_add(self.offset));
        row
    }

    #[inline(always)]
    pub fn value(self, cx: &Context, lane: usize) -> u64 {
        cx.warp[self.base][lane].wrapping_add(self.offset)
    }

    #[inline(always)]
    pub fn locate(self, cx: &Context, lane: usize, alignment: usize) -> Result<Place> {
        cx.locate(self.space, self.value(cx, lane), alignment)
    }

    /// The block's rank and the address within it.
    pub fn shared(self, cx: &Context, lane: usize, alignment: usize) -> Result<(usize, u32)> {
        cx.locate_shared(self.space, self.value(cx, lane), alignment)
    }

    /// An address in the thread's own block.
    pub fn own_shared(self, cx: &Context, lane: usize, alignment: usize) -> Result<u32> {
        let (rank, address) = self.shared(cx, lane, alignment)?;
        ensure!(
            rank == cx.warp.rank,
            OutOfRange,
            "this instruction cannot reach another block's memory"
        );
        Ok(address)
    }
}

pub struct Decoder<'b, 'a> {
    pub builder: &'b mut Builder<'a>,
    pub name: &'a str,
    modifiers: Vec<&'a str>,
    operands: &'a [Operand<'a>],
    preludes: Vec<Decoded>,
    /// Every register that has been handed out.
    pub touched: Vec<Reg>,
    pub jumps: Vec<Label>,
    pub falls_through: bool,
}

impl<'b, 'a> Decoder<'b, 'a> {
    pub fn new(
        builder: &'b mut Builder<'a>,
        statement: &'a Statement<'a>,
        name_length: usize,
    ) -> Self {
        let (name, modifiers) = statement.opcode.split_at(name_length);
        Self {
            builder,
            name,
            modifiers: modifiers.split('.').skip(1).collect(),
            operands: &statement.operands,
            preludes: Vec::new(),
            touched: Vec::new(),
            jumps: Vec::new(),
            falls_through: true,
        }
    }

    pub fn finish(self, action: Action) -> Result<Vec<Decoded>> {
        let Self { name, preludes: mut steps, jumps, falls_through, .. } = self;
        if let Some(modifier) = self.modifiers.first() {
            bail!(InvalidPtx, "unknown instruction: `{name}` with `.{modifier}`");
        }
        ensure!(self.operands.is_empty(), InvalidPtx, "too many operands");
        let registers = self.touched;
        steps.push(Decoded { registers, jumps, falls_through, ..Decoded::new(action) });
        Ok(steps)
    }

    pub fn require(&self, sm: u32) -> Result<()> {
        let target = self.builder.target().sm;
        ensure!(
            target >= sm,
            InvalidPtx,
            "this instruction needs sm_{sm}, but the target is sm_{target}"
        );
        Ok(())
    }

    /// Takes the first modifier that `parse` accepts.
    pub fn modifier<T>(&mut self, parse: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (at, value) =
            self.modifiers.iter().enumerate().find_map(|(at, m)| Some((at, parse(m)?)))?;
        self.modifiers.remove(at);
        Some(value)
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.any_of(&[name]).is_some()
    }

    pub fn any_of(&mut self, names: &[&str]) -> Option<&'a str> {
        self.modifier(|modifier| names.contains(&modifier).then_some(modifier))
    }

    pub fn one_of(&mut self, names: &[&str]) -> Result<&'a str> {
        self.any_of(names)
            .ok_or_else(|| fault!(InvalidPtx, "unknown instruction: expected one of {names:?}"))
    }

    pub fn choice<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        self.modifier(|modifier| {
            table.iter().find(|entry| entry.0 == modifier).map(|entry| entry.1)
        })
    }

    pub fn ignore(&mut self, names: &[&str]) {
        self.modifiers.retain(|modifier| !names.contains(modifier));
    }

    pub fn ignore_ordering(&mut self) {
        self.ignore(ORDERS_AND_SCOPES);
    }

    /// Drops cache hints, and the policy operand that comes last with one of them.
    pub fn ignore_caching(&mut self) {
        if self.flag("L2::cache_hint") {
            self.operands = self.operands.split_last().map_or(&[], |(_, rest)| rest);
        }
        self.modifiers
            .retain(|modifier| !modifier.starts_with("L1::") && !modifier.starts_with("L2::"));
        self.ignore(&["ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc"]);
    }

    pub fn ty(&mut self) -> Result<Type> {
        self.modifier(Type::named)
            .ok_or_else(|| fault!(InvalidPtx, "unknown instruction: no known type"))
    }

    pub fn integer_type(&mut self) -> Result<Type> {
        let ty = self.ty()?;
        ensure!(
            ty.format().is_none(),
            InvalidPtx,
            "unknown instruction: `{}` takes integers",
            self.name
        );
        Ok(ty)
    }

    pub fn space(&mut self) -> Result<Space> {
        let space = self.choice(SPACES).unwrap_or(Space::Generic);
        if space == Space::ClusterShared {
            self.require(90)?;
        }
        Ok(space)
    }

    pub fn has_operand(&self) -> bool {
        !self.operands.is_empty()
    }

    pub fn list_is_next(&self) -> bool {
        matches!(self.operands.first(), Some(Operand::List(_)))
    }

    fn operand(&mut self) -> Result<&'a Operand<'a>> {
        self.operands.split_off_first().ok_or_else(|| fault!(InvalidPtx, "too few operands"))
    }

    /// The members of a `{..}`, or a lone operand.
    fn list(&mut self) -> Result<&'a [Operand<'a>]> {
        Ok(match self.operand()? {
            Operand::List(members) => members,
            lone => std::slice::from_ref(lone),
        })
    }

    fn named_target(&mut self, name: &'a str) -> Result<Reg> {
        if name == "_" {
            return Ok(self.builder.new_register());
        }
        let (register, home) = self.builder.value(name)?;
        ensure!(home == Home::Register, InvalidPtx, "`{name}` cannot be written");
        self.touched.push(register);
        Ok(register)
    }

    fn as_target(&mut self, operand: &'a Operand<'a>) -> Result<Reg> {
        match operand {
            Operand::Name(name, 0) => self.named_target(name),
            _ => bail!(InvalidPtx, "expected a register to write"),
        }
    }

    pub fn target(&mut self) -> Result<Reg> {
        let operand = self.operand()?;
        self.as_target(operand)
    }

    pub fn targets(&mut self) -> Result<Vec<Reg>> {
        self.list()?.iter().map(|operand| self.as_target(operand)).collect()
    }

    /// `d` or `d|p`.
    pub fn target_pair(&mut self) -> Result<(Reg, Option<Reg>)> {
        Ok(match self.operand()? {
            Operand::Both(first, second) => {
                (self.named_target(first)?, Some(self.named_target(second)?))
            }
            operand => (self.as_target(operand)?, None),
        })
    }

    fn as_source(&mut self, operand: &'a Operand<'a>, ty: Type) -> Result<Reg> {
        let register = match operand {
            Operand::Literal(literal) => self.builder.constant(literal.bits(ty)),
            Operand::Name(name, 0) => self.builder.value(name)?.0,
            Operand::Name(name, offset) => {
                let (base, offset) = (self.builder.value(name)?.0, *offset);
                self.derive(base, move |[address]| address.wrapping_add(offset))?
            }
            Operand::Not(name) => {
                let predicate = self.builder.value(name)?.0;
                self.derive(predicate, |[value]| !value)?
            }
            _ => bail!(InvalidPtx, "expected a register or a number"),
        };
        self.touched.push(register);
        Ok(register)
    }

    /// A new register that is set to a function of `source` just before the instruction.
    fn derive(
        &mut self,
        source: Reg,
        f: impl Fn([u64; 1]) -> u64 + Send + Sync + 'static,
    ) -> Result<Reg> {
        let register = self.builder.new_register();
        self.preludes.push(Decoded::new(lanewise(register, [source], f)?));
        Ok(register)
    }

    pub fn source(&mut self, ty: Type) -> Result<Reg> {
        let operand = self.operand()?;
        self.as_source(operand, ty)
    }

    pub fn optional_source(&mut self, ty: Type) -> Result<Option<Reg>> {
        self.has_operand().then(|| self.source(ty)).transpose()
    }

    /// Whether the next operand is a predicate register.
    pub fn predicate_is_next(&self) -> bool {
        match self.operands.first() {
            Some(Operand::Name(name, _)) => self.builder.is_predicate(name),
            operand => matches!(operand, Some(Operand::Not(_))),
        }
    }

    pub fn sources<const N: usize>(&mut self, ty: Type) -> Result<[Reg; N]> {
        let mut registers = [Reg(0); N];
        for register in &mut registers {
            *register = self.source(ty)?;
        }
        Ok(registers)
    }

    pub fn source_list(&mut self, ty: Type) -> Result<Vec<Reg>> {
        self.list()?.iter().map(|operand| self.as_source(operand, ty)).collect()
    }

    /// The common form `d, a, b, ..`, computed in each lane by itself.
    pub fn compute<const N: usize>(
        &mut self,
        ty: Type,
        f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Result<Action> {
        lanewise(self.target()?, self.sources(ty)?, f)
    }

    pub fn immediate(&mut self) -> Result<u64> {
        match self.operand()? {
            Operand::Literal(Literal::Integer(value)) => Ok(*value),
            _ => bail!(InvalidPtx, "expected a constant"),
        }
    }

    pub fn symbol(&mut self) -> Result<&'a str> {
        match self.operand()? {
            Operand::Name(name, 0) => Ok(name),
            _ => bail!(InvalidPtx, "expected a label"),
        }
    }

    pub fn address(&mut self, space: Space) -> Result<Address> {
        let (address, coordinates) = self.tensor_address(space)?;
        ensure!(coordinates.is_empty(), InvalidPtx, "expected an address without coordinates");
        Ok(address)
    }

    /// `[address]` or `[address, {x, y, ..}]`.
    pub fn tensor_address(&mut self, space: Space) -> Result<(Address, Vec<Reg>)> {
        let parts = match self.operand()? {
            Operand::Address(parts) => &parts[..],
            _ => &[],
        };
        let (base, coordinates): (_, &[_]) = match parts {
            [base] => (base, &[]),
            [base, Operand::List(coordinates)] => (base, coordinates),
            _ => bail!(InvalidPtx, "expected an address"),
        };
        let ((base, home), offset) = match base {
            Operand::Name(name, offset) => (self.builder.value(name)?, *offset),
            literal => ((self.as_source(literal, Type::U64)?, Home::ReadOnly), 0),
        };
        let space = match (home, space) {
            (Home::Local, Space::Generic | Space::Parameter) => Space::Local,
            (Home::Shared, Space::Generic) => Space::Shared,
            _ => space,
        };
        let coordinates = coordinates.iter().map(|c| self.as_source(c, Type::S32));
        Ok((Address { space, base, offset }, coordinates.collect::<Result<_>>()?))
    }
}
