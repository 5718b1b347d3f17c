//! Which keys a row sees, and what is done to their scores.

use super::layouts::{Batch, RowLayout, batch_offset};
use super::problem::Problem;
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, View};
use cubecl_core::{Elem, VirtualEpilogue};
use std::f32::consts::LOG2_E;

/// The logit of a key that is hidden. WebGPU does not promise infinities.
pub(super) const HIDDEN: f32 = f32::MIN;

/// Where a running max starts: so far above [`HIDDEN`] that such a key never has any weight.
pub(super) const FLOOR: f32 = HIDDEN / 2.0;

/// A bias or a score under this hides its key.
const LEAST_SCORE: f32 = -1e38;

/// The weight of a *logit*, which is a score in base 2, where that of `running_max` is 1.
#[cube(fast_math)]
pub(super) fn weight(logit: f32, running_max: f32) -> f32 {
    (logit - running_max).exp2()
}

#[derive(CubeType, CubeLaunch)]
pub struct MaskArgs<B: Numeric> {
    queries: u32,
    keys: u32,
    query_lengths: Option<&'static Tensor<u32>>,
    key_lengths: Option<&'static Tensor<u32>>,
    before: Option<u32>,
    after: Option<u32>,
    scale: f32,
    bias: Option<&'static Tensor<B>>,
    function: Option<VirtualEpilogue>,
    #[cube(comptime)]
    group: u32,
}

/// The argument for a `problem`, and its type `B`.
pub(super) fn mask_args<'a, B: Numeric>(
    problem: &Problem<'a>,
) -> impl Argument<MaskArgs<B>> + use<'a, B> {
    MaskArgsLaunch::new(
        problem.shapes.queries as u32,
        problem.shapes.keys as u32,
        problem.query_lengths.clone(),
        problem.key_lengths.clone(),
        problem.before,
        problem.after,
        problem.scale,
        problem.bias.clone(),
        problem.function,
        problem.group,
    )
}

impl Problem<'_> {
    /// The type `B` of its [`MaskArgs`].
    pub(super) fn bias_elem(&self) -> Elem {
        self.bias.as_ref().map_or(Elem::F32, |bias| bias.binding.elem)
    }
}

/// The mask of one batch.
#[derive(CubeType)]
pub struct Mask<'a, B: Numeric> {
    args: &'a MaskArgs<B>,
    pub batch: Batch,
    /// Those that are not padding.
    pub queries: u32,
    pub keys: u32,
    bias: Option<View<'static, B, Coords2d>>,
}

#[cube]
impl<'a, B: Numeric> Mask<'a, B> {
    /// A length that is too great faults. It is clamped too, since units go on for a while after that.
    pub fn new(args: &'a MaskArgs<B>, batch: Batch) -> Self {
        let (mut queries, mut keys) = (args.queries, args.keys);
        if let Some(lengths) = args.query_lengths {
            let length = lengths[batch_offset(lengths, batch, 2)];
            assert!(length <= queries, "a sequence's length is more than its queries");
            queries = queries.min(length);
        }
        if let Some(lengths) = args.key_lengths {
            let length = lengths[batch_offset(lengths, batch, 2)];
            assert!(length <= keys, "a sequence's length is more than its keys");
            keys = keys.min(length);
        }
        let bias =
            args.bias.map(|bias| View::new(bias, RowLayout::whole(bias, batch, args.group, 1)));
        Self { args, batch, queries, keys, bias }
    }

    /// Whether only its position can hide a key.
    pub fn is_plain(&self) -> bool {
        self.args.bias.is_none() && self.args.function.is_none()
    }

    /// Whether rows may see different keys.
    pub fn varies(&self) -> bool {
        !self.is_plain() || self.args.before.is_some() || self.args.after.is_some()
    }

    /// Whether the tensor of the keys may have more than the sequence.
    pub fn has_key_lengths(&self) -> bool {
        self.args.key_lengths.is_some()
    }

    pub fn has_lengths(&self) -> bool {
        self.has_key_lengths() || self.args.query_lengths.is_some()
    }

    pub fn has_window(&self) -> bool {
        self.args.before.is_some()
    }

    pub fn has_function(&self) -> bool {
        self.args.function.is_some()
    }

    /// The rows that are not padding.
    pub fn rows(&self) -> u32 {
        self.queries * self.args.group
    }

    /// The first key that a `row` sees by its position, and one past the last. Padding is as the last row.
    pub fn range(&self, row: u32) -> (u32, u32) {
        let later = self.queries.saturating_sub(row / self.args.group + 1);
        let start =
            self.args.before.map_or(0, |before| self.keys.saturating_sub(later + before + 1));
        let unseen = self.args.after.map_or(0, |after| later.saturating_sub(after));
        (start, self.keys.saturating_sub(unseen))
    }

    /// The range of the keys that any of so many `rows` from `first` see.
    pub fn seen_by_any(&self, first: u32, rows: u32) -> (u32, u32) {
        let start = self.range(first).0;
        (start, select(first < self.rows(), self.range(first + rows - 1).1, start))
    }

    /// The range of the keys that all of those see by their positions. It may end before it starts.
    pub fn seen_by_all(&self, first: u32, rows: u32) -> (u32, u32) {
        (self.range(first + rows - 1).0, self.range(first).1)
    }

    /// Whether any of so many `keys` from `key` may be hidden from any of so many `rows` from `row`.
    pub fn hides_any(&self, (row, key): Coords2d, (rows, keys): Coords2d) -> bool {
        let (start, end) = self.seen_by_all(row, rows);
        !self.is_plain() || key < start || key + keys > end
    }

    /// The range of the rows that see any of so many `keys` from `first`.
    pub fn rows_that_see(&self, first: u32, keys: u32) -> (u32, u32) {
        // Each counts the keys after the first, or after the last, as `range` does queries.
        let (most, least) =
            (self.keys.saturating_sub(first + 1), self.keys.saturating_sub(first + keys));
        let start =
            self.args.after.map_or(0, |after| self.queries.saturating_sub(most + after + 1));
        let end = self
            .queries
            .saturating_sub(self.args.before.map_or(0, |before| least.saturating_sub(before)));
        (start * self.args.group, select(first < self.keys, end, start) * self.args.group)
    }

    /// Whether a `row` sees a `key` by its position.
    pub fn shows(&self, row: u32, key: u32) -> bool {
        let (start, end) = self.range(row);
        start <= key && key < end
    }

    /// What makes a query's product with a key the number that [`logit`](Self::logit) takes.
    pub fn factor(&self) -> f32 {
        if self.is_plain() { self.args.scale * LOG2_E } else { self.args.scale }
    }

    pub fn scale(&self) -> f32 {
        self.args.scale
    }

    /// The logit of a row's `score` for a key, which is [`HIDDEN`] unless it sees that.
    pub fn logit(&self, mut score: f32, (row, key): Coords2d) -> f32 {
        let mut is_seen = self.shows(row, key);
        if self.is_plain() {
            return select(is_seen, score, HIDDEN);
        }
        is_seen &= row < self.rows();
        let bias = match &self.bias {
            Some(bias) => f32::cast_from(bias.read_checked((row, key))),
            None => 0.0,
        };
        if let Some(function) = &self.args.function
            && is_seen
        {
            score = function.apply::<f32, f32>(score, self.position(row, key));
        }
        let is_hidden = !is_seen || bias < LEAST_SCORE || score + bias < LEAST_SCORE;
        select(is_hidden, HIDDEN, (score + bias) * LOG2_E)
    }

    /// The batch, the query and the key, as the caller counts them.
    pub fn position(&self, row: u32, key: u32) -> (usize, usize, usize) {
        let group = self.args.group;
        ((self.batch.index * group + row % group) as usize, (row / group) as usize, key as usize)
    }
}
