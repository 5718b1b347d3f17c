//! Whole functions, and calls of them.
//!
//! Each has a `record`, into which it notes what would otherwise go unobserved.

use super::closure::Closure;
use super::control::Targets;
use super::number::convert;
use super::types::{COMPOUNDS, INTEGERS, Type, WORD};
use super::variables::{Access, Variable};
use cubecl_fuzz::Random;
use cubecl_fuzz::batch::WORDS;
use cubecl_ir::Elem;

/// How many outermost statements a case may have.
const STATEMENTS: [usize; 6] = [1, 1, 1, 2, 2, 4];
/// The compound expressions and statements in each of those, at most.
const FUEL: i32 = 11;
/// How deep they nest, at most.
const MAX_DEPTH: u32 = 7;

/// What may stand for `u64` and `i64`.
const LONG: [[&str; 2]; 5] =
    [["u64", "i64"], ["u64", "i64"], ["usize", "isize"], ["usize", "isize"], ["u128", "i128"]];

pub struct Generator {
    pub random: Random,
    /// The few types of this case, so that its variables meet.
    scalars: Vec<Elem>,
    compound: Type,
    pub variables: Vec<Variable>,
    pub targets: Targets,
    pub closures: Vec<Closure>,
    helpers: Vec<Helper>,
    fuel: i32,
    depth: u32,
    /// Whether statements go on one line. An expression that may panic never spans lines, so that
    /// the host and a device name the same one.
    pub is_inline: bool,
    /// Whether an index is being written, and is to be simple.
    pub is_indexing: bool,
    names: u32,
}

#[derive(Clone)]
struct Helper {
    name: String,
    /// A parameter with no access is passed by value.
    params: Vec<(Type, Access)>,
    result: Type,
    source: String,
}

/// A module with `fn case(words: &mut [u32], record: &mut u32) -> u32`.
pub fn generate(seed: u64) -> String {
    let mut random = Random::new(seed);
    let mut scalars = vec![Elem::U32, Elem::Bool, random.pick(&INTEGERS), random.pick(&INTEGERS)];
    scalars.extend(random.pick(&[None, None, Some(Elem::F32), Some(Elem::F32), Some(Elem::F64)]));
    let mut generator = Generator {
        compound: random.pick(&COMPOUNDS),
        random,
        scalars,
        variables: Vec::new(),
        targets: Targets::returning(WORD),
        closures: Vec::new(),
        helpers: Vec::new(),
        fuel: FUEL,
        depth: 0,
        is_inline: false,
        is_indexing: false,
        names: 0,
    };
    let body = generator.entry();
    let helpers: String = generator.helpers.iter().map(|helper| &*helper.source).collect();
    let source = format!(
        "// Seed {seed}.\nuse cubecl_fuzz::prelude::*;\n\n{helpers}\
         #[cube]\npub fn case(words: &mut [u32], record: &mut u32) -> u32 {body}\n"
    );
    let [unsigned, signed] = generator.random.pick(&LONG);
    source.replace("u64", unsigned).replace("i64", signed)
}

impl Generator {
    /// The body of `case`, which starts with a variable of each of its scalar types.
    fn entry(&mut self) -> String {
        self.declare("(*words)".into(), Type::Slice(Elem::U32, WORDS), Access::Write);
        let mut lines = Vec::new();
        for (position, elem) in self.scalars.clone().into_iter().enumerate() {
            let (name, word) = (self.fresh("v"), format!("words[{position}]"));
            lines.push(format!("let mut {name} = {};", convert(&word, elem)));
            self.declare(name, Type::Scalar(elem), Access::Write);
        }
        for _ in 0..self.random.pick(&STATEMENTS) {
            self.fuel = FUEL;
            lines.push(self.nested(Self::statement));
        }
        self.variables.iter_mut().for_each(|variable| variable.unread = true);
        lines.extend(self.notes(1));
        lines.push(self.expression(WORD));
        self.braces(&lines)
    }

    pub fn fresh(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    pub fn scalar(&mut self) -> Elem {
        self.random.pick(&self.scalars)
    }

    pub fn integer(&mut self) -> Elem {
        Some(self.scalar()).filter(|elem| elem.is_int()).unwrap_or(self.scalars[2])
    }

    pub fn any_type(&mut self) -> Type {
        match self.random.below(8) {
            0 => Type::Array(self.scalar(), 3),
            1 => self.compound,
            2 => Type::Optional(self.scalar()),
            _ => Type::Scalar(self.scalar()),
        }
    }

    /// Whether only the simplest things may be written here.
    pub fn is_spent(&self) -> bool {
        self.fuel <= 0 || self.is_indexing || self.depth >= MAX_DEPTH
    }

    pub fn depth(&self) -> usize {
        self.depth as usize
    }

    /// Pays for something compound, whose parts `write` gives.
    pub fn nested<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        (self.fuel, self.depth) = (self.fuel - 1, self.depth + 1);
        let written = write(self);
        self.depth -= 1;
        written
    }

    /// A call of a helper, which is often written for it.
    pub fn call(&mut self, result: Type) -> String {
        let known: Vec<_> = self.helpers.iter().filter(|it| it.result == result).cloned().collect();
        let Helper { name, params, .. } =
            self.random.any(&known).unwrap_or_else(|| self.helper(result));
        format!("{name}({}record)", self.arguments(&params))
    }

    fn arguments(&mut self, params: &[(Type, Access)]) -> String {
        let Some((&(ty, access), rest)) = params.split_first() else { return String::new() };
        if access == Access::None {
            return format!("{}, {}", self.argument(ty), self.arguments(rest));
        }
        let (borrow, owned) = match ty {
            Type::Slice(elem, len) => (access.borrow(), Type::Array(elem, len)),
            _ => (access.borrow(), ty),
        };
        let Some(place) = self.place(access, |found| found == ty || found == owned) else {
            return format!("{borrow}{{ {} }}, {}", self.expression(owned), self.arguments(rest));
        };
        let text = self.spell(&place);
        let rest = self.limiting(place.root, access.leaves(), |this| this.arguments(rest));
        format!("{borrow}{text}, {rest}")
    }

    fn helper(&mut self, result: Type) -> Helper {
        let params: Vec<_> = (0..=self.random.below(3)).map(|_| self.param()).collect();
        let caller = (
            std::mem::take(&mut self.variables),
            std::mem::take(&mut self.closures),
            std::mem::replace(&mut self.targets, Targets::returning(result)),
            std::mem::take(&mut self.is_inline),
            std::mem::replace(&mut self.depth, 2),
        );
        let mut signature = String::new();
        for &(ty, access) in &params {
            let name = self.fresh("p");
            if access == Access::None {
                signature += &format!("mut {name}: {ty}, ");
                self.declare(name, ty, Access::Write);
            } else {
                signature += &format!("{name}: {}{ty}, ", access.borrow());
                self.declare(format!("(*{name})"), ty, access);
            }
        }
        let (name, body) = (self.fresh("helper"), self.block(|this| this.expression(result)));
        let body = match self.random.one_in(5) {
            true => {
                let names = signature.split(", ").filter_map(|param| param.split_once(':'));
                let names: String = names
                    .map(|(name, _)| format!("{}, ", name.trim_start_matches("mut ")))
                    .collect();
                format!(
                    "{{\nfn inner({signature}record: &mut u32) -> {result} {body}\ninner({names}record)\n}}"
                )
            }
            false => body,
        };
        let source =
            format!("#[cube]\nfn {name}({signature}record: &mut u32) -> {result} {body}\n\n");
        (self.variables, self.closures, self.targets, self.is_inline, self.depth) = caller;
        let helper = Helper { name, params, result, source };
        self.helpers.push(helper.clone());
        helper
    }

    /// A reference is to something that the caller has.
    fn param(&mut self) -> (Type, Access) {
        let access = self.random.pick(&[Access::None, Access::Read, Access::Write, Access::Write]);
        match (access != Access::None).then(|| self.place(access, |_| true)).flatten() {
            Some(place) => match place.ty {
                Type::Array(elem, len) if self.random.one_in(2) => (Type::Slice(elem, len), access),
                ty => (ty, access),
            },
            None => (self.any_type(), Access::None),
        }
    }
}
