//! A grouped product whose shapes agree.

use super::Groups;
use crate::epilogue::EpilogueSpec;
use crate::plan::LONGEST_SUM;
use crate::precision::Precision;
use crate::problem::{Problem, check_output};
use crate::scales::{Scales, checked_scales};
use crate::source::Source;
use cubecl_core::{Elem, Error, RawTensor};

pub(crate) struct GroupedProblem<'a> {
    /// Its batches are the groups, and its size has all the rows. The left operand and the result are one
    /// matrix each, on a batch axis of 1. It is never transposed.
    pub product: Problem<'a>,
    /// Each group's size, or its end.
    pub groups: RawTensor<'a>,
    pub are_ends: bool,
}

pub(super) fn output_shape(lhs: &[usize], rhs: &[usize]) -> Result<[usize; 2], Error> {
    let why = match (lhs, rhs) {
        (&[m, k], &[_, rhs_k, n]) if k == rhs_k => return Ok([m, n]),
        ([_, k], [_, rhs_k, _]) => format!("the first has {k} columns and the second {rhs_k} rows"),
        _ => "they must be [m, k] and [groups, k, n]".into(),
    };
    Err(Error::InvalidArgument(format!("cannot multiply {lhs:?} by {rhs:?} in groups: {why}")))
}

impl<'a> GroupedProblem<'a> {
    pub(super) fn new(
        mut lhs: RawTensor<'a>,
        rhs: Source<'a>,
        mut out: RawTensor<'a>,
        groups: Groups<'a>,
        scales: &[Option<Scales<'a>>; 2],
        epilogue: &EpilogueSpec<'a>,
        precision: Precision,
    ) -> Result<Self, Error> {
        let [lhs_shape, rhs_shape] = [&lhs, &rhs.tensor].map(RawTensor::shape);
        let shape @ [m, n] = output_shape(&lhs_shape, &rhs_shape)?;
        let (count, k) = (rhs_shape[0], rhs_shape[1]);
        let invalid = |why: String| {
            Error::InvalidArgument(format!(
                "the grouped product of {lhs_shape:?} and {rhs_shape:?} {why}"
            ))
        };
        check_output(&out, &shape).map_err(invalid)?;
        let (groups, are_ends, name) = match groups {
            Groups::Sizes(sizes) => (sizes, false, "sizes"),
            Groups::Ends(ends) => (ends, true, "ends"),
        };
        if groups.shape() != [count] {
            let given = groups.shape();
            return Err(invalid(format!("takes {name} of [{count}], and these have {given:?}")));
        }
        // Half the range, so that a coordinate in a tile past the edge cannot wrap.
        if let Some(len) = [count, m, n, k].into_iter().find(|&len| len > i32::MAX as usize) {
            return Err(invalid(format!("has a size of {len}, and the limit is {}", i32::MAX)));
        } else if precision.accumulator == Elem::F32 && k > LONGEST_SUM as usize {
            let why =
                format!("has sums of {k} terms, which would drift: the limit is {LONGEST_SUM}");
            return Err(invalid(why));
        }

        let scales = checked_scales(scales, [&lhs_shape, &rhs_shape], &[count], &rhs, precision)
            .map_err(invalid)?;
        let mut epilogue = epilogue.clone();
        let biases = epilogue.bias.take_if(|bias| bias.axes.len() == 2);
        let mut epilogue = epilogue.checked(&shape, 1, precision)?;
        // A bias for each group is an addend for each batch, whose rows are all the same.
        if let Some(mut biases) = biases {
            if biases.shape()[..] != [count, n] {
                let given = biases.shape();
                let why =
                    format!("takes a bias of [{n}] or [{count}, {n}], and this one has {given:?}");
                return Err(invalid(why));
            } else if epilogue.beta.is_some() {
                return Err(invalid("cannot add both a bias for each group and C".into()));
            }
            biases.axes.insert(1, (m, 0));
            (epilogue.addend, epilogue.beta) = (Some(biases), Some(1.0));
        }

        lhs.axes.insert(0, (1, 0));
        out.axes.insert(0, (1, 0));
        let product = Problem {
            lhs: Source::strided(lhs),
            rhs,
            out,
            scales,
            epilogue,
            size: [m, n, k].map(|len| len as u32),
            batches: count as u32,
            transposed: false,
            pixels: None,
        };
        Ok(Self { product, groups: groups.raw(), are_ends })
    }
}
