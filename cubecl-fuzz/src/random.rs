//! The choices that both generators make.

use cubecl_ir::{Const, Elem};

/// A seed's stream of choices, which is the same on every platform.
pub struct Random(fastrand::Rng);

impl Random {
    /// The stream of `seed`.
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed).fork())
    }

    /// A number below `count`.
    pub fn below(&mut self, count: usize) -> usize {
        self.0.u32(..count as u32) as usize
    }

    /// True once in `count` times.
    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    /// One of the choices, of which there is at least one.
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// One of the choices, if there are any.
    pub fn any<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        (!choices.is_empty()).then(|| self.pick(choices))
    }

    /// A scalar that is often small, and often beside a limit or a power of two.
    pub fn scalar(&mut self, elem: Elem) -> Const {
        let near = self.below(3) as i128 - 1;
        match self.below(8) {
            0..4 => Const::from_int(elem, self.below(8) as i128),
            4 => Const::from_int(elem, -(self.below(4) as i128)),
            5 => Const::from_int(elem, (1 << self.below(elem.bits() as usize)) + near),
            6 => self.pick(&[Const::min_value(elem), Const::max_value(elem)]),
            _ => Const::from_bits(elem, self.0.u64(..)),
        }
    }
}
