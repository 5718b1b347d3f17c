//! What makes an `Option`, and what takes its value out.

use super::function::Generator;
use super::types::{BOOL, Type};
use cubecl_ir::Elem;

impl Generator {
    pub fn option(&mut self, elem: Elem) -> String {
        let (inner, ty) = (Type::Scalar(elem), Type::Optional(elem));
        match self.random.below(if self.is_spent() { 4 } else { 11 }) {
            0 => format!("None::<{elem}>"),
            1 => format!("Some({})", self.expression(inner)),
            2..6 if elem.is_int() => {
                let op = self.random.pick(&["add", "sub", "mul", "div", "rem"]);
                format!("{}.checked_{op}({})", self.expression(inner), self.argument(inner))
            }
            6 => format!("{}.then({})", self.expression(BOOL), self.closure(&[], inner)),
            7 => {
                let from = self.scalar();
                let option = self.expression(Type::Optional(from));
                let (name, result) = self.random.pick(&[("map", inner), ("and_then", ty)]);
                format!("{option}.{name}({})", self.closure(&[Type::Scalar(from)], result))
            }
            8 => {
                let name = self.random.pick(&["or", "xor", "and"]);
                format!("{}.{name}({})", self.expression(ty), self.expression(ty))
            }
            _ => format!("{}.then_some({})", self.expression(BOOL), self.expression(inner)),
        }
    }

    pub fn unwrapped(&mut self, elem: Elem) -> String {
        let (inner, option) = (Type::Scalar(elem), self.expression(Type::Optional(elem)));
        match self.random.below(10) {
            0..6 if matches!(self.targets.result, Type::Optional(_)) => format!("{option}?"),
            0 => format!("runtime({option}).unwrap()"),
            1..3 => format!("{option}.unwrap_or_else({})", self.closure(&[], inner)),
            3..5 if inner == BOOL => format!("{option}.is_some()"),
            5 if inner == BOOL => {
                let ty = Type::Optional(self.scalar());
                format!(
                    "({option}.is_none() & ({} == {}))",
                    self.expression(ty),
                    self.expression(ty)
                )
            }
            _ => format!("{option}.unwrap_or({})", self.argument(inner)),
        }
    }
}
