//! Branches, loops and jumps. Every loop ends after a few iterations, whatever its body does.

use super::function::Generator;
use super::types::{Type, WORD};
use super::variables::Access;
use cubecl_ir::Elem;

/// Where a jump may go.
#[derive(Clone)]
pub struct Targets {
    pub result: Type,
    enclosing: Vec<Target>,
    /// Whether a jump to the innermost may leave out its label.
    label_is_optional: bool,
}

#[derive(Clone)]
struct Target {
    label: String,
    value: Option<Type>,
    is_loop: bool,
}

impl Targets {
    pub fn returning(result: Type) -> Self {
        Self { result, enclosing: Vec::new(), label_is_optional: false }
    }

    /// Whether there is a loop or a block to leave.
    pub fn any(&self) -> bool {
        !self.enclosing.is_empty()
    }
}

impl Generator {
    /// Control flow whose value has the type `result`, if there is one.
    pub fn control(&mut self, result: Option<Type>) -> String {
        match self.random.below(if result.is_some() { 9 } else { 14 }) {
            0..3 => self.branch(result),
            3..5 => self.choice(result),
            5 => self.block(|this| this.tail(result)),
            6..8 => {
                let label = self.fresh("'b");
                let target = Target { label: label.clone(), value: result, is_loop: false };
                format!("{label}: {}", self.inside(target, |this| this.arm(result, false)))
            }
            8 => self.repeat(result),
            9 => self.repeat_while(),
            10..13 => self.for_range(),
            _ => self.for_items(),
        }
    }

    fn tail(&mut self, result: Option<Type>) -> String {
        result.map(|ty| self.expression(ty)).unwrap_or_default()
    }

    /// A block that has a value, unless it jumps away.
    pub fn arm(&mut self, result: Option<Type>, may_jump: bool) -> String {
        self.block(|this| match may_jump && this.random.one_in(6) {
            true => this.jump(),
            false => this.tail(result),
        })
    }

    fn branch(&mut self, result: Option<Type>) -> String {
        let first_may_jump = self.random.one_in(2);
        let then = self
            .scoped(|this| format!("if {} {}", this.condition(), this.arm(result, first_may_jump)));
        match self.random.below(5) {
            0..2 if result.is_none() => then,
            2 if !self.is_spent() => format!("{then} else {}", self.nested(|it| it.branch(result))),
            _ => format!("{then} else {}", self.arm(result, !first_may_jump)),
        }
    }

    pub fn jump(&mut self) -> String {
        let count = self.targets.enclosing.len();
        if count == 0 || self.random.one_in(6) {
            return match self.random.one_in(12) {
                true => "panic!()".into(),
                false => format!("return {}", self.argument(self.targets.result)),
            };
        }
        let position = self.random.below(count);
        let Target { mut label, value, is_loop } = self.targets.enclosing[position].clone();
        if position + 1 == count && self.targets.label_is_optional && self.random.one_in(2) {
            label.clear();
        }
        match is_loop && self.random.one_in(2) {
            true => format!("continue {label}"),
            false => format!("break {label} {}", self.tail(value)),
        }
    }

    fn inside(&mut self, target: Target, write: impl FnOnce(&mut Self) -> String) -> String {
        let outer = self.targets.clone();
        self.targets.label_is_optional = target.is_loop;
        self.targets.enclosing.push(target);
        let written = write(self);
        self.targets = outer;
        written
    }

    /// Code in a loop that does not jump to that loop, which could keep it from ending.
    pub fn heading(&mut self, write: impl FnOnce(&mut Self) -> String) -> String {
        let outer = std::mem::take(&mut self.targets.label_is_optional);
        let written = write(self);
        self.targets.label_is_optional = outer;
        written
    }

    fn body(&mut self, label: &str, value: Option<Type>) -> String {
        let target = Target { label: label.into(), value, is_loop: true };
        self.inside(target, |this| this.arm(None, true))
    }

    /// A block that declares a count of iterations for the loop that `write` gives.
    fn counted(&mut self, write: impl FnOnce(&mut Self, &str, &str) -> String) -> String {
        self.scoped(|this| {
            let (iterations, label) = (this.fresh("n"), this.fresh("'l"));
            this.declare(iterations.clone(), WORD, Access::Read);
            let repeat = format!("{label}: {}", write(this, &iterations, &label));
            this.braces(&[format!("let mut {iterations} = 0u32;"), repeat])
        })
    }

    fn repeat(&mut self, result: Option<Type>) -> String {
        self.counted(|this, iterations, label| {
            let exit = format!(
                "if {iterations} == 3 {{ break {}; }}",
                this.heading(|this| this.tail(result))
            );
            let lines = [exit, format!("{iterations} += 1;"), this.body(label, result)];
            format!("loop {}", this.braces(&lines))
        })
    }

    fn repeat_while(&mut self) -> String {
        self.counted(|this, iterations, label| {
            let condition = format!("{iterations} < 3 && {}", this.heading(Self::condition));
            let lines = [format!("{iterations} += 1;"), this.body(label, None)];
            format!("while {condition} {}", this.braces(&lines))
        })
    }

    fn for_range(&mut self) -> String {
        let (elem, dots) = (self.integer(), self.random.pick(&["..", "..", "..="]));
        let (ty, unrolled) = (Type::Scalar(elem), self.random.one_in(5));
        let range = match self.random.below(6) {
            _ if unrolled => format!("{}{elem}{dots}2", self.random.below(3)),
            0 => format!("{elem}::MAX - ({} & 3){dots}{elem}::MAX", self.expression(ty)),
            1 => format!("{elem}::MIN{dots}{elem}::MIN + ({} & 3)", self.expression(ty)),
            2..4 => format!("{} % 3{dots}({} % 5)", self.expression(ty), self.expression(ty)),
            _ => format!("0{dots}({} & 3)", self.expression(ty)),
        };
        let attribute = if unrolled { "#[unroll] " } else { "" };
        // Only then does Rust know a range's length, which it needs to reverse an adapter.
        let items = self.adapted(format!("({range})"), elem.bits() <= 16);
        let each = self.scoped(|this| {
            let variable = this.fresh("i");
            this.declare(variable.clone(), ty, Access::Read);
            this.for_each(variable, items)
        });
        self.braces(&[format!("{attribute}{each}")])
    }

    fn for_items(&mut self) -> String {
        let access = self.random.pick(&[Access::Read, Access::Write]);
        let place = self.place(access, |ty| matches!(ty, Type::Array(..) | Type::Slice(..)));
        let Some(place) = place else { return self.for_range() };
        let (Type::Array(elem, _) | Type::Slice(elem, _)) = place.ty else { unreachable!() };
        let (array, variable) = (self.spell(&place), self.fresh("i"));
        self.scoped(|this| {
            if matches!(place.ty, Type::Array(..)) && this.random.one_in(3) {
                this.declare(variable.clone(), Type::Scalar(elem), Access::Read);
                return this.for_each(variable, format!("{array}.into_iter()"));
            }
            let method = if access == Access::Write { "iter_mut" } else { "iter" };
            let items = this.adapted(format!("{array}.{method}()"), true);
            this.declare(format!("(*{variable})"), Type::Scalar(elem), access);
            this.limiting(place.root, access.leaves(), |this| this.for_each(variable, items))
        })
    }

    pub fn adapted(&mut self, mut items: String, is_sized: bool) -> String {
        for position in 0..self.random.below(3) {
            items += &match self.random.pick(&["rev", "rev", "step_by", "skip", "take"]) {
                "rev" if position > 0 && !is_sized => String::new(),
                "rev" => ".rev()".into(),
                name => format!(".{name}({})", 1 + self.random.below(2)),
            };
        }
        items
    }

    /// A `for` whose variable has been declared.
    fn for_each(&mut self, mut pattern: String, mut items: String) -> String {
        let (label, other) = (self.fresh("'l"), self.fresh("k"));
        match self.random.below(6) {
            0 => {
                (pattern, items) = (format!("({other}, {pattern})"), items + ".enumerate()");
                self.declare(format!("({other} as u32)"), WORD, Access::Read);
            }
            1 => {
                (pattern, items) = (format!("({pattern}, {other})"), items + ".zip(-1i32..2)");
                self.declare(other, Type::Scalar(Elem::I32), Access::Read);
            }
            _ => {}
        }
        format!("{label}: for {pattern} in {items} {}", self.body(&label, None))
    }
}
