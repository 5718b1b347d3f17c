//! Widens the accesses to records, which the front end moves a scalar at a time.
//!
//! Neighbouring accesses become one that is as wide as its alignment allows. Then a memory of bytes
//! becomes one of words, if every store fills those. So no store touches another field.

mod bytes;
mod groups;

use crate::Elem::{U8, U16, U32};
use crate::rewrite::{Emitter, Expr, rewrite};
use crate::*;
use groups::Chunk;
use rustc_hash::FxHashMap;

pub(super) fn widen(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    // A load may take in a field that another unit writes, which a checker would report.
    if device.is_checker || !kernel.memories.iter().any(|memory| memory.holds_records) {
        return kernel;
    }
    let chunks = groups::chunks(&kernel);
    let scalars = Vec::from_iter(kernel.memories.iter().map(|memory| memory.elem));
    for (id, memory) in (0..).map(MemoryId).zip(&mut kernel.memories) {
        retype(memory, chunks.iter().filter(|chunk| chunk.memory == id));
    }
    let mut places = FxHashMap::default();
    for (number, chunk) in chunks.iter().enumerate() {
        places.extend(chunk.members.iter().map(|&(id, lane)| (id, (number, lane as usize))));
    }
    let mut lanes = vec![Vec::new(); chunks.len()];
    let kernel = rewrite(kernel, |e, inst| {
        let &(number, lane) = places.get(&inst.id)?;
        let (chunk, lanes) = (&chunks[number], &mut lanes[number]);
        let (scalar, expr) = (scalars[chunk.memory.index()], |value| Expr { emitter: e, value });
        let Op::Store(_, values) = &inst.op else {
            if lanes.is_empty() {
                lanes.extend(chunk.load(e, scalar).iter().map(|lane| lane.value));
            }
            return Some(vec![expr(lanes[lane])]);
        };
        let value = e.operand(values[0]).value;
        lanes.resize(chunk.width as usize, value);
        lanes[lane] = value;
        if chunk.members.last().is_some_and(|last| last.0 == inst.id) {
            chunk.store(e, &Vec::from_iter(lanes.iter().copied().map(expr)));
        }
        Some(Vec::new())
    });
    let is_retyped = kernel.memories.iter().map(|memory| memory.elem).ne(scalars);
    super::clean(if is_retyped { bytes::rejoin(kernel) } else { kernel }, device)
}

/// Gives a memory of narrow integers the widest type, up to a word, that no store fills only part of.
fn retype<'a>(memory: &mut Memory, chunks: impl Iterator<Item = &'a Chunk> + Clone) {
    let widest = chunks.clone().map(|chunk| chunk.width).max().unwrap_or(1);
    let width =
        chunks.filter(|chunk| chunk.is_store).fold(widest, |most, chunk| most.min(chunk.width));
    let elem = match (memory.elem, width) {
        (U8, 2) => U16,
        (U8, 4..) | (U16, 2..) => U32,
        _ => return,
    };
    if let Space::Shared(len) = &mut memory.space {
        *len = len.div_ceil(elem.bits() / memory.elem.bits());
    }
    memory.elem = elem;
}

impl Chunk {
    /// Its first scalar's position, and the access of `width` scalars that holds that.
    fn locate<'a>(&self, e: &'a Emitter, width: u32) -> (Expr<'a>, Access) {
        let index = e.kernel().index;
        let offset = e.constant(Const::from_bits(index, self.offset));
        let position = self.base.map_or(offset, |base| e.operand(base) + offset);
        let (index, guard) =
            (position >> i64::from(width.ilog2()), self.guard.map(|g| e.operand(g).value));
        (position, Access { memory: self.memory, index: index.value, guard })
    }

    /// Its scalars, whose type the memory may no longer have.
    fn load<'a>(&self, e: &'a Emitter, scalar: Elem) -> Vec<Expr<'a>> {
        let per_word = e.kernel()[self.memory].elem.bits() / scalar.bits();
        let (position, access) = self.locate(e, self.width.max(per_word));
        let mut words = e.load(access, self.width.div_ceil(per_word));
        if per_word == 1 {
            return words;
        }
        let bits = i64::from(scalar.bits());
        if self.width < per_word {
            let within = match self.alignment >= per_word {
                true => e.constant(self.offset as u32),
                false => position.cast(U32),
            };
            words[0] = words[0] >> ((within & i64::from(per_word - 1)) * bits);
        }
        let lane = |at: u32| {
            (words[(at / per_word) as usize] >> (i64::from(at % per_word) * bits)).cast(scalar)
        };
        (0..self.width).map(lane).collect()
    }

    fn store(&self, e: &Emitter, lanes: &[Expr]) {
        let (word, bits) = (e.kernel()[self.memory].elem, lanes[0].elem().bits());
        let words = lanes.chunks((word.bits() / bits) as usize).map(|parts| {
            let rest = parts[1..].iter().zip(1_i64..);
            rest.fold(parts[0].cast(word), |low, (part, at)| {
                low | part.cast(word) << (at * i64::from(bits))
            })
        });
        e.store(self.locate(e, self.width).1, words);
    }
}
