//! Makes one memory of the bindings that are parts of one buffer.
//!
//! No pass or device then has to allow for two memories that are the same.

use crate::legalize::atomic_on_bits;
use crate::rewrite::{Emitter, Expansion, Expr, rewrite};
use crate::*;

impl Kernel {
    /// The memory of each binding, in order.
    pub fn bound_memories(&self) -> Vec<MemoryId> {
        let mut bound = vec![MemoryId(0); self.bindings as usize];
        for (id, memory) in (0..).map(MemoryId).zip(&self.memories) {
            if let Space::Global { binding, .. } = memory.space {
                bound[binding as usize] = id;
            }
        }
        bound
    }
}

/// Gives each binding's accesses to its entry in `firsts`, which is itself or an earlier one that stays.
/// Where their types differ, the memory holds integers of the smallest. It fails with the name of what
/// cannot use those.
pub fn merge_bindings(mut kernel: Kernel, firsts: &[u32]) -> Result<Kernel, &'static str> {
    let (bound, old) = (kernel.bound_memories(), kernel.memories.clone());
    let mut targets = Vec::from_iter((0..old.len() as u32).map(MemoryId));
    let mut numbers = Vec::<u32>::new();
    kernel.bindings = 0;
    for (&own, &first) in bound.iter().zip(firsts) {
        let target = bound[first as usize];
        let is_new = own == target;
        let binding = if is_new { kernel.bindings } else { numbers[first as usize] };
        kernel.bindings += u32::from(is_new);
        numbers.push(binding);
        targets[own.index()] = target;
        let is_written =
            |id| matches!(kernel[id], Memory { space: Space::Global { writable: true, .. }, .. });
        let (writable, elems) =
            ([own, target].into_iter().any(is_written), [own, target].map(|id| kernel[id].elem));
        // The entry of a memory that is merged away stays in the table, unused.
        kernel[own].space = Space::Local(1);
        kernel[target].space = Space::Global { binding, writable };
        if elems[0] != elems[1] {
            kernel[target].elem =
                std::cmp::min_by_key(elems[0], elems[1], |elem| elem.size()).unsigned();
        }
    }
    let is_retyped = Vec::from_iter(
        targets.iter().zip(&old).map(|(&target, old)| kernel[target].elem != old.elem),
    );
    let mut refused = None;
    Inst::visit_mut(&mut kernel.body, &mut |inst| {
        if inst.op.access().is_none() && inst.op.memories().any(|id| is_retyped[id.index()]) {
            refused = Some("a matrix or an asynchronous copy");
        }
        if let Op::Pipeline(op) = &mut inst.op {
            op.places.iter_mut().for_each(|(memory, _)| *memory = targets[memory.index()]);
        }
        inst.op.memory_mut().into_iter().for_each(|memory| *memory = targets[memory.index()]);
    });
    for map in &mut kernel.tensor_maps {
        if is_retyped[bound[map.binding as usize].index()] {
            refused = Some("a tensor map");
        }
        map.binding = numbers[map.binding as usize];
    }
    refused.map_or_else(|| fit_accesses(kernel).map_err(|_| "an atomic"), Err)
}

/// Converts each access whose values are not of its memory's type, which is an unsigned integer that
/// divides them. It fails with the line of an atomic that is narrow, or is not one such integer.
pub fn fit_accesses(kernel: Kernel) -> Result<Kernel, Location> {
    let (mut has_misfit, mut refused) = (false, None);
    Inst::visit(&kernel.body, &mut |inst| {
        let Some(elem) = misfit(&kernel, inst) else { return };
        has_misfit = true;
        if let Op::Atomic(_, Access { memory, .. }) = inst.op
            && (elem.size() != kernel[memory].elem.size() || elem.size() < 4)
        {
            refused = refused.or(Some(inst.location));
        }
    });
    match refused {
        Some(location) => Err(location),
        None => Ok(if has_misfit { rewrite(kernel, fit) } else { kernel }),
    }
}

/// The type of an access's values, if that is not its memory's.
fn misfit(kernel: &Kernel, inst: &Inst) -> Option<Elem> {
    let memory = inst.op.access()?.memory;
    let value = match &inst.op {
        Op::Store(_, values) => values[0],
        Op::Atomic(AtomicOp::Store(value), _) => *value,
        _ => inst.results.first,
    };
    Some(kernel[value].elem).filter(|&elem| elem != kernel[memory].elem)
}

fn fit<'a>(e: &'a Emitter, inst: &Inst) -> Expansion<'a> {
    let (elem, access) = (misfit(&e.kernel(), inst)?, e.access(inst.op.access()?));
    let grain = e.kernel()[access.memory].elem;
    let (pieces, bits) = (elem.size() / grain.size(), i64::from(grain.bits()));
    let split = |value| {
        let value = e.operand(value);
        let whole = if elem == Elem::Bool { value.cast(grain) } else { value.bits() };
        (0..pieces as i64).map(move |piece| (whole >> (piece * bits)).cast(grain))
    };
    let join = |pieces: &[Expr<'a>]| {
        let widened = pieces
            .iter()
            .zip(0_i64..)
            .map(|(piece, at)| piece.cast(elem.unsigned()) << (at * bits));
        let whole = widened.reduce(|low, high| low | high)?;
        Some(if elem == Elem::Bool { whole.ne(0) } else { whole.bitcast(elem) })
    };
    // An access that would be too wide is made lane by lane.
    let width = inst.width() as usize;
    let (lanes, count) = if width * pieces > 16 { (1, width as i64) } else { (width, 1) };
    let first = e.operand(inst.op.access()?.index);
    let places = (0..count).map(|at| match count {
        1 => access,
        _ => Access { index: (first * count + at).value, ..access },
    });
    match inst.op {
        // These do not depend on the sign, and so need no loop.
        Op::Atomic(AtomicOp::Update(op, value), _)
            if elem.is_int() && !matches!(op, BinaryOp::Min | BinaryOp::Max) =>
        {
            let update = AtomicOp::Update(op, e.operand(value).bits().value);
            Some(vec![e.value(Op::Atomic(update, access), grain).bitcast(elem)])
        }
        Op::Atomic(op, _) => Some(Vec::from_iter(atomic_on_bits(e, op, access, elem))),
        Op::Store(_, ref values) => {
            for (place, values) in places.zip(values.chunks(lanes)) {
                e.store(place, values.iter().copied().flat_map(split));
            }
            Some(Vec::new())
        }
        _ => {
            let loaded =
                Vec::from_iter(places.flat_map(|place| e.load(place, (lanes * pieces) as u32)));
            loaded.chunks(pieces).map(join).collect()
        }
    }
}
