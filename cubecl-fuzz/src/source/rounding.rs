//! Float arithmetic that rounds, and is compared bit for bit.
//!
//! Operands repeat, which invites a compiler to reorder, cancel and fuse them. Nothing overflows or
//! becomes subnormal.

use super::function::Generator;
use super::number::convert;
use super::types::WORD;
use cubecl_ir::Elem;

const NAMES: [&str; 3] = ["fa", "fb", "fc"];

impl Generator {
    pub fn rounded_sums(&mut self) -> String {
        let elem = self.random.pick(&[Elem::F32, Elem::F32, Elem::F32, Elem::F64]);
        let [a, b, c] = [0.1, 0.37, 1000.3]
            .map(|scale| format!("{} * {scale}", convert(&self.expression(WORD), elem)));
        let (first, second) = (self.terms(3), self.terms(3));
        format!(
            "{{ let (mut fa, fb, fc) = ({a}, {b}, {c}); note(runtime::<{elem}>({first}).to_bits(), record); \
             for _ in 0..2u32 {{ fa = runtime::<{elem}>({second}).clamp(-1e3, 1e3); }} note(fa.to_bits(), record); }}"
        )
    }

    fn terms(&mut self, depth: u32) -> String {
        let (name, sign) = (self.random.pick(&NAMES), self.random.pick(&["+", "-"]));
        if depth == 0 {
            return name.into();
        }
        let left = self.terms(depth - 1);
        match self.random.below(6) {
            0 => format!("({left} * {})", self.random.pick(&["fb", "fc", "0.3", "3.0"])),
            1 => format!("({left} {sign} {})", self.random.pick(&["0.1", "12582912.0", "1e8"])),
            2 | 3 => format!("({left} {sign} {name})"),
            _ => format!("({left} {sign} {})", self.terms(depth - 1)),
        }
    }
}
