//! Expressions of any type. Each is a primary expression, so that precedence never matters.

use super::function::Generator;
use super::types::{BOOL, PAIR, RECT, Type, WORD};
use super::variables::Access;

impl Generator {
    /// An expression, on one line.
    pub fn expression(&mut self, ty: Type) -> String {
        let outer = std::mem::replace(&mut self.is_inline, true);
        let text = match self.is_spent() || self.random.one_in(2) {
            true => self.simple(ty),
            false => self.nested(|this| this.compound(ty)),
        };
        self.is_inline = outer;
        text
    }

    /// An expression whose type the code around it gives, so that a literal needs no suffix.
    pub fn argument(&mut self, ty: Type) -> String {
        match ty {
            Type::Scalar(elem) if self.random.one_in(5) => {
                self.literal(elem).replace(elem.name(), "")
            }
            _ => self.expression(ty),
        }
    }

    fn simple(&mut self, ty: Type) -> String {
        if !self.random.one_in(8)
            && let Some(place) = self.place(Access::Read, |found| found == ty)
        {
            return self.spell(&place);
        }
        match ty {
            Type::Scalar(elem) => self.converted(elem),
            _ => self.constructed(ty),
        }
    }

    fn constructed(&mut self, ty: Type) -> String {
        match ty {
            Type::Scalar(elem) => self.operation(elem),
            Type::Array(elem, len) if self.random.one_in(3) => {
                format!("[{}; {len}]", self.expression(Type::Scalar(elem)))
            }
            Type::Array(elem, len) => {
                let items: Vec<_> = (0..len).map(|_| self.expression(Type::Scalar(elem))).collect();
                format!("[{}]", items.join(", "))
            }
            Type::Optional(elem) => self.option(elem),
            PAIR if !self.is_spent() && self.random.one_in(2) => self.nested(Self::overloaded),
            Type::Shape => match self.random.below(5) {
                0 => "Shape::Empty".into(),
                1..3 => format!("Shape::Circle({})", self.argument(WORD)),
                _ => self.constructed(RECT),
            },
            _ => ty.assemble(|field| self.expression(field)),
        }
    }

    /// An operator that `Pair` implements.
    fn overloaded(&mut self) -> String {
        match self.random.below(6) {
            0 => format!("({} + {})", self.expression(PAIR), self.expression(PAIR)),
            1 => format!("({} * {})", self.expression(PAIR), self.argument(WORD)),
            2 => format!("({} * {})", self.expression(WORD), self.expression(PAIR)),
            3 => format!("(-{})", self.expression(PAIR)),
            4 => format!("Pair::from({})", self.expression(WORD)),
            _ => format!("{}.max({})", self.expression(PAIR), self.expression(PAIR)),
        }
    }

    fn compound(&mut self, ty: Type) -> String {
        match (self.random.below(18), ty) {
            (0..3, _) => format!("({})", self.control(Some(ty))),
            (3, _) => self.closure_call(ty).unwrap_or_else(|| self.call(ty)),
            (6..8, Type::Scalar(elem)) => self.unwrapped(elem),
            (8, Type::Scalar(elem)) => self.consumed(elem),
            (4, Type::Scalar(_)) => self.part_of_temporary(ty),
            (5, Type::Scalar(_)) if self.random.one_in(2) => {
                let operands = [self.expression(BOOL), self.expression(ty), self.expression(ty)];
                format!("select({})", operands.join(", "))
            }
            _ => self.constructed(ty),
        }
    }

    fn part_of_temporary(&mut self, ty: Type) -> String {
        let whole = self.any_type();
        match (whole, whole.fields().iter().find(|field| field.1 == ty)) {
            (_, Some((name, _))) => format!("{}.{name}", self.expression(whole)),
            (Type::Array(elem, len), _) if ty == Type::Scalar(elem) => {
                format!("{}[{}]", self.expression(whole), self.index(len))
            }
            _ => self.constructed(ty),
        }
    }
}
