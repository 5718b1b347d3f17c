//! Appends instructions to a kernel.

use crate::*;

/// Builds a kernel's body. An operation on constants gives a constant and no instruction.
#[derive(Debug)]
pub struct Builder {
    /// The kernel's declarations. Its body is put in place by [`Builder::finish`].
    pub kernel: Kernel,
    /// The line that new instructions come from.
    pub location: Location,
    /// Whether new float operations are fast math.
    pub fast_math: bool,
    current: Region,
    enclosing: Vec<(Region, Location)>,
}

impl Builder {
    /// Continues at the end of `kernel`'s body.
    pub fn new(mut kernel: Kernel) -> Self {
        let current = std::mem::take(&mut kernel.body);
        Self {
            kernel,
            location: Location::default(),
            fast_math: false,
            current,
            enclosing: Vec::new(),
        }
    }

    /// Returns the kernel. Every region that was opened must have been closed.
    pub fn finish(mut self) -> Kernel {
        self.kernel.body = self.current;
        self.kernel
    }

    /// Sends instructions to a new region, until [`Builder::close`].
    pub fn open(&mut self) {
        self.enclosing.push((std::mem::take(&mut self.current), self.location));
    }

    /// Returns the innermost open region, and goes back to the one around it, and to the line at which it was opened.
    pub fn close(&mut self) -> Region {
        let (outer, location) = self.enclosing.pop().unwrap_or_default();
        self.location = location;
        std::mem::replace(&mut self.current, outer)
    }

    /// How many regions are open.
    pub fn depth(&self) -> usize {
        self.enclosing.len()
    }

    /// The region that `build` fills.
    pub fn region(&mut self, build: impl FnOnce(&mut Self)) -> Region {
        self.open();
        build(self);
        self.close()
    }

    /// Appends instructions as they are.
    pub fn extend(&mut self, insts: impl IntoIterator<Item = Inst>) {
        self.current.extend(insts);
    }

    /// Puts instructions at the start of the innermost open region.
    pub fn prepend(&mut self, insts: Region) {
        self.current.splice(..0, insts);
    }

    /// Appends an operation with no result.
    pub fn push(&mut self, op: Op) {
        self.push_defining(op, Results::NONE);
    }

    /// Appends an operation whose results are already declared.
    pub fn push_defining(&mut self, op: Op, results: Results) {
        self.current.push(self.kernel.new_inst(op, results, self.location));
    }

    /// Appends an operation with `count` results of type `elem`.
    pub fn push_with_results(&mut self, op: Op, elem: Elem, count: u32) -> Results {
        let results = Results { first: Value(self.kernel.values.len() as u32), count };
        for _ in 0..count {
            self.kernel.new_value(elem);
        }
        self.push_defining(op, results);
        results
    }

    /// Appends an operation with one result of type `elem`.
    pub fn value(&mut self, op: Op, elem: Elem) -> Value {
        let op = match op {
            _ if !self.fast_math || !elem.is_float() => op,
            Op::Unary(op, a) => Op::FastUnary(op, a),
            Op::Binary(op, a, b) => Op::FastBinary(op, a, b),
            _ => op,
        };
        self.fold(&op, elem).unwrap_or_else(|| self.push_with_results(op, elem, 1).first)
    }

    /// The result of `op`, if constants among its operands decide it.
    pub fn fold(&mut self, op: &Op, elem: Elem) -> Option<Value> {
        let known = |value: Value| self.kernel[value].constant;
        let result = match *op {
            Op::Select(condition, a, b) => {
                return Some(if known(condition)?.bits() != 0 { a } else { b });
            }
            Op::Cast(a) | Op::Bitcast(a) if self.elem(a) == elem => return Some(a),
            Op::Unary(op, a) | Op::FastUnary(op, a) => eval::unary(op, known(a)?),
            Op::Binary(op, a, b) | Op::FastBinary(op, a, b) => {
                eval::binary(op, known(a)?, known(b)?)
            }
            Op::Compare(op, a, b) => eval::compare(op, known(a)?, known(b)?).into(),
            Op::Fma(a, b, c) => eval::fma(known(a)?, known(b)?, known(c)?),
            Op::Dp4a(a, b, c) => eval::dp4a(known(a)?, known(b)?, known(c)?),
            Op::Cast(a) => eval::cast(known(a)?, elem),
            Op::Bitcast(a) => Const::from_wide_bits(elem, known(a)?.to_int() as u128),
            _ => return None,
        };
        Some(self.constant(result))
    }

    /// The type of `value`.
    pub fn elem(&self, value: Value) -> Elem {
        self.kernel[value].elem
    }

    /// See [`Kernel::constant`].
    pub fn constant(&mut self, constant: impl Into<Const>) -> Value {
        self.kernel.constant(constant)
    }

    /// The constant `value as elem`.
    pub fn int(&mut self, elem: Elem, value: impl Into<i128>) -> Value {
        self.constant(Const::from_int(elem, value.into()))
    }

    /// See [`Op::Builtin`].
    pub fn builtin(&mut self, builtin: Builtin) -> Value {
        self.value(Op::Builtin(builtin), Elem::U32)
    }

    /// Declares the launch's next parameter word and reads it.
    pub fn next_param(&mut self) -> Value {
        self.kernel.param_words += 1;
        self.value(Op::Param(self.kernel.param_words - 1), Elem::U32)
    }

    /// See [`Op::Unary`].
    pub fn unary(&mut self, op: UnaryOp, a: Value) -> Value {
        self.value(Op::Unary(op, a), if op.counts_bits() { Elem::U32 } else { self.elem(a) })
    }

    /// See [`Op::Binary`].
    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.value(Op::Binary(op, a, b), self.elem(a))
    }

    /// See [`Op::Compare`].
    pub fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Value {
        self.value(Op::Compare(op, a, b), Elem::Bool)
    }

    /// See [`Op::Fma`].
    pub fn fma(&mut self, a: Value, b: Value, c: Value) -> Value {
        self.value(Op::Fma(a, b, c), self.elem(a))
    }

    /// See [`Op::Select`].
    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Value {
        self.value(Op::Select(condition, a, b), self.elem(a))
    }

    /// See [`Op::Cast`].
    pub fn cast(&mut self, a: Value, to: Elem) -> Value {
        self.value(Op::Cast(a), to)
    }

    /// See [`Op::Bitcast`].
    pub fn bitcast(&mut self, a: Value, to: Elem) -> Value {
        self.value(Op::Bitcast(a), to)
    }

    /// See [`Op::Get`].
    pub fn get(&mut self, slot: Slot) -> Value {
        self.value(Op::Get(slot), self.kernel[slot].elem)
    }

    /// See [`Op::Set`].
    pub fn set(&mut self, slot: Slot, value: Value) {
        self.push(Op::Set(slot, value));
    }

    /// See [`Op::Load`].
    pub fn load(&mut self, access: Access, width: u32) -> Results {
        self.push_with_results(Op::Load(access), self.kernel[access.memory].elem, width)
    }

    /// Records a fault with `cause` at the current line unless `condition` holds.
    pub fn assert(&mut self, condition: Value, cause: &'static str) {
        self.assert_naming(condition, cause, None);
    }

    /// [`Builder::assert`], with the index and the length that the fault is to name.
    pub fn assert_naming(
        &mut self,
        condition: Value,
        cause: &'static str,
        bounds: Option<[Value; 2]>,
    ) {
        if self.kernel[condition].constant == Some(true.into()) {
            return;
        }
        // An unrolled loop repeats the few sites before it.
        let (site, faults) =
            (FaultSite { cause, location: self.location }, &mut self.kernel.faults);
        let id = faults.iter().rposition(|known| *known == site).unwrap_or_else(|| {
            faults.push(site);
            faults.len() - 1
        });
        self.push(Op::Assert(condition, FaultId(id as u32), bounds));
    }

    /// Appends an `If` with no second branch.
    pub fn when(&mut self, condition: Value, then: impl FnOnce(&mut Self)) {
        let then = self.region(then);
        self.push(Op::If(condition, then, Region::new()));
    }

    /// Appends a `Loop`, whose label `body` is given.
    pub fn repeat(&mut self, body: impl FnOnce(&mut Self, Label)) {
        let label = self.kernel.new_label();
        let body = self.region(|builder| body(builder, label));
        self.push(Op::Loop(label, body));
    }
}
