//! Replaces instructions one at a time, with expansions that are written as Rust expressions.

mod expr;

pub(crate) use expr::{Expr, Operand};

use crate::*;
use std::cell::{Ref, RefCell};

/// What stands in for each value of the kernel that a pass started from.
pub(crate) struct Replacements(Vec<Value>);

impl Replacements {
    pub(crate) fn new(kernel: &Kernel) -> Self {
        Self((0..kernel.values.len() as u32).map(Value).collect())
    }

    pub(crate) fn get(&self, value: Value) -> Value {
        self.0.get(value.index()).copied().unwrap_or(value)
    }

    /// Makes `new` stand in for `old`, and take its name if it has none.
    pub(crate) fn set(&mut self, kernel: &mut Kernel, old: Value, new: Value) {
        self.0[old.index()] = new;
        if kernel[new].constant.is_none() {
            kernel[new].name = kernel[new].name.or(kernel[old].name);
        }
    }
}

/// The results of the instructions that were emitted in another's place, or `None` to keep it.
pub(crate) type Expansion<'a> = Option<Vec<Expr<'a>>>;

/// Offers `expand` each instruction that has no regions. Its operands are the original ones, which
/// [`Emitter::operand`] brings up to date. The result has no operation on constants alone.
pub(crate) fn rewrite(
    mut kernel: Kernel,
    mut expand: impl for<'a> FnMut(&'a Emitter, &Inst) -> Expansion<'a>,
) -> Kernel {
    let body = std::mem::take(&mut kernel.body);
    let replacements = RefCell::new(Replacements::new(&kernel));
    let emitter = Emitter { builder: RefCell::new(Builder::new(kernel)), replacements };
    emitter.rewrite(body, &mut expand);
    emitter.builder.into_inner().finish()
}

/// A builder that expressions share.
pub(crate) struct Emitter {
    builder: RefCell<Builder>,
    replacements: RefCell<Replacements>,
}

impl Emitter {
    fn rewrite(
        &self,
        region: Region,
        expand: &mut dyn for<'a> FnMut(&'a Emitter, &Inst) -> Expansion<'a>,
    ) {
        for mut inst in region {
            let mut has_regions = false;
            for nested in inst.op.regions_mut() {
                has_regions = true;
                *nested = self.region(|| self.rewrite(std::mem::take(nested), expand));
            }
            self.builder.borrow_mut().location = inst.location;
            let expansion = if has_regions { None } else { expand(self, &inst) };
            let (mut builder, mut map) =
                (self.builder.borrow_mut(), self.replacements.borrow_mut());
            if let Some(results) = expansion {
                for (old, new) in inst.results.iter().zip(results) {
                    map.set(&mut builder.kernel, old, new.value);
                }
            } else {
                inst.op.for_each_operand_mut(|value| *value = map.get(*value));
                let result = inst.results.iter().next();
                let elem = result.map(|result| builder.elem(result));
                match result.zip(elem.and_then(|elem| builder.fold(&inst.op, elem))) {
                    Some((old, new)) => map.set(&mut builder.kernel, old, new),
                    None => builder.extend([inst]),
                }
            }
        }
    }

    pub(crate) fn kernel(&self) -> Ref<'_, Kernel> {
        Ref::map(self.builder.borrow(), |builder| &builder.kernel)
    }

    pub(crate) fn elem(&self, value: Value) -> Elem {
        self.kernel()[value].elem
    }

    /// What now stands for an operand of the original instruction.
    pub(crate) fn operand(&self, value: Value) -> Expr<'_> {
        Expr { emitter: self, value: self.replacements.borrow().get(value) }
    }

    /// `access` with its operands brought up to date.
    pub(crate) fn access(&self, Access { memory, index, guard }: Access) -> Access {
        let update = |value| self.operand(value).value;
        Access { memory, index: update(index), guard: guard.map(update) }
    }

    pub(crate) fn constant(&self, constant: impl Into<Const>) -> Expr<'_> {
        Expr { emitter: self, value: self.builder.borrow_mut().constant(constant) }
    }

    pub(crate) fn value(&self, op: Op, elem: Elem) -> Expr<'_> {
        Expr { emitter: self, value: self.builder.borrow_mut().value(op, elem) }
    }

    pub(crate) fn values(&self, op: Op, elem: Elem, count: u32) -> Vec<Expr<'_>> {
        let results = self.builder.borrow_mut().push_with_results(op, elem, count);
        results.iter().map(|value| Expr { emitter: self, value }).collect()
    }

    pub(crate) fn push(&self, op: Op) {
        self.builder.borrow_mut().push(op);
    }

    pub(crate) fn load(&self, access: Access, width: u32) -> Vec<Expr<'_>> {
        let elem = self.kernel()[access.memory].elem;
        self.values(Op::Load(access), elem, width)
    }

    pub(crate) fn store<'a>(&self, access: Access, values: impl IntoIterator<Item = Expr<'a>>) {
        self.push(Op::Store(access, values.into_iter().map(|expr| expr.value).collect()));
    }

    /// Repeats a load or a store of a memory whose type has changed, converting each scalar.
    pub(crate) fn convert_access<'a>(
        &'a self,
        inst: &Inst,
        loaded: impl Fn(Expr<'a>) -> Expr<'a>,
        stored: impl Fn(Expr<'a>) -> Expr<'a>,
    ) -> Expansion<'a> {
        let access = self.access(inst.op.access()?);
        let Op::Store(_, values) = &inst.op else {
            return Some(self.load(access, inst.width()).into_iter().map(loaded).collect());
        };
        self.store(access, values.iter().map(|&value| stored(self.operand(value))));
        Some(Vec::new())
    }

    pub(crate) fn new_slot(&self, elem: Elem, name: Option<&'static str>) -> Slot {
        let kernel = &mut self.builder.borrow_mut().kernel;
        let slot = kernel.new_slot(elem);
        kernel[slot].name = name;
        slot
    }

    /// A new slot that is set to `initial` here.
    pub(crate) fn variable(&self, name: &'static str, initial: Expr) -> Slot {
        let slot = self.new_slot(initial.elem(), Some(name));
        self.set(slot, initial);
        slot
    }

    pub(crate) fn get(&self, slot: Slot) -> Expr<'_> {
        Expr { emitter: self, value: self.builder.borrow_mut().get(slot) }
    }

    pub(crate) fn set(&self, slot: Slot, value: Expr) {
        self.push(Op::Set(slot, value.value));
    }

    fn region(&self, build: impl FnOnce()) -> Region {
        self.builder.borrow_mut().open();
        build();
        self.builder.borrow_mut().close()
    }

    /// Makes what `build` emits depend on `guard`, if there is one.
    pub(crate) fn when(&self, guard: Option<Value>, build: impl FnOnce()) {
        match guard {
            Some(guard) => self.push(Op::If(guard, self.region(build), Region::new())),
            None => build(),
        }
    }

    /// What `build` gives, run only if `guard` holds, and otherwise zero.
    pub(crate) fn guarded<'a>(
        &'a self,
        guard: Option<Value>,
        elem: Elem,
        build: impl FnOnce() -> Expr<'a>,
    ) -> Expr<'a> {
        if guard.is_none() {
            return build();
        }
        let slot = self.variable("guarded", self.constant(Const::zero(elem)));
        self.when(guard, || self.set(slot, build()));
        self.get(slot)
    }

    /// A loop that ends after the first iteration in which `body` gives true.
    pub(crate) fn repeat_until<'a>(&'a self, body: impl FnOnce() -> Expr<'a>) {
        let label = self.builder.borrow_mut().kernel.new_label();
        let body = self.region(|| {
            let done = body().value;
            self.builder.borrow_mut().when(done, |builder| builder.push(Op::Break(label)));
        });
        self.push(Op::Loop(label, body));
    }
}
