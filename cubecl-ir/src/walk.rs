//! Questions that several passes ask of instructions.

use crate::*;

impl Op {
    pub(crate) fn is_loop(&self) -> bool {
        matches!(self, Op::Loop(..) | Op::For(..))
    }

    /// What a `Break` out of this loop or block names.
    pub(crate) fn label(&self) -> Option<Label> {
        match *self {
            Op::Loop(label, _) | Op::For(label, ..) | Op::Block(label, _) => Some(label),
            _ => None,
        }
    }

    /// Where a load, a store or an atomic goes.
    pub(crate) fn access(&self) -> Option<Access> {
        match *self {
            Op::Load(access) | Op::Store(access, _) | Op::Atomic(_, access) => Some(access),
            _ => None,
        }
    }

    pub(crate) fn access_mut(&mut self) -> Option<&mut Access> {
        match self {
            Op::Load(access) | Op::Store(access, _) | Op::Atomic(_, access) => Some(access),
            _ => None,
        }
    }

    /// The memory that the operation touches, a matrix's included.
    pub(crate) fn memory(&self) -> Option<MemoryId> {
        match self {
            Op::Matrix(MatrixOp::Load(_, at) | MatrixOp::Store(_, at)) => Some(at.memory),
            _ => self.access().map(|access| access.memory),
        }
    }

    /// Every memory that it touches.
    pub(crate) fn memories(&self) -> impl Iterator<Item = MemoryId> {
        let places = if let Op::Pipeline(op) = self { &op.places[..] } else { &[] };
        self.memory().into_iter().chain(places.iter().map(|place| place.0))
    }

    pub(crate) fn memory_mut(&mut self) -> Option<&mut MemoryId> {
        match self {
            Op::Matrix(MatrixOp::Load(_, at) | MatrixOp::Store(_, at)) => Some(&mut at.memory),
            _ => self.access_mut().map(|access| &mut access.memory),
        }
    }
}

impl MatrixOp {
    /// The matrices that the operation names.
    pub(crate) fn matrices_mut(&mut self) -> Vec<&mut MatrixId> {
        match self {
            Self::Fill(matrix, _) | Self::Load(matrix, _) | Self::Store(matrix, _) => vec![matrix],
            Self::Len(matrix) | Self::Get(matrix, _) | Self::Set(matrix, ..) => vec![matrix],
            Self::Cast { from, to } | Self::Copy { from, to } => vec![from, to],
            Self::ReduceRows { from, to, .. } => vec![from, to],
            Self::Positions { to, .. } => vec![to],
            Self::MulAdd { a, b, c, d } => vec![a, b, c, d],
        }
    }

    pub(crate) fn matrices(mut self) -> Vec<MatrixId> {
        self.matrices_mut().into_iter().map(|matrix| *matrix).collect()
    }
}

impl Inst {
    /// How many scalars a load, a store or an atomic moves.
    pub(crate) fn width(&self) -> u32 {
        match &self.op {
            Op::Load(_) => self.results.count,
            Op::Store(_, values) => values.len() as u32,
            _ => 1,
        }
    }

    /// [`Inst::visit`], for changing instructions in place.
    pub fn visit_mut(region: &mut [Inst], f: &mut impl FnMut(&mut Inst)) {
        for inst in region {
            f(inst);
            inst.op.regions_mut().for_each(|nested| Self::visit_mut(nested, f));
        }
    }
}

/// The label that a region's last instruction breaks to.
pub(crate) fn final_break(region: &[Inst]) -> Option<Label> {
    match region.last()?.op {
        Op::Break(label) => Some(label),
        _ => None,
    }
}

/// Whether any instruction of `region`, however deeply nested, passes `test`.
pub(crate) fn contains(region: &[Inst], test: &impl Fn(&Op) -> bool) -> bool {
    region.iter().any(|inst| test(&inst.op) || inst.op.regions().any(|r| contains(r, test)))
}

/// Whether any instruction in the regions of `inst` passes `test`.
pub(crate) fn holds(inst: &Inst, test: impl Fn(&Op) -> bool) -> bool {
    inst.op.regions().any(|region| contains(region, &test))
}

/// The slots of `kernel` that `region` may read before it sets them.
pub(crate) fn slots_read_unset(region: &[Inst], kernel: &Kernel) -> Vec<Slot> {
    /// Returns the slots that `region` is the first to set, and leaves `set` as it was.
    fn scan(region: &[Inst], set: &mut [bool], unset: &mut Vec<Slot>) -> Vec<Slot> {
        let mut newly = Vec::new();
        for inst in region {
            let before = newly.len();
            match &inst.op {
                Op::Get(slot) if !set[slot.index()] => unset.push(*slot),
                Op::Set(slot, _) if !set[slot.index()] => newly.push(*slot),
                Op::If(_, then, otherwise) => {
                    let (mut first, second) = (scan(then, set, unset), scan(otherwise, set, unset));
                    first.sort_unstable();
                    newly.extend(second.into_iter().filter(|s| first.binary_search(s).is_ok()));
                }
                op => op.regions().for_each(|body| drop(scan(body, set, unset))),
            }
            newly[before..].iter().for_each(|slot| set[slot.index()] = true);
        }
        newly.iter().for_each(|slot| set[slot.index()] = false);
        newly
    }
    let mut unset = Vec::new();
    scan(region, &mut vec![false; kernel.slots.len()], &mut unset);
    unset.sort_unstable();
    unset.dedup();
    unset
}
