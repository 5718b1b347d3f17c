//! Operations on scalars.
//!
//! Every float that a variable holds is a multiple of a quarter, and at most 256 in size. So none
//! of these operations rounds, not even those that a device may approximate.

use super::function::Generator;
use super::types::{BOOL, INTEGERS, Type, WORD};
use super::variables::Access;
use cubecl_ir::Elem;

pub const OPERATORS: [&str; 12] = ["+", "+", "-", "*", "*", "^", "&", "|", "<<", ">>", "/", "%"];
const COMPARISONS: [&str; 6] = ["==", "!=", "<", "<=", ">", ">="];

pub fn convert(integer: &str, to: Elem) -> String {
    match to {
        Elem::Bool => format!("({integer} & 1 != 0)"),
        Elem::F32 | Elem::F64 => format!("({integer} as i8 as {to} * 0.25)"),
        // A product spreads a word's bits over both halves.
        Elem::I64 | Elem::U64 => format!("({integer} as i32 as {to} * 0x1_0001)"),
        _ => format!("({integer} as {to})"),
    }
}

impl Generator {
    pub fn literal(&mut self, elem: Elem) -> String {
        let number = match elem {
            Elem::Bool => return self.random.one_in(2).to_string(),
            _ if elem.is_float() => format!("{:?}", self.random.below(80) as f32 / 4.0 - 8.0),
            _ => self.random.scalar(elem).to_int().to_string(),
        };
        if number.starts_with('-') {
            format!("({number}{elem})")
        } else {
            format!("{number}{elem}")
        }
    }

    fn of(&mut self, elem: Elem) -> String {
        self.expression(Type::Scalar(elem))
    }

    /// A literal, or a place of another type.
    pub fn converted(&mut self, elem: Elem) -> String {
        let is_integer = |ty| matches!(ty, Type::Scalar(elem) if elem.is_int());
        let place = (!self.random.one_in(4)).then(|| self.place(Access::Read, is_integer));
        let Some(place) = place.flatten() else { return self.literal(elem) };
        convert(&self.spell(&place), elem)
    }

    pub fn operation(&mut self, elem: Elem) -> String {
        match elem {
            Elem::Bool => self.test(),
            _ if elem.is_float() => self.float(elem),
            _ => match self.random.below(10) {
                0..5 => {
                    let (left, op) = (self.of(elem), self.random.pick(&OPERATORS));
                    format!("({left} {op} {})", self.right_operand(op, elem))
                }
                5..7 => self.cast(elem),
                _ => self.method(elem),
            },
        }
    }

    pub fn right_operand(&mut self, op: &str, elem: Elem) -> String {
        match op {
            "<<" | ">>" => {
                let amount = self.integer();
                self.of(amount)
            }
            "/" | "%" if self.random.one_in(3) => format!("{}{elem}", 1 + self.random.below(9)),
            "/" | "%" if !self.random.one_in(6) => format!("({} | 1)", self.of(elem)),
            _ => self.argument(Type::Scalar(elem)),
        }
    }

    fn cast(&mut self, to: Elem) -> String {
        let from = if self.random.one_in(3) { self.random.pick(&INTEGERS) } else { self.scalar() };
        let value = self.of(from);
        if from.is_float() {
            let scale = 2_f64.powi(self.random.pick(&[0, 2, 8, 24, 29, 60]));
            format!("(({value} * {scale:.1}) as {to})")
        } else if from.is_int() && self.random.one_in(6) {
            format!("({value} as f32 as {to})")
        } else {
            format!("({value} as {to})")
        }
    }

    fn method(&mut self, elem: Elem) -> String {
        let x = self.of(elem);
        let mut name = |names: &[&'static str]| self.random.pick(names);
        let (same, count) = (
            name(&[
                "wrapping_add",
                "wrapping_sub",
                "wrapping_mul",
                "saturating_add",
                "saturating_sub",
                "saturating_mul",
                "min",
                "max",
            ]),
            name(&["count_ones", "leading_zeros", "trailing_zeros"]),
        );
        let by_word = name(&["rotate_left", "rotate_right", "wrapping_shl", "wrapping_shr"]);
        let overflowing = name(&["overflowing_add", "overflowing_sub", "overflowing_mul"]);
        let (alone, dividing) = match elem.is_signed() {
            true => (name(&["abs", "signum", "wrapping_neg"]), name(&["div_euclid", "rem_euclid"])),
            false => {
                (name(&["reverse_bits", "wrapping_neg"]), name(&["div_ceil", "next_multiple_of"]))
            }
        };
        match self.random.below(16) {
            0..4 => format!("{x}.{same}({})", self.argument(Type::Scalar(elem))),
            4 => format!("({x}.{count}() as {elem})"),
            5 => format!("{x}.{by_word}({})", self.argument(WORD)),
            6 => {
                format!("({x}.{overflowing}({}).{} as {elem})", self.of(elem), self.random.below(2))
            }
            7 => format!("{x}.{alone}()"),
            8 => format!("runtime({x}).{dividing}({})", self.right_operand("/", elem)),
            9 => format!("({x}.abs_diff({}) as {elem})", self.of(elem)),
            10 => format!("{x}.pow({} % 5)", self.expression(WORD)),
            11 => format!("runtime({x}).clamp({} % 8, 6)", self.of(elem)),
            14 if !elem.is_signed() => {
                let (name, carry) = self.random.pick(&[
                    ("carrying_add", BOOL),
                    ("borrowing_sub", BOOL),
                    ("carrying_mul", Type::Scalar(elem)),
                ]);
                let (other, carry) = (self.of(elem), self.expression(carry));
                format!("({x}.{name}({other}, {carry}).{} as {elem})", self.random.below(2))
            }
            15 => {
                let (other, lane) = (self.of(elem), self.index(2));
                format!("runtime(Vector::<{elem}, Const<2>>::from([{x}, {other}]))[{lane}]")
            }
            12 if elem.is_signed() => format!("(-{x})"),
            _ => format!("(!{x})"),
        }
    }

    fn test(&mut self) -> String {
        match self.random.below(10) {
            0..5 => {
                let ty = if self.random.one_in(4) {
                    self.any_type()
                } else {
                    Type::Scalar(self.scalar())
                };
                // A comparison of other types than numbers borrows its left side.
                let left = format!("({{ {} }})", self.expression(ty));
                format!("({left} {} {})", self.random.pick(&COMPARISONS), self.argument(ty))
            }
            5..8 => {
                let op = self.random.pick(&["&&", "&&", "||", "||", "&", "|", "^"]);
                format!("({} {op} {})", self.expression(BOOL), self.expression(BOOL))
            }
            8 => self.matches(),
            _ => format!("(!{})", self.expression(BOOL)),
        }
    }

    fn float(&mut self, elem: Elem) -> String {
        const TAMED: &str = "clamp(-256.0, 256.0)";
        let x = self.of(elem);
        match self.random.below(8) {
            0..2 => {
                let names = ["abs", "floor", "ceil", "trunc", "round", "round_ties_even", "fract"];
                format!("{x}.{}()", self.random.pick(&names))
            }
            2 => format!("{x}.{}({})", self.random.pick(&["min", "max"]), self.of(elem)),
            3 => format!("({x} {} {}).{TAMED}", self.random.pick(&["+", "-"]), self.of(elem)),
            4 => format!("({x} * {}).round().{TAMED}", self.of(elem)),
            5 => format!("{x}.mul_add({}, {}).floor().{TAMED}", self.of(elem), self.of(elem)),
            6 => format!("({x} % {})", self.random.pick(&["0.75", "2.0", "-3.5"])),
            _ => format!("(-{x})"),
        }
    }
}
