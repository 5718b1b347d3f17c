//! The values of a cube's units: a row of 32-bit words for each register, a column for each unit.

use cubecl_ir::{Const, Elem};
use std::ops::Range;

/// Where a value lives. A narrow one is zero-extended, and a 64-bit one takes two rows, low first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reg {
    pub row: u32,
    pub elem: Elem,
    /// The type's width, cached because every unit's access needs it.
    bits: u8,
}

impl Reg {
    #[inline]
    pub(crate) fn size(self) -> usize {
        self.bits.div_ceil(8).into()
    }

    #[inline]
    fn is_wide(self) -> bool {
        self.bits == 64
    }

    /// Each of its rows, as a `u32` register.
    pub(crate) fn words(self) -> impl Iterator<Item = Reg> {
        (self.row..=self.row + u32::from(self.is_wide())).map(|row| Reg {
            row,
            elem: Elem::U32,
            bits: 32,
        })
    }
}

/// Hands out rows, most recently released first, because those are still in the cache.
#[derive(Default)]
pub(crate) struct Allocator {
    pub rows: u32,
    /// Single rows, then pairs.
    free: [Vec<u32>; 2],
}

impl Allocator {
    pub(crate) fn take(&mut self, elem: Elem) -> Reg {
        let mut reg = Reg { row: self.rows, elem, bits: elem.bits() as u8 };
        match self.free[usize::from(reg.is_wide())].pop() {
            Some(row) => reg.row = row,
            None => self.rows += 1 + u32::from(reg.is_wide()),
        }
        reg
    }

    pub(crate) fn release(&mut self, reg: Reg) {
        self.free[usize::from(reg.is_wide())].push(reg.row);
    }
}

pub(crate) struct Registers {
    words: Vec<u32>,
    units: usize,
}

impl Registers {
    pub(crate) fn new(rows: u32, units: u32) -> Self {
        Self { words: vec![0; rows as usize * units as usize], units: units as usize }
    }

    pub(crate) fn first(&self, rows: u32) -> &[u32] {
        &self.words[..rows as usize * self.units]
    }

    pub(crate) fn zero_first(&mut self, rows: u32) {
        self.words[..rows as usize * self.units].fill(0);
    }

    /// A copy of all of one unit's registers.
    pub(crate) fn column(&self, unit: usize) -> Vec<u32> {
        self.words.iter().skip(unit).step_by(self.units).copied().collect()
    }

    pub(crate) fn set_column(&mut self, unit: usize, column: &[u32]) {
        let words = self.words.iter_mut().skip(unit).step_by(self.units);
        words.zip(column).for_each(|(word, &saved)| *word = saved);
    }

    #[inline]
    pub(crate) fn row(&self, reg: Reg) -> &[u32] {
        &self.words[reg.row as usize * self.units..][..self.units]
    }

    #[inline]
    pub(crate) fn row_mut(&mut self, reg: Reg) -> &mut [u32] {
        &mut self.words[reg.row as usize * self.units..][..self.units]
    }

    /// Some columns of the row `result`, and the same columns of other rows.
    #[inline]
    pub(crate) fn split<const N: usize>(
        &mut self,
        result: Reg,
        operands: [Reg; N],
        columns: Range<usize>,
    ) -> (&mut [u32], [&[u32]; N]) {
        let units = self.units;
        let (before, rest) = self.words.split_at_mut(result.row as usize * units);
        let (row, after) = rest.split_at_mut(units);
        let mut sources = [&[][..]; N];
        for (source, operand) in sources.iter_mut().zip(operands) {
            *source = match operand.row.checked_sub(result.row + 1) {
                Some(later) => &after[later as usize * units..][columns.clone()],
                None => &before[operand.row as usize * units..][columns.clone()],
            };
        }
        (&mut row[columns], sources)
    }

    #[inline]
    pub(crate) fn bits(&self, reg: Reg, unit: u32) -> u64 {
        let at = reg.row as usize * self.units + unit as usize;
        let high = if reg.is_wide() { self.words[at + self.units] } else { 0 };
        u64::from(high) << 32 | u64::from(self.words[at])
    }

    #[inline]
    pub(crate) fn get(&self, reg: Reg, unit: u32) -> Const {
        Const::from_bits(reg.elem, self.bits(reg, unit))
    }

    /// Gives the unit's register as many of the low `bits` as its type has.
    #[inline]
    pub(crate) fn set(&mut self, reg: Reg, unit: u32, bits: u64) {
        let bits = bits & (u64::MAX >> (64 - reg.bits));
        let at = reg.row as usize * self.units + unit as usize;
        self.words[at] = bits as u32;
        if reg.is_wide() {
            self.words[at + self.units] = (bits >> 32) as u32;
        }
    }
}
