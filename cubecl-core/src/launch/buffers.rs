//! The parts of buffers that a launch takes, and how they become its bindings.

use cubecl_ir::{Kernel, merge_bindings};
use cubecl_runtime::backend::{ALLOCATION_GRAIN, WINDOW_ALIGNMENT};
use cubecl_runtime::{Allocation, Binding, Error};
use smallvec::SmallVec;
use std::ops::Range;

/// One argument's part of a buffer.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub binding: Binding<'a>,
    pub is_written: bool,
    /// The position among the launch's scalars of its offset, unless that is zero.
    pub offset_scalar: Option<usize>,
    /// What that offset counts in.
    pub item_bytes: u64,
}

/// The position of a binding, and the bytes of its buffer that it has.
pub(super) type Window = (usize, Range<u64>);

/// For each part, the first that has the same binding. It is empty if each has its own.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Merges(SmallVec<[u32; 16]>);

impl Merges {
    /// The parts of a buffer share a binding if one of them is written. It fails with the positions of
    /// one that is written and another that overlaps it.
    pub(super) fn of(parts: &[Part<'_>]) -> Result<Self, [usize; 2]> {
        let mut firsts = SmallVec::new();
        for (own, written) in parts.iter().enumerate().filter(|(_, part)| part.is_written) {
            let mut first = own;
            for (other, part) in parts.iter().enumerate() {
                if other == own || !part.binding.shares_buffer(&written.binding) {
                    continue;
                }
                if part.binding.overlaps(&written.binding) {
                    return Err([own, other]);
                }
                firsts.extend(firsts.len() as u32..parts.len() as u32);
                first = first.min(other);
                (firsts[own], firsts[other]) = (first as u32, first as u32);
            }
        }
        Ok(Self(firsts))
    }

    /// Gives a kernel, which was traced with a binding for each part, these bindings.
    pub(super) fn apply(&self, kernel: Kernel) -> Result<Kernel, Error> {
        if self.0.is_empty() {
            return Ok(kernel);
        }
        let name = kernel.name.clone();
        merge_bindings(kernel, &self.0).map_err(|what| {
            let reason = format!("{what} cannot use a part of a buffer whose other parts in the launch have another type");
            Error::compile(&name, reason)
        })
    }

    fn first(&self, part: usize) -> usize {
        self.0.get(part).map_or(part, |&first| first as usize)
    }

    /// The first part of each binding, with its position.
    fn leaders<'p, 'a>(
        &self,
        parts: &'p [Part<'a>],
    ) -> impl Iterator<Item = (usize, &'p Part<'a>)> {
        parts.iter().enumerate().filter(|&(position, _)| self.first(position) == position)
    }

    /// Whether a position may pass 32 bits, since a binding of several types counts in the smallest.
    pub(super) fn has_long_positions(&self, parts: &[Part<'_>]) -> bool {
        let is_mixed = |(part, &first): (&Part<'_>, &u32)| {
            part.binding.elem != parts[first as usize].binding.elem
        };
        parts.iter().zip(&self.0).any(is_mixed)
            && parts.iter().any(|part| part.binding.bytes().end > u32::MAX.into())
    }

    /// The buffer of each binding.
    pub(super) fn buffers<'a>(&self, parts: &[Part<'a>]) -> SmallVec<[&'a Allocation; 16]> {
        self.leaders(parts).map(|(_, part)| part.binding.allocation()).collect()
    }

    /// For each binding whose buffer has over `limit` bytes, the window that holds its parts.
    /// `rebase` is given each offset's scalar, with the items that are before the window.
    pub(super) fn windows(
        &self,
        parts: &[Part<'_>],
        limit: u64,
        mut rebase: impl FnMut(usize, u64),
    ) -> Vec<Window> {
        let mut windows = Vec::new();
        for (position, (leader, part)) in self.leaders(parts).enumerate() {
            let room = part.binding.allocation().bytes();
            if room <= limit {
                continue;
            }
            let members =
                (0..parts.len()).filter(|&one| self.first(one) == leader).map(|one| &parts[one]);
            // A binding is never empty, even for an empty part at its buffer's end.
            let (mut start, mut end, mut step) = (room - 1, 0, WINDOW_ALIGNMENT);
            for Part { binding, item_bytes, .. } in members.clone() {
                (start, end) = (start.min(binding.bytes().start), end.max(binding.bytes().end));
                step = common_multiple(step, *item_bytes);
            }
            start -= start % step;
            for part in members {
                part.offset_scalar
                    .into_iter()
                    .for_each(|scalar| rebase(scalar, start / part.item_bytes));
            }
            windows.push((position, start..end.max(start + 1).next_multiple_of(ALLOCATION_GRAIN)));
        }
        windows
    }
}

/// The error for a written part that overlaps another.
pub(super) fn overlap(kernel: &Kernel, parts: &[Part<'_>], positions: [usize; 2]) -> Error {
    let memories = kernel.bound_memories();
    let [written, other] = positions.map(|position| {
        let name = kernel[memories[position]].path();
        let name = name.map_or(format!("buffer {position}"), |name| format!("`{name}`"));
        format!("{name} ({:?})", parts[position].binding)
    });
    Error::InvalidArgument(format!(
        "kernel `{}` writes to {written}, and some of that is also another of its arguments, {other}",
        kernel.name
    ))
}

/// The least one, or the most that a `u64` holds.
fn common_multiple(a: u64, b: u64) -> u64 {
    let (mut divisor, mut rest) = (a, b);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (a / divisor).saturating_mul(b)
}
