//! Reductions, as passes that each shorten the lines.

mod kernel;

pub(super) use kernel::fold_splits;

use super::fold::{Fold, accumulator, widened};
use super::lines::Axes;
use super::lines::PerAxis;
use super::lines::{
    Lines, Workspace, check_apart, check_axis, check_output, distance, invalid, merged,
};
use super::overflow::may_overflow;
use super::plan::{Plan, Purpose};
use crate::{RawTensor, TensorHandle};
use cubecl_core::Binding;
use cubecl_core::prelude::*;
use cubecl_core::{Elem, Error};
use kernel::{Earlier, search_splits};
use std::cmp::Reverse;

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident, $into:ident<E $(: $input:ident)? $(, $O:ident)?>
        -> $new:ty, $out:ty = $fold:ident, $gives:ident;)*) => {$(
        $(#[$doc])*
        ///
        /// The result lacks `axis`. With `None` it takes in every element, and has the shape `[]`.
        pub fn $name<E: Element $(+ $input)?>(
            client: &Client,
            input: &TensorHandle<E>,
            axis: impl Into<Option<usize>>,
        ) -> Result<TensorHandle<$new>, Error> {
            let axis = axis.into();
            let shape = result_shape(stringify!($name), input.shape(), axis)?;
            super::lines::filled(client, &shape, |out| $into(client, input, axis, out))
        }

        #[doc = concat!("[`", stringify!($name), "`] into `out`, which has the result's shape.")]
        pub fn $into<E: Element $(+ $input)? $(, $O: Element)?>(
            client: &Client,
            input: &TensorHandle<E>,
            axis: impl Into<Option<usize>>,
            out: &mut TensorHandle<$out>,
        ) -> Result<(), Error> {
            let (name, fold, gives) = (stringify!($name), Fold::$fold, Gives::$gives);
            Reduction { client, name, fold, gives }.run(input.raw(), axis.into(), out.raw_mut())
        }
    )*};
}

reductions! {
    /// The sums along `axis`. Integers wrap, half floats are summed in `f32`, and no elements give 0.
    sum, sum_into<E, O> -> E, O = Sum, Value;
    /// The means along `axis`. Half floats are summed in `f32`, and no elements give NaN.
    mean, mean_into<E: Float, O> -> E, O = Sum, Mean;
    /// The least elements along `axis`, or NaN where there is one. No elements are an error.
    min, min_into<E, O> -> E, O = MinOrNan, Value;
    /// The greatest elements along `axis`, or NaN where there is one. No elements are an error.
    max, max_into<E, O> -> E, O = MaxOrNan, Value;
    /// The first position along `axis` of what [`min`] gives, or its row-major index.
    argmin, argmin_into<E> -> u32, u32 = MinOrNan, Index;
    /// The first position along `axis` of what [`max`] gives, or its row-major index.
    argmax, argmax_into<E> -> u32, u32 = MaxOrNan, Index;
}

fn result_shape(name: &str, shape: &[usize], axis: Option<usize>) -> Result<PerAxis, Error> {
    let Some(axis) = axis else { return Ok(PerAxis::new()) };
    check_axis(name, shape, axis)?;
    Ok(shape[..axis].iter().chain(&shape[axis + 1..]).copied().collect())
}

#[derive(Clone, Copy, PartialEq)]
enum Gives {
    Value,
    Mean,
    Index,
}

struct Reduction<'a> {
    client: &'a Client,
    name: &'static str,
    fold: Fold,
    gives: Gives,
}

impl Reduction<'_> {
    fn run(
        &self,
        input: RawTensor<'_>,
        axis: Option<usize>,
        mut out: RawTensor<'_>,
    ) -> Result<(), Error> {
        let (name, shape) = (self.name, input.shape());
        check_output(name, &out, &result_shape(name, &shape, axis)?)?;
        check_apart(name, &input, &out)?;
        let count = axis.map_or_else(|| shape.iter().product(), |axis| shape[axis]);
        let refuse = |problem: &str| {
            let part = axis.map(|axis| format!("axis {axis} of ")).unwrap_or_default();
            invalid(name, format_args!("{part}the shape {shape:?} has {problem}"))
        };
        if count == 0 && self.fold != Fold::Sum {
            return refuse("no elements");
        } else if self.gives == Gives::Index && count as u64 > 1 << 32 {
            return refuse("more elements than a `u32` can index");
        } else if out.axes.iter().any(|&(len, _)| len == 0) {
            return Ok(());
        }
        out.axes.insert(axis.unwrap_or(0), (1, 0));
        self.pass(input, axis, (None, None), &out, count)
    }

    /// Reduces `input`, which stands for `count` elements a line, and then what is left of it. A
    /// pass before this may have left indices, or scaled sums.
    fn pass(
        &self,
        mut input: RawTensor<'_>,
        wanted: Option<usize>,
        (earlier, scaled): (Option<Earlier<'_>>, Option<Binding<'_>>),
        out: &RawTensor<'_>,
        count: usize,
    ) -> Result<(), Error> {
        let (client, elem) = (self.client, input.binding.elem);
        let axis = wanted.unwrap_or_else(|| self.flatten(&mut input.axes));
        let kept = match self.fold {
            Fold::Sum => accumulator(elem, out.binding.elem),
            _ => widened(elem),
        };
        let lines = Lines::of(&input, axis, &input).beside(out);
        let plan = Plan::new(client, self.name, Purpose::Reduce, &lines, kept)?;
        if plan.splits == 1 && (wanted.is_some() || input.axes.len() == 1) {
            let lines = [&lines, &Lines::of(out, axis, &input)];
            let divisor = (self.gives == Gives::Mean).then_some(count);
            // SAFETY: `out` has the shape of `input`, but for one element along `axis`.
            return unsafe {
                match self.gives {
                    Gives::Index => search_splits(client, &plan, lines, self.fold, earlier, None),
                    _ => fold_splits(
                        client,
                        &plan,
                        lines,
                        [scaled, None],
                        (self.fold, kept),
                        divisor,
                    ),
                }
            };
        }

        let (mut axes, mut len) = (input.axes.clone(), 1);
        axes[axis].0 = plan.splits;
        for (axis_len, stride) in axes.iter_mut().rev() {
            (*stride, len) = (len, len * *axis_len);
        }
        // SAFETY: this pass writes every element, before the next reads any.
        let workspace = |elem| unsafe { Workspace::new(client, len, elem) };
        let values = workspace(kept)?;
        let partial = RawTensor { binding: values.binding(), axes };
        let results = Lines::of(&partial, axis, &input);
        if self.gives != Gives::Index {
            let scales = self.fold == Fold::Sum && may_overflow(elem, kept);
            let later = scales.then(|| workspace(kept)).transpose()?;
            let (lines, later) = ([&lines, &results], later.as_ref().map(Workspace::binding));
            // SAFETY: `partial` has the shape of `input`, but for the splits along `axis`, and each
            // pass's scaled sums lie as its results do.
            unsafe { fold_splits(client, &plan, lines, [scaled, later], (self.fold, kept), None)? };
            return self.pass(partial, wanted, (None, later), out, count);
        }
        let indices = workspace(Elem::U32)?;
        let (indices, values) = (indices.binding(), values.binding());
        let results = Lines { binding: indices, ..results };
        // SAFETY: as above, for both workspaces.
        unsafe {
            search_splits(client, &plan, [&lines, &results], self.fold, earlier, Some(values))?
        };
        let line_len = if wanted.is_none() && input.axes.len() > 1 { lines.len } else { 0 };
        let earlier = Earlier { indices, splits: plan.splits, line_len };
        self.pass(partial, wanted, (Some(earlier), None), out, count)
    }

    /// Merges axes for a reduction of them all, and returns the one to start with.
    fn flatten(&self, axes: &mut Axes) -> usize {
        // An index counts in row-major order, and anything else may follow memory's.
        if self.gives == Gives::Index {
            *axes = merged(axes);
            return axes.len() - 1;
        }
        axes.sort_by_key(|&axis| Reverse(distance(axis)));
        *axes = merged(axes);
        (0..axes.len()).max_by_key(|&axis| axes[axis].0).unwrap_or(0)
    }
}
