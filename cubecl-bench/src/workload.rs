//! What is measured, and its spelling as text.

mod layers;
mod sets;

pub use layers::{Convolution, Heads, Variant};
pub use sets::{IN_MEAN, is_in_mean, standard, swept};

use anyhow::{Context, Error, Result};
use cubecl::quant::Format;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Workload {
    Matmul(Product),
    /// One product with a fused bias and GELU.
    Gelu(Product),
    /// A batch's rows, dealt unevenly among its right operands.
    Grouped(Product),
    /// One product, whose right operand is column-major, and is packed.
    Quantized(Product, Packing),
    /// Our compiler's own work on a product's kernel, from tracing to the target's code.
    Compile(Product),
    /// A product's first call in a new process.
    FirstCall(Product),
    Plain(Plain),
    Stream(Stream),
    Attention(Heads),
    Convolution(Convolution),
    /// A copy of single elements, against the same without bounds checks.
    Checks {
        mebibytes: usize,
    },
    Copy {
        mebibytes: usize,
    },
    /// Many launches of a tiny kernel, then a wait.
    Launches {
        count: usize,
    },
    /// The caller's time in those launches, or in one replay of them, without the wait.
    Queue {
        count: usize,
        replayed: bool,
    },
    /// A launch of a tiny kernel, and a read of its result.
    RoundTrip,
    Softmax {
        rows: usize,
        columns: usize,
    },
}

/// `batch` products of row-major `m×k` by `k×n`, into row-major `m×n`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Product {
    pub dtype: Dtype,
    pub batch: usize,
    pub size: [usize; 3],
    pub rhs_col_major: bool,
}

impl Product {
    /// Whether a GPU may finish it before the host has launched the next.
    pub fn is_short(self) -> bool {
        self.size.into_iter().fold(self.batch, usize::saturating_mul) <= 2048 * 2048 * 2048
    }

    /// Where each group of its rows ends, if they are dealt unevenly. Every run has the same.
    pub fn uneven_ends(self) -> Vec<usize> {
        let (rows, mut random) = (self.size[0], fastrand::Rng::with_seed(0));
        let inner = (1..self.batch).map(|group| group * rows + random.usize(..=rows) - rows / 2);
        inner.chain([self.batch * rows]).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packing {
    Blocks(Format),
    /// Both operands are `e4m3`, with a scale for each 1×128 of the left and each 128×128 of the right.
    Fp8,
}

impl Packing {
    fn named(name: &str) -> Option<Self> {
        let formats =
            Format::ALL.iter().filter(|format| format.block_bytes() < 2 * format.block_len());
        formats.copied().map(Self::Blocks).chain([Self::Fp8]).find(|one| one.to_string() == name)
    }

    /// Those of so many weights, without scales that are kept apart.
    fn bytes(self, weights: usize) -> usize {
        match self {
            Self::Blocks(format) => weights / format.block_len() * format.block_bytes(),
            Self::Fp8 => weights,
        }
    }
}

impl fmt::Display for Packing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocks(format) => format.fmt(f),
            Self::Fp8 => f.write_str("e4m3"),
        }
    }
}

/// A user's kernel on f32, with one unit for each element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plain {
    Axpy {
        len: usize,
    },
    Mandelbrot {
        width: usize,
        height: usize,
    },
    /// Of five points.
    Stencil {
        width: usize,
        height: usize,
    },
}

/// One of the library's kernels, which memory's bandwidth should bound, on a row-major matrix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stream {
    pub operation: Operation,
    pub dtype: Dtype,
    pub rows: usize,
    pub columns: usize,
}

impl Stream {
    fn input_bytes(self) -> usize {
        self.rows * self.numbers() * self.dtype.bytes()
    }

    /// The real numbers in a row.
    pub fn numbers(self) -> usize {
        self.columns << u32::from(self.operation == Operation::Fft)
    }

    /// The elements of each row that top-k keeps.
    pub fn k(self) -> usize {
        self.columns.min(32)
    }

    /// The rows in the order in which a gather reads them, or a scatter writes. Every run has the same.
    pub fn shuffled_rows(self) -> Vec<u32> {
        let mut rows = Vec::from_iter(0..self.rows as u32);
        fastrand::Rng::with_seed(0).shuffle(&mut rows);
        rows
    }

    /// A copy of about as much as the input holds.
    pub fn copy(self) -> Workload {
        Workload::Copy { mebibytes: self.input_bytes().div_ceil(1 << 20) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    /// Of every element.
    Sum,
    Softmax,
    /// With a weight and a bias.
    LayerNorm,
    /// With a weight.
    RmsNorm,
    /// Each row times one vector, plus another.
    Map,
    /// A copy of a column-major matrix.
    Transpose,
    /// Of whole rows.
    Gather,
    Scatter,
    TopK,
    /// Of each row.
    Sort,
    SortPairs,
    /// Of each row, of complex numbers.
    Fft,
}

impl Operation {
    const ALL: [(Self, &str); 12] = [
        (Self::Sum, "sum"),
        (Self::Softmax, "softmax"),
        (Self::LayerNorm, "layer-norm"),
        (Self::RmsNorm, "rms-norm"),
        (Self::Map, "map"),
        (Self::Transpose, "transpose"),
        (Self::Gather, "gather"),
        (Self::Scatter, "scatter"),
        (Self::TopK, "top-k"),
        (Self::Sort, "sort"),
        (Self::SortPairs, "sort-pairs"),
        (Self::Fft, "fft"),
    ];

    fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// How many matrices of the input's size it must read or write.
    fn matrices(self) -> usize {
        match self {
            Self::Sum | Self::TopK => 1,
            Self::SortPairs => 4,
            _ => 2,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dtype {
    Bf16,
    F16,
    Tf32,
    F32,
}

impl Dtype {
    const ALL: [Self; 4] = [Self::Bf16, Self::F16, Self::Tf32, Self::F32];

    pub fn name(self) -> &'static str {
        ["bf16", "f16", "tf32", "f32"][self as usize]
    }

    fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.name() == name)
    }

    pub fn bytes(self) -> usize {
        if matches!(self, Self::Bf16 | Self::F16) { 2 } else { 4 }
    }

    /// The largest relative error of rounding a value to this type, beyond what f32 has.
    pub fn rounding(self) -> f64 {
        match self {
            Self::Bf16 => 2f64.powi(-8),
            Self::F16 | Self::Tf32 => 2f64.powi(-11),
            Self::F32 => 0.0,
        }
    }
}

fn sizes(text: &str) -> Option<Vec<usize>> {
    text.split('x').map(|text| text.parse().ok().filter(|&size| size > 0)).collect()
}

/// Whether a buffer may have so many elements, which cuBLAS counts in `int`.
fn fits(factors: &[usize]) -> bool {
    factors.iter().fold(1usize, |all, factor| all.saturating_mul(*factor)) <= i32::MAX as usize
}

impl Workload {
    pub fn is_latency(&self) -> bool {
        matches!(self, Self::Launches { .. } | Self::Queue { .. } | Self::RoundTrip)
    }

    /// The bytes that must be read and written, for work whose time they should decide.
    pub fn bytes_moved(&self) -> Option<f64> {
        Some(match *self {
            Self::Matmul(Product { dtype, batch, size: [1, n, k], .. }) => {
                batch * (n * k + n + k) * dtype.bytes()
            }
            Self::Quantized(Product { dtype, size: [1, n, k], .. }, packing) => {
                packing.bytes(n * k) + (n + k) * dtype.bytes()
            }
            Self::Attention(heads) => heads.bytes_moved()?,
            Self::Copy { mebibytes } => mebibytes << 21,
            Self::Plain(Plain::Axpy { len }) => 3 * len * size_of::<f32>(),
            Self::Plain(Plain::Stencil { width, height }) => 2 * width * height * size_of::<f32>(),
            Self::Stream(stream) => stream.operation.matrices() * stream.input_bytes(),
            _ => return None,
        } as f64)
    }

    fn parse(text: &str) -> Option<Self> {
        if let Some(heads) = text.strip_prefix("attention:") {
            return Heads::parse(heads).map(Self::Attention);
        } else if let Some(convolution) = text.strip_prefix("conv:") {
            return Convolution::parse(convolution).map(Self::Convolution);
        } else if let Some(batch) = text.strip_prefix("grouped:") {
            let Self::Matmul(product) = Self::parse(batch)? else { return None };
            return Some(Self::Grouped(product));
        } else if let Some((packing, product)) = text.split_once(':')
            && let Some(packing) = Packing::named(packing)
        {
            let Self::Matmul(product @ Product { batch: 1, rhs_col_major: false, .. }) =
                Self::parse(product)?
            else {
                return None;
            };
            let quantized = Self::Quantized(Product { rhs_col_major: true, ..product }, packing);
            // The check has no room for what tensor cores lose of fp8 in a result of 32 bits.
            let has_type = product.dtype.bytes() == 2
                || product.dtype == Dtype::F32 && packing != Packing::Fp8;
            return has_type.then_some(quantized);
        }
        if let Some((kind @ ("gelu" | "compile" | "first-call"), product)) = text.split_once(':') {
            let Self::Matmul(product @ Product { batch: 1, .. }) = Self::parse(product)? else {
                return None;
            };
            return Some(match kind {
                "gelu" => Self::Gelu(product),
                "compile" => Self::Compile(product),
                _ => Self::FirstCall(product),
            });
        }
        let (text, rhs_col_major) = text.strip_suffix(":col").map_or((text, false), |t| (t, true));
        if text == "round-trip" && !rhs_col_major {
            return Some(Self::RoundTrip);
        }
        let (kind, sizes) = text.rsplit_once(':')?;
        let sizes = self::sizes(sizes)?;
        let (batch, [m, n, k]) = match (kind, &sizes[..], rhs_col_major) {
            ("copy", &[mebibytes], false) => {
                return fits(&[mebibytes, 1 << 18]).then_some(Self::Copy { mebibytes });
            }
            ("checks", &[mebibytes], false) => {
                return fits(&[mebibytes, 1 << 18]).then_some(Self::Checks { mebibytes });
            }
            ("queue" | "replay", &[count], false) => {
                return Some(Self::Queue { count, replayed: kind == "replay" });
            }
            ("launches", &[count], false) => return Some(Self::Launches { count }),
            ("softmax", &[rows, columns], false) => {
                return fits(&sizes).then_some(Self::Softmax { rows, columns });
            }
            ("axpy", &[len], false) => {
                return fits(&sizes).then_some(Self::Plain(Plain::Axpy { len }));
            }
            ("mandelbrot", &[width, height], false) => {
                return fits(&sizes).then_some(Self::Plain(Plain::Mandelbrot { width, height }));
            }
            ("stencil", &[width, height], false) => {
                return fits(&sizes).then_some(Self::Plain(Plain::Stencil { width, height }));
            }
            (_, &[rows, columns], false) => {
                let (operation, dtype) = kind.split_once(':')?;
                let (operation, _) = Operation::ALL.into_iter().find(|one| one.1 == operation)?;
                let dtype = Dtype::named(dtype).filter(|&dtype| dtype != Dtype::Tf32)?;
                let stream = Stream { operation, dtype, rows, columns };
                let has_type = operation != Operation::Fft || dtype == Dtype::F32;
                let exists = has_type && fits(&sizes) && fits(&[rows, stream.numbers()]);
                return exists.then_some(Self::Stream(stream));
            }
            (_, &[m, n, k], _) => (1, [m, n, k]),
            (_, &[batch, m, n, k], _) => (batch, [m, n, k]),
            _ => return None,
        };
        let dtype = Dtype::named(kind)?;
        let product = Self::Matmul(Product { dtype, batch, size: [m, n, k], rhs_col_major });
        [[batch, m, k], [batch, k, n], [batch, m, n]].iter().all(|f| fits(f)).then_some(product)
    }
}

impl FromStr for Workload {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).with_context(|| {
            format!(
                "`{text}` is not [grouped:]bf16|f16|tf32|f32:[BATCHx]MxNxK[:col], gelu|compile|first-call:TYPE:MxNxK[:col], \
                 Q4_0|..|e4m3:bf16|f16:MxNxK, or a format with f32, axpy:LENGTH, mandelbrot|stencil:WIDTHxHEIGHT, \
                 sum|softmax|layer-norm|rms-norm|map|transpose|gather|scatter|top-k|sort|sort-pairs:bf16|f16|f32:ROWSxCOLUMNS, \
                 fft:f32:ROWSxCOLUMNS, \
                 attention:bf16|f16|f32:HEADSxQUERIESxKEYSxDEPTH[:grouped][:lengths][:paged][:window][:bias][:backward] \
                 (no more queries than keys, heads in eights if grouped, and no bias or backward with lengths or pages), \
                 conv:bf16|f16|f32:IMAGESxSIDExCHANNELSxFILTERS, copy|checks:MIB, \
                 launches|queue|replay:COUNT, round-trip or softmax:ROWSxCOLUMNS, with 1 to 2^31 elements in each buffer"
            )
        })
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Matmul(Product { dtype, batch, size: [m, n, k], rhs_col_major }) => {
                let batch = if batch == 1 { String::new() } else { format!("{batch}x") };
                let layout = if rhs_col_major { ":col" } else { "" };
                write!(f, "{}:{batch}{m}x{n}x{k}{layout}", dtype.name())
            }
            Self::Gelu(product) => write!(f, "gelu:{}", Self::Matmul(product)),
            Self::Grouped(product) => write!(f, "grouped:{}", Self::Matmul(product)),
            Self::Quantized(product, packing) => {
                write!(f, "{packing}:{}", Self::Matmul(Product { rhs_col_major: false, ..product }))
            }
            Self::Stream(Stream { operation, dtype, rows, columns }) => {
                write!(f, "{}:{}:{rows}x{columns}", operation.name(), dtype.name())
            }
            Self::Attention(heads) => write!(f, "attention:{heads}"),
            Self::Convolution(convolution) => write!(f, "conv:{convolution}"),
            Self::Compile(product) => write!(f, "compile:{}", Self::Matmul(product)),
            Self::FirstCall(product) => write!(f, "first-call:{}", Self::Matmul(product)),
            Self::Plain(Plain::Axpy { len }) => write!(f, "axpy:{len}"),
            Self::Plain(Plain::Mandelbrot { width, height }) => {
                write!(f, "mandelbrot:{width}x{height}")
            }
            Self::Plain(Plain::Stencil { width, height }) => write!(f, "stencil:{width}x{height}"),
            Self::Checks { mebibytes } => write!(f, "checks:{mebibytes}"),
            Self::Queue { count, replayed: false } => write!(f, "queue:{count}"),
            Self::Queue { count, replayed: true } => write!(f, "replay:{count}"),
            Self::Copy { mebibytes } => write!(f, "copy:{mebibytes}"),
            Self::Launches { count } => write!(f, "launches:{count}"),
            Self::RoundTrip => f.write_str("round-trip"),
            Self::Softmax { rows, columns } => write!(f, "softmax:{rows}x{columns}"),
        }
    }
}

impl From<Workload> for String {
    fn from(workload: Workload) -> Self {
        workload.to_string()
    }
}

impl TryFrom<String> for Workload {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uneven_groups_take_every_row_in_order() {
        for rows in [1, 4, 255] {
            let product =
                Product { dtype: Dtype::F32, batch: 64, size: [rows, 1, 1], rhs_col_major: false };
            let ends = product.uneven_ends();
            assert!(ends.is_sorted() && ends.len() == 64 && ends[63] == 64 * rows, "{ends:?}");
            assert!(ends.windows(2).any(|pair| pair[1] - pair[0] != rows), "{ends:?}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        let products = ["", "f64:1x1x1", "f32:1x1", "f32:0x1x1", "f32:65536x65536x1", "copy:1:col"];
        let others = [
            "gelu:f32:2x1x1x1",
            "gelu:copy:1",
            "grouped:copy:1",
            "attention:f16:4x1x8x8:grouped",
            "attention:f16:1x2x1x8",
            "attention:f16:1x1x8x8:paged:backward",
            "attention:f16:1x1x8x8:bias:bias",
            "conv:tf32:1x1x1x1",
            "sum:1x1",
            "sum:tf32:1x1",
            "fft:f16:1x8",
            "sum:f32:1x1x1",
        ];
        let plain =
            ["axpy:0", "axpy:2x2", "stencil:4", "mandelbrot:65536x65536", "first-call:axpy:1"];
        for text in products.into_iter().chain(others).chain(plain) {
            assert!(text.parse::<Workload>().is_err(), "{text}");
        }
    }
}
