//! Patterns, and what tests them.

use super::function::Generator;
use super::types::{BOOL, RECT, Type, WORD};
use super::variables::Access;
use cubecl_ir::Elem;

impl Generator {
    /// A pattern that always matches. It declares its variables.
    pub fn binding(&mut self, ty: Type) -> String {
        if !ty.fields().is_empty() && self.random.one_in(3) {
            return ty.assemble(|field| match self.random.one_in(4) {
                true => "_".into(),
                false => self.binding(field),
            });
        }
        let (name, mutable) = (self.fresh("v"), self.random.one_in(2));
        self.declare(name.clone(), ty, if mutable { Access::Write } else { Access::Read });
        if mutable { format!("mut {name}") } else { name }
    }

    /// A pattern that may not match. It declares its variables.
    pub fn pattern(&mut self, ty: Type) -> String {
        match ty {
            Type::Scalar(Elem::Bool) => self.literal(Elem::Bool),
            Type::Scalar(elem) if elem.is_int() && self.random.one_in(4) => {
                format!("{} @ ({})", self.binding(ty), self.numbers(elem))
            }
            Type::Scalar(elem) if elem.is_int() => self.numbers(elem),
            Type::Tuple(_) | Type::Struct(..) => {
                let mut left = ty.fields().len();
                ty.assemble(|field| {
                    left -= 1;
                    match self.random.below(3) {
                        0 if left > 0 => self.binding(field),
                        1 if left > 0 => "_".into(),
                        _ => self.pattern(field),
                    }
                })
            }
            Type::Array(elem, _) => {
                let item = Type::Scalar(elem);
                format!("[{}, .., {}]", self.binding(item), self.pattern(item))
            }
            Type::Optional(_) if self.random.one_in(4) => "None".into(),
            Type::Optional(elem) => format!("Some({})", self.payload(Type::Scalar(elem))),
            Type::Shape => match self.random.below(6) {
                0 => "Shape::Empty".into(),
                1 => {
                    let name = self.binding(WORD);
                    format!("(Shape::Circle({name}) | Shape::Rect {{ wide: {name}, .. }})")
                }
                2..4 => format!("Shape::Circle({})", self.payload(WORD)),
                _ => RECT.assemble(|field| self.payload(field)),
            },
            _ => "(..0.5)".into(),
        }
    }

    fn payload(&mut self, ty: Type) -> String {
        if self.random.one_in(3) { self.pattern(ty) } else { self.binding(ty) }
    }

    /// A condition, which may declare variables.
    pub fn condition(&mut self) -> String {
        if !self.random.one_in(4) {
            return self.expression(BOOL);
        }
        let (value, ty, _) = self.scrutinee();
        let test = format!("let {} = {value}", self.pattern(ty));
        if self.random.one_in(3) { format!("{test} && {}", self.condition()) } else { test }
    }

    pub fn let_else(&mut self) -> String {
        let ((value, ty, _), jump) = (self.scrutinee(), self.jump());
        format!("let ({}) = {value} else {{ {jump} }};", self.pattern(ty))
    }

    fn numbers(&mut self, elem: Elem) -> String {
        let low = self.random.below(6) as i32 - 2 * i32::from(elem.is_signed());
        let high = low + 1 + self.random.below(4) as i32;
        match self.random.below(7) {
            0 => format!("{low}..={high}"),
            1 => format!("{low}..{high}"),
            2 => format!("({high}..)"),
            3 => format!("(..={low})"),
            4 => format!("{low} | {high}"),
            5 => format!("{low} | {high}..={elem}::MAX"),
            _ => low.to_string(),
        }
    }

    /// A value to match, and the variable that it is a place of, which a guard may not change.
    fn scrutinee(&mut self) -> (String, Type, Option<usize>) {
        let ty = self.any_type();
        let ty = if self.random.one_in(4) { Type::Optional(self.scalar()) } else { ty };
        let place = self.random.one_in(2).then(|| self.place(Access::Read, |found| found == ty));
        match (place.flatten(), ty) {
            (Some(place), _) => (self.spell(&place), ty, Some(place.root)),
            (_, Type::Scalar(elem)) if elem.is_int() => {
                (format!("{} % 7", self.expression(ty)), ty, None)
            }
            _ => (format!("({{ {} }})", self.expression(ty)), ty, None),
        }
    }

    /// A pattern, and sometimes a guard.
    fn arm_head(&mut self, ty: Type, matched: Option<usize>) -> String {
        fn guard(this: &mut Generator, frozen: &[usize]) -> String {
            match frozen.split_first() {
                Some((&root, rest)) => this.limiting(root, Access::Read, |this| guard(this, rest)),
                None => this.expression(BOOL),
            }
        }
        let (first, pattern) = (self.variables.len(), self.pattern(ty));
        if !self.random.one_in(3) {
            return pattern;
        }
        let frozen: Vec<_> = (first..self.variables.len()).chain(matched).collect();
        format!("{pattern} if {}", guard(self, &frozen))
    }

    pub fn matches(&mut self) -> String {
        let (value, ty, root) = self.scrutinee();
        format!("matches!({value}, {})", self.scoped(|this| this.arm_head(ty, root)))
    }

    pub fn choice(&mut self, result: Option<Type>) -> String {
        let (value, ty, root) = self.scrutinee();
        let mut arms = Vec::new();
        for _ in 0..=self.random.below(3) {
            arms.push(self.scoped(|this| {
                format!("{} => {},", this.arm_head(ty, root), this.arm(result, true))
            }));
        }
        let last =
            |this: &mut Self| format!("{} => {},", this.binding(ty), this.arm(result, false));
        arms.push(self.scoped(last));
        format!("match {value} {}", self.braces(&arms))
    }
}
