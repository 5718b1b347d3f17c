//! The workloads that PyTorch has too.

use super::Dtype;
use std::fmt;
use std::ops::Range;

/// Causal attention in each of `count` heads, whose values are as long as its keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Heads {
    pub dtype: Dtype,
    pub count: usize,
    pub queries: usize,
    pub keys: usize,
    pub depth: usize,
    /// Which of [`Variant::ALL`] it has.
    variants: [bool; 6],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variant {
    /// Eight heads share their keys.
    Grouped,
    /// The keys fill half of a cache, and the device reads their number.
    Lengths,
    /// The keys are in pages of 16, in no order.
    Paged,
    /// A query sees only the last quarter of the keys' number.
    Window,
    /// Every head adds one matrix to its scores.
    Bias,
    /// The three gradients, and not the result.
    Backward,
}

impl Variant {
    const ALL: [Self; 6] =
        [Self::Grouped, Self::Lengths, Self::Paged, Self::Window, Self::Bias, Self::Backward];

    fn name(self) -> &'static str {
        ["grouped", "lengths", "paged", "window", "bias", "backward"][self as usize]
    }
}

impl Heads {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let [dtype, size, ref names @ ..] = text.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (dtype, [count, queries, keys, depth]) = (float(dtype)?, sizes(size)?);
        let variants = Variant::ALL.map(|variant| names.contains(&variant.name()));
        let heads = Self { dtype, count, queries, keys, depth, variants };
        let has_cache = heads.has(Variant::Lengths) || heads.has(Variant::Paged);
        let is_valid = variants.iter().filter(|&&has| has).count() == names.len()
            && queries <= keys
            && count.is_multiple_of(heads.group())
            && !(has_cache && (heads.has(Variant::Backward) || heads.has(Variant::Bias)))
            && super::fits(&[count, keys, depth])
            && (!heads.has(Variant::Bias) || super::fits(&[queries, keys]));
        is_valid.then_some(heads)
    }

    pub fn has(self, variant: Variant) -> bool {
        self.variants[variant as usize]
    }

    /// The heads that share their keys.
    pub fn group(self) -> usize {
        if self.has(Variant::Grouped) { 8 } else { 1 }
    }

    pub fn key_heads(self) -> usize {
        self.count / self.group()
    }

    /// The most keys that a query sees.
    pub fn window(self) -> usize {
        if self.has(Variant::Window) { self.keys.div_ceil(4) } else { self.keys }
    }

    /// The keys that a `query` sees.
    pub fn seen(self, query: usize) -> Range<usize> {
        let end = self.keys - self.queries + query + 1;
        end.saturating_sub(self.window())..end
    }

    /// For the keys that each query sees, those of two products, or of the five that gradients need.
    pub fn operations(self) -> f64 {
        let seen: usize = (0..self.queries).map(|query| self.seen(query).len()).sum();
        let products = if self.has(Variant::Backward) { 5.0 } else { 2.0 };
        2.0 * products * (self.count * self.depth) as f64 * seen as f64
    }

    /// What decoding must read and write.
    pub(super) fn bytes_moved(self) -> Option<usize> {
        let rows = 2 * (self.key_heads() * self.window() + self.count);
        let decodes = self.queries == 1 && !self.has(Variant::Backward);
        decodes.then_some(rows * self.depth * self.dtype.bytes())
    }
}

impl fmt::Display for Heads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dtype, count, queries, keys, depth, .. } = *self;
        write!(f, "{}:{count}x{queries}x{keys}x{depth}", dtype.name())?;
        let mut variants = Variant::ALL.into_iter().filter(|&variant| self.has(variant));
        variants.try_for_each(|variant| write!(f, ":{}", variant.name()))
    }
}

/// Filters of 3×3 over square images that are padded by a pixel, with channels last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Convolution {
    pub dtype: Dtype,
    pub images: usize,
    pub side: usize,
    pub channels: usize,
    pub filters: usize,
}

impl Convolution {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (dtype, size) = text.split_once(':')?;
        let (dtype, [images, side, channels, filters]) = (float(dtype)?, sizes(size)?);
        let fit = super::fits(&[images, side, side, channels.max(filters)])
            && super::fits(&[9, channels, filters]);
        fit.then_some(Self { dtype, images, side, channels, filters })
    }

    pub fn operations(self) -> f64 {
        18.0 * (self.images * self.side * self.side * self.channels) as f64 * self.filters as f64
    }
}

impl fmt::Display for Convolution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dtype, images, side, channels, filters } = *self;
        write!(f, "{}:{images}x{side}x{channels}x{filters}", dtype.name())
    }
}

fn float(name: &str) -> Option<Dtype> {
    Dtype::named(name).filter(|&dtype| dtype != Dtype::Tf32)
}

fn sizes(text: &str) -> Option<[usize; 4]> {
    super::sizes(text)?.try_into().ok()
}
