//! Closures, and the iterator methods that take them.

use super::control::Targets;
use super::function::Generator;
use super::types::{BOOL, Type};
use super::variables::Access;
use cubecl_ir::Elem;

/// A closure in a variable. It takes a value and the record.
#[derive(Clone)]
pub struct Closure {
    name: String,
    param: Type,
    result: Type,
}

impl Generator {
    /// A closure that is an expression's last argument, and so may capture anything.
    pub fn closure(&mut self, params: &[Type], result: Type) -> String {
        self.closure_with(params, "", result)
    }

    fn closure_with(&mut self, params: &[Type], more: &str, result: Type) -> String {
        let outer = std::mem::replace(&mut self.targets, Targets::returning(result));
        let closure = self.scoped(|this| {
            let params: Vec<_> =
                params.iter().map(|&ty| format!("{}: {ty}", this.binding(ty))).collect();
            let body = this.block(|this| this.expression(result));
            format!("|{}{more}| -> {result} {body}", params.join(", "))
        });
        self.targets = outer;
        closure
    }

    /// A block that keeps a closure, which captures one variable, and calls it here and there.
    pub fn kept_closure(&mut self) -> String {
        let access = self.random.pick(&[Access::Read, Access::Write, Access::Write]);
        let Some(place) = self.place(access, |_| true) else { return String::new() };
        let moves = !self.variables[place.root].text.starts_with('(') && self.random.one_in(3);
        let kept =
            Closure { name: self.fresh("f"), param: self.any_type(), result: self.any_type() };

        let (variables, closures) = (self.variables.clone(), std::mem::take(&mut self.closures));
        for (root, variable) in self.variables.iter_mut().enumerate() {
            variable.access = if root == place.root { access } else { Access::None };
        }
        let closure = self.closure_with(&[kept.param], ", record: &mut u32", kept.result);
        (self.variables, self.closures) = (variables, closures);

        let keyword = if moves { "move " } else { "" };
        let declaration = format!("let mut {} = {keyword}{closure};", kept.name);
        let left = if moves { Access::Write } else { access.leaves() };
        self.closures.push(kept.clone());
        let uses = self.limiting(place.root, left, |this| {
            let call = |this: &mut Self| format!("note({}, record);", this.call_of(&kept));
            [declaration, call(this), this.block(call)]
        });
        self.closures.pop();
        self.braces(&uses)
    }

    /// A call of a closure in a variable, if one has this result.
    pub fn closure_call(&mut self, result: Type) -> Option<String> {
        let closure = self.closures.iter().rfind(|closure| closure.result == result)?.clone();
        Some(self.call_of(&closure))
    }

    fn call_of(&mut self, Closure { name, param, .. }: &Closure) -> String {
        let closures = std::mem::take(&mut self.closures);
        let argument = self.expression(*param);
        self.closures = closures;
        match self.random.one_in(3) {
            true => format!("apply({argument}, &mut {name}, record)"),
            false => format!("{name}({argument}, record)"),
        }
    }

    /// What an iterator's method makes of a short range.
    pub fn consumed(&mut self, result: Elem) -> String {
        let (item, ty) = (Type::Scalar(self.integer()), Type::Scalar(result));
        let range = format!("(0..({} & 3))", self.expression(item));
        let items = self.adapted(range, false);
        match self.random.below(3) {
            0 if ty == BOOL => format!("{items}.any({})", self.closure(&[item], BOOL)),
            1 if ty == BOOL => format!("{items}.all({})", self.closure(&[item], BOOL)),
            0 if result.is_int() => {
                format!("{items}.map({}).sum::<{ty}>()", self.closure(&[item], ty))
            }
            _ => {
                format!("{items}.fold({}, {})", self.expression(ty), self.closure(&[ty, item], ty))
            }
        }
    }
}
