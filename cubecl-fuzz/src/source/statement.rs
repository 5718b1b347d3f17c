//! Blocks, declarations, assignments and borrows.

use super::function::Generator;
use super::number::OPERATORS;
use super::types::{BOOL, PAIR, Type};
use super::variables::Access;

impl Generator {
    pub fn braces(&self, lines: &[String]) -> String {
        let lines: Vec<_> = lines.iter().map(String::as_str).filter(|it| !it.is_empty()).collect();
        match self.is_inline {
            true => format!("{{ {} }}", lines.join(" ")),
            false => format!("{{\n    {}\n}}", lines.join("\n").replace('\n', "\n    ")),
        }
    }

    /// Statements, and then what `tail` gives.
    pub fn block(&mut self, tail: impl FnOnce(&mut Self) -> String) -> String {
        let (first, mut lines) = (self.variables.len(), Vec::new());
        let count = self.random.below(3) + usize::from(!self.is_inline);
        while lines.len() < count && !self.is_spent() {
            lines.push(self.nested(Self::statement));
        }
        if lines.is_empty() && !self.is_inline {
            lines.push(self.assignment());
        }
        lines.extend(self.notes(first));
        lines.push(tail(self));
        self.variables.truncate(first);
        self.braces(&lines)
    }

    /// Statements that observe the variables from `first` on that nothing has read.
    pub fn notes(&self, first: usize) -> Vec<String> {
        let roots = (first..self.variables.len()).filter(|&root| self.is_visible(root));
        let unread = roots.map(|root| &self.variables[root]).filter(|variable| variable.unread);
        unread.map(|variable| format!("note({}, record);", variable.text)).collect()
    }

    pub fn statement(&mut self) -> String {
        match self.random.below(32) {
            0..5 if self.depth() > 1 || self.random.one_in(2) => self.declaration(),
            5..10 if self.depth() > 1 => self.assignment(),
            10..14 if self.targets.any() => self.early_exit(),
            14 if self.depth() > 1 => self.early_exit(),
            15..17 => self.borrow(),
            17 => self.swap(),
            20..22 => self.kept_closure(),
            22 if self.depth() > 1 => self.let_else(),
            18 if self.random.one_in(4) => {
                format!("assert!({} || {});", self.expression(BOOL), self.expression(BOOL))
            }
            23 if self.random.one_in(2) => self.rounded_sums(),
            24 if self.random.one_in(3) => self.long_run(),
            27..32 => self.iteration(),
            19 => {
                let ty = self.any_type();
                format!("note({}, record);", self.call(ty))
            }
            _ => format!("{};", self.control(None)),
        }
    }

    fn early_exit(&mut self) -> String {
        format!("if {} {{ {}; }}", self.expression(BOOL), self.jump())
    }

    fn declaration(&mut self) -> String {
        let ty = self.any_type();
        match self.random.below(12) {
            0 => {
                let (name, condition) = (self.fresh("v"), self.expression(BOOL));
                let [then, otherwise] = [(); 2].map(|()| self.expression(ty));
                self.declare(name.clone(), ty, Access::Write);
                format!(
                    "let mut {name}; if {condition} {{ {name} = {then}; }} else {{ {name} = {otherwise}; }}"
                )
            }
            1 => {
                let names = self.variables.iter().map(|variable| variable.text.clone());
                let names: Vec<_> = names.filter(|name| name.starts_with(['v', 'p'])).collect();
                let name = self.random.any(&names).unwrap_or_else(|| self.fresh("v"));
                let value = self.expression(ty);
                self.declare(name.clone(), ty, Access::Write);
                format!("let mut {name} = {value};")
            }
            2..4 => {
                let value = self.argument(ty);
                format!("let {}: {ty} = {value};", self.binding(ty))
            }
            kind => {
                let value = if kind < 6 { self.control(Some(ty)) } else { self.expression(ty) };
                format!("let {} = {value};", self.binding(ty))
            }
        }
    }

    fn assignment(&mut self) -> String {
        let Some(place) = self.place(Access::Write, |ty| !matches!(ty, Type::Slice(..))) else {
            let ty = self.any_type();
            return format!("note({}, record);", self.expression(ty));
        };
        let (op, value) = match place.ty {
            Type::Scalar(elem) if elem.is_int() && !self.random.one_in(3) => {
                let op = self.random.pick(&OPERATORS);
                (op, self.right_operand(op, elem))
            }
            PAIR if self.random.one_in(2) => ("-", self.expression(PAIR)),
            BOOL => (self.random.pick(&["", "^", "|", "&"]), self.expression(BOOL)),
            ty => ("", self.argument(ty)),
        };
        self.variables[place.root].unread = true;
        format!("{} {op}= {value};", self.spell(&place))
    }

    /// Assigns two places at once, which may overlap.
    fn swap(&mut self) -> String {
        let first = self.place(Access::Write, |ty| !matches!(ty, Type::Slice(..)));
        let second = first.as_ref().and_then(|it| self.place(Access::Write, |ty| ty == it.ty));
        let Some((first, second)) = first.zip(second) else { return self.assignment() };
        let (first, second) = (self.spell(&first), self.spell(&second));
        format!("({first}, {second}) = ({second}, {first});")
    }

    /// A block that reaches a place through a reference.
    fn borrow(&mut self) -> String {
        let access = self.random.pick(&[Access::Read, Access::Write, Access::Write]);
        let Some(place) = self.place(access, |_| true) else { return self.assignment() };
        let (text, borrow) = (self.spell(&place), access.borrow());
        let is_sized = !matches!(place.ty, Type::Slice(..));
        if is_sized
            && self.random.one_in(3)
            && let Some(other) = self.place(access, |ty| ty == place.ty)
        {
            let (condition, second, name) =
                (self.expression(BOOL), self.spell(&other), self.fresh("r"));
            return self.scoped(|this| {
                this.declare(format!("(*{name})"), place.ty, access);
                let body = this.limiting(place.root, access.leaves(), |this| {
                    this.limiting(other.root, access.leaves(), |this| this.arm(None, false))
                });
                let choice = format!(
                    "let {name} = if {condition} {{ {borrow}{text} }} else {{ {borrow}{second} }};"
                );
                this.braces(&[choice, body])
            });
        }
        let (value, ty) = match (place.ty, self.random.below(3)) {
            (Type::Optional(elem), 0..2) => (format!("{borrow}{text}"), Type::Scalar(elem)),
            (Type::Array(elem, len @ 2..) | Type::Slice(elem, len @ 2..), 0) => {
                let start = self.limiting(place.root, access.leaves(), |this| this.index(2));
                let part = len - 1;
                (format!("{borrow}{text}[{start}..][..{part}]"), Type::Slice(elem, part))
            }
            (Type::Array(elem, len) | Type::Slice(elem, len), 1) => {
                let condition = self.expression(BOOL);
                let [a, b] = [(); 2].map(|()| format!("{{ {borrow}{text}[{}] }}", self.index(len)));
                (format!("if {condition} {a} else {b}"), Type::Scalar(elem))
            }
            (ty, _) => (format!("{borrow}{text}"), ty),
        };
        let name = self.fresh("r");
        self.scoped(|this| {
            this.declare(format!("(*{name})"), ty, access);
            let body = this.limiting(place.root, access.leaves(), |this| this.arm(None, false));
            match matches!(place.ty, Type::Optional(_)) && ty != place.ty {
                true => format!("if let Some({name}) = {value} {body}"),
                false => this.braces(&[format!("let {name} = {value};"), body]),
            }
        })
    }
}
