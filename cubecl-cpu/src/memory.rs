//! Loads, stores and atomics.

use crate::check::{self, Actor, Fault, SiteId};
use crate::machine::{Machine, span};
use crate::program::{Access, Atomic, Change, Lane, Load, Program};
use crate::registers::{Reg, Registers};
use cubecl_ir::{Const, Space, eval};
use cubecl_runtime::Error;
use std::ops::Range;

/// What stands for undefined bits: a NaN in every float type, and a large number in every integer.
pub(crate) const POISON: u64 = 0x7FFB_7FFB_7FFB_7FFB;

/// At least `bytes` bytes of poison: a multiple of 8.
pub(crate) fn poisoned(bytes: u64) -> Result<Vec<u8>, Error> {
    let mut data = Vec::new();
    let len = usize::try_from(bytes).ok().and_then(|len| len.checked_next_multiple_of(8));
    let len = len.filter(|&len| data.try_reserve_exact(len).is_ok());
    data.resize(len.ok_or(Error::out_of_memory(bytes))?, 0);
    poison(&mut data);
    Ok(data)
}

fn poison(data: &mut [u8]) {
    data.as_chunks_mut().0.fill(POISON.to_ne_bytes());
}

/// A memory's contents.
pub(crate) enum Bytes<'a> {
    ReadOnly(&'a [u8]),
    Writable(&'a mut [u8]),
    /// Shared memory, or the units' local memories, one after another.
    PerCube(Vec<u8>),
}

/// The contents of each of the program's memories.
pub(crate) fn bind<'a>(
    program: &Program,
    bindings: impl Iterator<Item = Bytes<'a>>,
) -> Result<Vec<Bytes<'a>>, Error> {
    let mut bindings: Vec<_> = bindings.map(Some).collect();
    let contents = program.memories.iter().map(|array| {
        let scalars = match array.space {
            _ if !array.accessed => 0,
            Space::Global { binding, .. } => {
                return bindings.get_mut(binding as usize).and_then(Option::take).ok_or_else(
                    || Error::InvalidArgument(format!("nothing is bound to {}", array.description)),
                );
            }
            Space::Shared(len) => u64::from(len),
            Space::Local(len) => u64::from(len) * u64::from(program.units),
        };
        poisoned(scalars * array.elem.size() as u64).map(Bytes::PerCube)
    });
    contents.collect()
}

impl Bytes<'_> {
    pub(crate) fn start_cube(&mut self) {
        if let Self::PerCube(data) = self {
            poison(data);
        }
    }

    pub(crate) fn get(&self) -> &[u8] {
        match self {
            Self::ReadOnly(data) => data,
            Self::Writable(data) => data,
            Self::PerCube(data) => data,
        }
    }

    pub(crate) fn get_mut(&mut self) -> &mut [u8] {
        match self {
            Self::ReadOnly(_) => unreachable!("decoding refuses a write to a read-only binding"),
            Self::Writable(data) => data,
            Self::PerCube(data) => data,
        }
    }
}

/// The bits of the scalar of `size` bytes at position `at`.
#[inline]
pub(crate) fn read(data: &[u8], size: usize, at: usize) -> u64 {
    match size {
        1 => data[at].into(),
        2 => u16::from_ne_bytes(data.as_chunks().0[at]).into(),
        4 => u32::from_ne_bytes(data.as_chunks().0[at]).into(),
        _ => u64::from_ne_bytes(data.as_chunks().0[at]),
    }
}

/// Returns whether the write changed the memory.
#[inline]
pub(crate) fn write(data: &mut [u8], size: usize, at: usize, bits: u64) -> bool {
    let before = read(data, size, at);
    match size {
        1 => data[at] = bits as u8,
        2 => data.as_chunks_mut().0[at] = (bits as u16).to_ne_bytes(),
        4 => data.as_chunks_mut().0[at] = (bits as u32).to_ne_bytes(),
        _ => data.as_chunks_mut().0[at] = bits.to_ne_bytes(),
    }
    before != bits
}

/// A unit that makes an access, and the position of the first scalar that it touches.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub unit: u32,
    pub first: usize,
}

impl Lane {
    #[inline]
    fn matters(&self, registers: &Registers, unit: u32) -> bool {
        let holds = |&(test, is): &(Reg, bool)| (registers.row(test)[unit as usize] != 0) == is;
        self.matters_if.as_ref().is_some_and(|conditions| conditions.iter().all(holds))
    }
}

impl Machine<'_> {
    /// How many scalars a unit sees in a memory.
    pub(crate) fn scalars(&self, memory: usize) -> usize {
        let array = &self.program.memories[memory];
        match array.space {
            Space::Global { .. } => self.memories[memory].get().len() / array.elem.size(),
            Space::Shared(len) | Space::Local(len) => len as usize,
        }
    }

    /// The `len` scalars from `start`, if the memory has them all.
    pub(crate) fn in_bounds(
        &self,
        memory: usize,
        site: SiteId,
        actor: Actor,
        start: u128,
        len: usize,
    ) -> Result<Range<usize>, Fault> {
        let (end, scalars) = (start + len as u128, self.scalars(memory));
        if end > scalars as u128 {
            let (site, array) =
                (self.program.sites[usize::from(site)], &self.program.memories[memory]);
            return Err(check::outside(actor, site, array, end - 1, scalars));
        }
        Ok(start as usize..end as usize)
    }

    /// Fills `targets` for the units that the guard lets through.
    pub(crate) fn resolve(
        &mut self,
        access: &Access,
        width: usize,
        active: &[u32],
    ) -> Result<(), Fault> {
        let len = self.scalars(access.memory);
        let array = &self.program.memories[access.memory];
        let unit_stride = if matches!(array.space, Space::Local(_)) { len } else { 0 };
        let items = (len / width.max(1)) as u64;
        let guard = access.guard.map(|guard| self.registers.row(guard));
        self.targets.clear();
        for &unit in active {
            if guard.is_some_and(|guard| guard[unit as usize] == 0) {
                continue;
            }
            let index = self.registers.bits(access.index, unit);
            if index >= items {
                let site = self.program.sites[usize::from(access.site)];
                let last = (u128::from(index) + 1) * width.max(1) as u128 - 1;
                return Err(check::outside(Actor::unit(unit), site, array, last, len));
            }
            let first = unit as usize * unit_stride + index as usize * width;
            self.targets.push(Target { unit, first });
        }
        Ok(())
    }

    /// Gives zero to the units that a guard stops.
    fn zero_if_guarded(&mut self, access: &Access, result: Reg, active: &[u32]) {
        if access.guard.is_some() {
            result.words().for_each(|row| self.registers.row_mut(row)[span(active)].fill(0));
        }
    }

    pub(crate) fn load(
        &mut self,
        Load { access, lanes }: &Load,
        active: &[u32],
    ) -> Result<(), Fault> {
        self.resolve(access, lanes.len(), active)?;
        if let Some(mut watch) = self.checker.watch(access.memory, access.site) {
            for &Target { unit, first } in &self.targets {
                for (at, lane) in (first..).zip(lanes) {
                    if lane.matters(&self.registers, unit) {
                        watch.load(Actor::unit(unit), at)?;
                    }
                }
            }
        }
        for (offset, &Lane { result, .. }) in lanes.iter().enumerate() {
            self.zero_if_guarded(access, result, active);
            let data = self.memories[access.memory].get();
            if result.size() == 4 {
                let (row, words) = (self.registers.row_mut(result), data.as_chunks().0);
                for &Target { unit, first } in &self.targets {
                    row[unit as usize] = u32::from_ne_bytes(words[first + offset]);
                }
            } else {
                for &Target { unit, first } in &self.targets {
                    self.registers.set(result, unit, read(data, result.size(), first + offset));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn store(
        &mut self,
        access: &Access,
        values: &[Reg],
        active: &[u32],
    ) -> Result<(), Fault> {
        self.resolve(access, values.len(), active)?;
        if let Some(mut watch) = self.checker.watch(access.memory, access.site) {
            for &Target { unit, first } in &self.targets {
                (first..first + values.len()).for_each(|at| watch.store(Actor::unit(unit), at));
            }
        }
        let data = self.memories[access.memory].get_mut();
        for (offset, &value) in values.iter().enumerate() {
            for &Target { unit, first } in &self.targets {
                let bits = self.registers.bits(value, unit);
                self.changes += u64::from(write(data, value.size(), first + offset, bits));
            }
        }
        Ok(())
    }

    pub(crate) fn atomic(&mut self, atomic: &Atomic, active: &[u32]) -> Result<(), Fault> {
        let Atomic { access, change, old, overwrites } = atomic;
        self.resolve(access, 1, active)?;
        if let Some(mut watch) = self.checker.watch(access.memory, access.site) {
            for &Target { unit, first } in &self.targets {
                let returns = old.as_ref().is_some_and(|old| old.matters(&self.registers, unit));
                let writes = !matches!(change, Change::Keep);
                if returns || writes {
                    watch.atomic(Actor::unit(unit), first, returns || !overwrites, writes)?;
                }
            }
        }
        if let Some(old) = old {
            self.zero_if_guarded(access, old.result, active);
        }
        let elem = self.program.memories[access.memory].elem;
        let (memory, size) = (&mut self.memories[access.memory], elem.size());
        for &Target { unit, first } in &self.targets {
            let held = Const::from_bits(elem, read(memory.get(), size, first));
            let get = |reg| self.registers.get(reg, unit);
            let new = match *change {
                Change::Keep => None,
                Change::Replace(new) => Some(get(new)),
                Change::Update(op, value) => Some(eval::binary(op, held, get(value))),
                Change::CompareSwap { expected, new } => (held == get(expected)).then(|| get(new)),
            };
            if let Some(releases) = &mut self.checker.order.releases {
                releases.atomic(unit, (access.memory, first), old.is_some(), new.is_some());
            }
            if let Some(new) = new {
                self.changes += u64::from(write(memory.get_mut(), size, first, new.bits()));
            }
            if let Some(old) = old {
                self.registers.set(old.result, unit, held.bits());
            }
        }
        Ok(())
    }
}
