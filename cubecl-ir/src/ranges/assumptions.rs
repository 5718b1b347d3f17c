//! The ranges that a compiled kernel takes for granted, in a form that a launch can check.

use super::Interval;
use crate::{Axis, BinaryOp, Elem};
use std::cell::RefCell;

/// A position in a list of [`Term`]s.
pub(crate) type TermId = usize;

/// How an interval follows from a launch, and from earlier terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Term {
    Constant(Interval),
    Param(u32),
    CubePos(Axis),
    Cast(Elem, TermId),
    Binary(BinaryOp, Elem, TermId, TermId),
    Union(TermId, TermId),
    /// The part of the first that is at least so far below the second.
    Below(TermId, TermId, u8, Elem),
    /// The part of the first that is at least so far above the second.
    Above(TermId, TermId, u8, Elem),
    /// The first less the second, where it is at least so far above that.
    Excess(TermId, TermId, u8, Elem),
}

impl Term {
    /// The interval in one dispatch, or in any if there is none.
    pub(crate) fn evaluate(
        self,
        earlier: &[Interval],
        dispatch: Option<(&[u32], [u32; 3])>,
    ) -> Interval {
        match (self, dispatch) {
            (Self::Constant(interval), _) => interval,
            (Self::Param(word), Some((words, _))) => Interval::point(words[word as usize].into()),
            (Self::CubePos(axis), Some((_, count))) => {
                Interval::new(0, i64::from(count[axis as usize].max(1)) - 1)
            }
            (Self::Param(_) | Self::CubePos(_), None) => Interval::of(Elem::U32),
            (Self::Cast(elem, a), _) => earlier[a].wrap(elem),
            (Self::Binary(op, elem, a, b), _) => Interval::binary(op, elem, earlier[a], earlier[b]),
            (Self::Union(a, b), _) => earlier[a].union(earlier[b]),
            (Self::Below(a, b, gap, elem), _) => earlier[a].below(earlier[b], gap.into(), elem),
            (Self::Above(a, b, gap, elem), _) => earlier[a].above(earlier[b], gap.into(), elem),
            (Self::Excess(a, b, gap, elem), _) => earlier[a].excess(earlier[b], gap.into(), elem),
        }
    }

    fn operands_mut(&mut self) -> [Option<&mut TermId>; 2] {
        match self {
            Self::Constant(_) | Self::Param(_) | Self::CubePos(_) => [None, None],
            Self::Cast(_, a) => [Some(a), None],
            Self::Binary(.., a, b)
            | Self::Union(a, b)
            | Self::Below(a, b, ..)
            | Self::Above(a, b, ..)
            | Self::Excess(a, b, ..) => [Some(a), Some(b)],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Requirement {
    pub term: TermId,
    /// One of these must contain the term.
    pub allowed: &'static [Interval],
}

/// The dispatch that a kernel is compiled for.
#[derive(Clone, Debug)]
pub(super) struct Sample {
    pub params: Vec<u32>,
    pub cube_count: [u32; 3],
}

/// What must hold of a dispatch for a kernel's code to be right.
///
/// The optimiser may assume what is true of one sample dispatch, such as that an index fits in 32
/// bits. Without a sample it assumes nothing.
#[derive(Clone, Debug, Default)]
pub struct Assumptions {
    pub(super) sample: Option<Sample>,
    terms: Vec<Term>,
    required: Vec<Requirement>,
}

impl Assumptions {
    /// None yet, with a sample of these parameter words and cubes.
    pub fn like(params: &[u32], cube_count: [u32; 3]) -> Self {
        Self { sample: Some(Sample { params: params.into(), cube_count }), ..Self::default() }
    }

    /// Whether the code is right for a dispatch.
    pub fn hold(&self, params: &[u32], cube_count: [u32; 3]) -> bool {
        // The vector is reused, so that a launch does not allocate.
        thread_local!(static INTERVALS: RefCell<Vec<Interval>> = const { RefCell::new(Vec::new()) });
        INTERVALS.with_borrow_mut(|intervals| {
            intervals.clear();
            for term in &self.terms {
                intervals.push(term.evaluate(intervals, Some((params, cube_count))));
            }
            let is_met = |&Requirement { term, allowed }: &Requirement| {
                allowed.iter().any(|&allowed| intervals[term].is_within(allowed))
            };
            self.required.iter().all(is_met)
        })
    }

    /// Adds requirements, and those of `terms` that they need.
    pub(super) fn extend(&mut self, mut terms: Vec<Term>, required: Vec<Requirement>) {
        let mut needed = vec![false; terms.len()];
        required.iter().for_each(|requirement| needed[requirement.term] = true);
        for (id, term) in terms.iter_mut().enumerate().rev() {
            let is_needed = needed[id];
            term.operands_mut().into_iter().flatten().for_each(|a| needed[*a] |= is_needed);
        }
        let mut renumbered = vec![0; terms.len()];
        for (id, mut term) in terms.into_iter().enumerate().filter(|&(id, _)| needed[id]) {
            term.operands_mut().into_iter().flatten().for_each(|a| *a = renumbered[*a]);
            renumbered[id] = self.terms.len();
            self.terms.push(term);
        }
        let renumber = |old: Requirement| Requirement { term: renumbered[old.term], ..old };
        self.required.extend(required.into_iter().map(renumber));
    }
}
