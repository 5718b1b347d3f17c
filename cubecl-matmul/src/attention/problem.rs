//! Attention's tensors, once their shapes are seen to agree.

use super::options::Options;
use crate::problem::{Shape, batch_shape, broadcast, check_output};
use cubecl_core::{Elem, Error, RawTensor, TensorHandle, VirtualEpilogueLaunch};

/// Elements in a key or a value. A few units hold a whole one, in registers.
const MAX_LEN: usize = 576;

pub(super) const MAX_SPLITS: u32 = 256;

/// Half the range, so that a position in a tile past the edge cannot wrap.
const MAX_COUNT: usize = i32::MAX as usize;

/// What the shapes of the queries, the keys and the values agree on.
#[derive(Clone)]
pub(super) struct Shapes {
    given: [Shape; 3],
    /// The result's batch axes.
    pub batch: Shape,
    /// The keys' heads, which divide the last batch axis.
    key_heads: usize,
    pub queries: usize,
    /// In all of a sequence's pages, if there are pages.
    pub keys: usize,
    /// Elements in a query and a key.
    pub depth: usize,
    /// Elements in a value and a row of the result.
    pub width: usize,
}

fn invalid<S: AsRef<[usize]>>(shapes: &[S; 3], why: &str) -> Error {
    let [queries, keys, values] = shapes.each_ref().map(S::as_ref);
    Error::InvalidArgument(format!(
        "attention of the queries {queries:?} to the keys {keys:?} and the values {values:?} {why}"
    ))
}

fn product(lens: &[usize]) -> usize {
    lens.iter().fold(1, |all, &len| all.saturating_mul(len))
}

impl Shapes {
    pub(super) fn new(given: [&[usize]; 3], options: &Options) -> Result<Self, Error> {
        let refuse = |why: &str| Err(invalid(&given, why));
        let [[a @ .., queries, depth], [b @ .., keys, key_depth], [c @ .., values, width]] = given
        else {
            return refuse("needs at least two axes in each");
        };
        if depth != key_depth {
            return refuse("needs queries and keys of one depth");
        } else if keys != values {
            return refuse("needs a value for each key");
        }
        if options.pages.is_some() && (a.is_empty() || a.len() != b.len() || b != c) {
            return refuse(
                "is paged, and needs three or more axes, as many in each, and pages alike",
            );
        }
        let mismatch = || {
            let heads = "the keys' heads may also divide the queries'";
            let pages = if options.pages.is_some() {
                ", and a cache is [pages, heads, keys in a page, depth]"
            } else {
                ""
            };
            invalid(&given, &format!("has batch axes that do not broadcast: {heads}{pages}"))
        };
        let (mut shared, mut keys) = (batch_shape(b, c).ok_or_else(mismatch)?, *keys);
        if let Some(table) = options.pages.as_ref().map(TensorHandle::shape) {
            if !matches!(*table, [sequences, _] if sequences == a[0]) {
                return refuse(&format!(
                    "needs a page table of [{}, pages], and has {table:?}",
                    a[0]
                ));
            }
            // No key is in a cache that has no page.
            (shared[0], keys) = (a[0], product(&[keys, table[1], b[0].min(1)]));
        }
        let key_heads = shared.last().copied().unwrap_or(1);
        if let (Some(&heads), Some(last)) = (a.last(), shared.last_mut())
            && heads > key_heads
            && heads.is_multiple_of(key_heads)
        {
            *last = heads;
        }
        let batch = batch_shape(a, &shared).ok_or_else(mismatch)?;
        let (given, queries, depth, width) = (given.map(Shape::from), *queries, *depth, *width);
        Ok(Self { given, batch, key_heads, queries, keys, depth, width })
    }

    pub(super) fn output(&self) -> Shape {
        self.with_batch([self.queries, self.width])
    }

    fn with_batch(&self, own: [usize; 2]) -> Shape {
        self.batch.iter().copied().chain(own).collect()
    }

    pub(super) fn invalid(&self, why: &str) -> Error {
        invalid(&self.given, why)
    }

    /// The queries' heads for each of the keys'.
    fn group(&self) -> usize {
        self.batch.last().map_or(1, |heads| heads / self.key_heads)
    }

    /// The tensor with the result's batch axes, the last of which is cut into the keys' heads and a group.
    pub(super) fn grouped<'a>(&self, mut tensor: RawTensor<'a>) -> RawTensor<'a> {
        let (last, group) = (self.batch.len().saturating_sub(1), self.group());
        broadcast(&mut tensor, last + 3, &self.batch[..last]);
        let (len, stride) = tensor.axes[last];
        let [outer, inner] = match len {
            1 => [0, 0],
            _ if len == self.key_heads => [stride, 0],
            _ => [stride.saturating_mul(group), stride],
        };
        tensor.axes[last] = (group, inner);
        tensor.axes.insert(last, (self.key_heads, outer));
        tensor
    }

    /// A tensor of `what`, whose axes are the first batch axes and then `own`, as a batch of rows.
    fn by_sequence<'a>(
        &self,
        mut tensor: RawTensor<'a>,
        own: usize,
        what: &str,
    ) -> Result<RawTensor<'a>, Error> {
        let (given, batch) = (tensor.shape(), &self.batch);
        let row = if own == 1 { tensor.axes.pop() } else { None };
        let fits =
            |(axis, &(len, _)): (usize, &(usize, usize))| len == 1 || batch.get(axis) == Some(&len);
        if !tensor.axes.iter().enumerate().all(fits) {
            return Err(self.invalid(&format!(
                "has {what} of {given:?}, which are not the first of the batch axes {batch:?}"
            )));
        }
        tensor.axes.resize(batch.len(), (1, 0));
        tensor.axes.extend([(1, 0), row.unwrap_or((1, 0))]);
        Ok(self.grouped(tensor))
    }

    fn bias<'a>(&self, mut bias: RawTensor<'a>) -> Result<RawTensor<'a>, Error> {
        let (given, scores) = (bias.shape(), self.with_batch([self.queries, self.keys]));
        if batch_shape(&given, &scores).as_ref() != Some(&scores) {
            return Err(self.invalid(&format!("has a bias of {given:?}, for scores of {scores:?}")));
        }
        broadcast(&mut bias, scores.len(), &scores);
        Ok(self.grouped(bias))
    }

    fn refusal(&self, options: &Options) -> Option<String> {
        let is_given = options.key_lengths.is_none() && options.query_lengths.is_none();
        let counts = [product(&self.batch), product(&[self.queries, self.group()]), self.keys];
        Some(match () {
            _ if self.keys == 0 => "has no key to attend to".into(),
            _ if options.causal && is_given && self.queries > self.keys => {
                "is causal, with more queries than keys".into()
            }
            _ if ![self.depth, self.width].iter().all(|len| (1..=MAX_LEN).contains(len)) => {
                format!("takes keys and values of 1 to {MAX_LEN} elements")
            }
            _ if counts.iter().any(|&count| count > MAX_COUNT) => {
                format!("has over {MAX_COUNT} batches, queries or keys")
            }
            _ => {
                let splits = options.splits.filter(|splits| !(1..=MAX_SPLITS).contains(splits))?;
                format!("takes 1 to {MAX_SPLITS} splits, and not {splits}")
            }
        })
    }
}

/// Where a paged cache's pages are.
#[derive(Clone)]
pub(super) struct Paging<'a> {
    /// A row for each batch.
    pub table: RawTensor<'a>,
    pub count: u32,
    /// From one page to the next, of the keys and of the values.
    pub strides: [usize; 2],
}

/// Each tensor has the same batch axes. Then the queries, the bias and the results have an axis for the `group`
/// of heads that share their keys, and all have two axes of their own.
///
/// A *row* is one head's query. A batch's rows go through the group first, so that neighbours see the same keys.
#[derive(Clone)]
pub(super) struct Problem<'a> {
    pub shapes: Shapes,
    pub queries: RawTensor<'a>,
    /// With `paging`, the first page.
    pub keys: RawTensor<'a>,
    pub values: RawTensor<'a>,
    pub out: RawTensor<'a>,
    /// The log-sum-exp, and its remainder.
    pub statistics: [Option<RawTensor<'a>>; 2],
    pub paging: Option<Paging<'a>>,
    pub key_lengths: Option<RawTensor<'a>>,
    pub query_lengths: Option<RawTensor<'a>>,
    pub bias: Option<RawTensor<'a>>,
    pub function: Option<&'a VirtualEpilogueLaunch<'a>>,
    /// The keys that a query sees before its own position, and after, unless it sees them all.
    pub before: Option<u32>,
    pub after: Option<u32>,
    pub scale: f32,
    pub batches: u32,
    pub group: u32,
}

impl<'a> Problem<'a> {
    /// There is none if the results are empty.
    pub(super) fn new(
        [queries, mut keys, mut values]: [RawTensor<'a>; 3],
        out: RawTensor<'a>,
        statistics: [Option<RawTensor<'a>>; 2],
        options: &'a Options,
        function: Option<&'a VirtualEpilogueLaunch<'a>>,
    ) -> Result<Option<Self>, Error> {
        let given = [&queries, &keys, &values].map(RawTensor::shape);
        let shapes = Shapes::new(given.each_ref().map(|shape| &shape[..]), options)?;
        check_output(&out, &shapes.output()).map_err(|why| shapes.invalid(&why))?;
        let scale = options.scale.unwrap_or((shapes.depth.max(1) as f32).sqrt().recip());
        let bias = options.bias.as_ref().map(|bias| bias.raw());
        if [&queries, &out].into_iter().chain(&bias).any(|one| one.binding.elem == Elem::F64) {
            return Err(shapes.invalid("computes in `f32`, and takes no `f64`"));
        } else if queries.binding.elem.is_fp8() {
            return Err(shapes.invalid("takes no 8-bit floats: cast them to `f16`"));
        } else if !scale.is_finite() {
            return Err(shapes.invalid(&format!("has the scale {scale}")));
        } else if statistics[0].as_ref().unwrap_or(&out).shape().contains(&0) {
            return Ok(None);
        } else if let Some(why) = shapes.refusal(options) {
            return Err(shapes.invalid(&why));
        }

        let lengths = |lengths: &'a Option<TensorHandle<u32>>, what| {
            lengths.as_ref().map(|lengths| shapes.by_sequence(lengths.raw(), 0, what)).transpose()
        };
        let paging = options.pages.as_ref().map(|table| {
            let count = u32::try_from(keys.axes[0].0).unwrap_or(u32::MAX);
            let strides = [&mut keys, &mut values]
                .map(|pages| std::mem::replace(&mut pages.axes[0], (1, 0)).1);
            shapes.by_sequence(table.raw(), 1, "pages").map(|table| Paging {
                table,
                count,
                strides,
            })
        });
        let [before, after] = options.window.unwrap_or([usize::MAX; 2]);
        let after = if options.causal { 0 } else { after };
        let column = |mut tensor: RawTensor<'a>| {
            tensor.axes.push((1, 1));
            shapes.grouped(tensor)
        };
        let mut problem = Self {
            paging: paging.transpose()?,
            queries: shapes.grouped(queries),
            keys: shapes.grouped(keys),
            values: shapes.grouped(values),
            out: shapes.grouped(out),
            statistics: statistics.map(|one| one.map(column)),
            key_lengths: lengths(&options.key_lengths, "key lengths")?,
            query_lengths: lengths(&options.query_lengths, "query lengths")?,
            bias: bias.map(|bias| shapes.bias(bias)).transpose()?,
            function,
            before: (before < MAX_COUNT).then_some(before as u32),
            // The last query is at the last key, so one alone has none after it.
            after: (after < MAX_COUNT && shapes.queries > 1).then_some(after as u32),
            scale,
            batches: product(&shapes.batch) as u32,
            group: 1,
            shapes,
        };
        problem.gather_groups();
        Ok(Some(problem))
    }

    /// Takes each group of heads as one batch if they see the same keys, and else as a batch each.
    fn gather_groups(&mut self) {
        let (axis, group) = (self.out.axes.len() - 3, self.shapes.group() as u32);
        let mut shared = vec![&mut self.keys, &mut self.values];
        shared.extend(self.key_lengths.iter_mut().chain(&mut self.query_lengths));
        shared.extend(self.paging.iter_mut().map(|paging| &mut paging.table));
        if group == 1 || shared.iter().all(|tensor| tensor.axes[axis].1 == 0) {
            shared.into_iter().for_each(|tensor| _ = tensor.axes.remove(axis));
            (self.batches, self.group) = (self.batches / group, group);
        } else {
            let own = [&mut self.queries, &mut self.out].into_iter();
            for tensor in own.chain(&mut self.bias).chain(self.statistics.iter_mut().flatten()) {
                tensor.axes.insert(axis + 1, (1, 0));
            }
        }
    }

    /// Fails if a gradient would be a sum over batches, or go to pages.
    pub(super) fn check_differentiable(&self) -> Result<(), Error> {
        let Shapes { given, batch, key_heads, .. } = &self.shapes;
        let [queries, keys, values] =
            given.each_ref().map(|shape| product(&shape[..shape.len() - 2]));
        let shared = product(&batch[..batch.len().saturating_sub(1)]) * key_heads;
        let why = match () {
            _ if self.paging.is_some() => "has no gradients, since it is paged",
            _ if [queries, keys, values] != [product(batch), shared, shared] => {
                "has no gradients, since it broadcasts more than heads: `broadcast` each tensor first, and sum \
                 its gradient"
            }
            _ if self.group as usize != self.shapes.group() => {
                "has no gradients, since heads that share their keys have their own lengths"
            }
            _ => return Ok(()),
        };
        Err(self.shapes.invalid(why))
    }

    /// A tensor of the keys' batch axes, as the keys are here. Groups have been gathered.
    pub(super) fn like_keys<'t>(&self, tensor: RawTensor<'t>) -> RawTensor<'t> {
        let mut tensor = self.shapes.grouped(tensor);
        tensor.axes.remove(tensor.axes.len() - 3);
        tensor
    }

    /// Whether only its position can hide a key.
    pub(super) fn is_plain(&self) -> bool {
        self.bias.is_none() && self.function.is_none()
    }

    /// Whether the elements of each key and each value are adjacent.
    pub(super) fn has_dense_lines(&self) -> bool {
        [&self.keys, &self.values].iter().all(|tensor| matches!(tensor.axes[..], [.., (_, 1)]))
    }

    /// The rows of each batch.
    pub(super) fn rows(&self) -> u32 {
        self.shapes.queries as u32 * self.group
    }

    /// The most keys that so many neighbouring `rows` see.
    pub(super) fn keys_of(&self, rows: u32) -> u32 {
        let after = self.after.unwrap_or(self.shapes.queries as u32);
        let window = self.before.map_or(u32::MAX, |before| (before + after).saturating_add(rows));
        window.min(self.shapes.keys as u32)
    }
}
