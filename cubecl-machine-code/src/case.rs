//! The calls of the library that are compiled, as text.

use crate::attention;
use crate::chip::{Chip, Compiler};
use crate::common::Common;
use crate::plain::Plain;
use anyhow::{Context, Result, ensure};
use cubecl::Error;
use cubecl::matmul::{
    Activation, Conv2d, Groups, Matmul, MatmulPlan, MatmulPrecision, Quantized, RightOperand,
    Tiling,
};
use cubecl::prelude::*;
use cubecl::quant::{Format, QuantizedTensor};
use std::fmt;
use std::str::FromStr;

/// What the table holds for each chip.
const STANDARD: &str = "\
    f32:4096x4096x4096 f32:512x512x512 f32:1x8192x4096 f32:4095x4097x4093 f32:4096x4096x4096:col \
    tf32:4096x4096x4096:col tf32:512x512x512 tf32:16x8192x4096:col tf32:4095x4097x4093 \
    f16:4096x4096x4096 f16:512x512x512 f16:1x8192x8192:col f16:4095x4097x4093 \
    f16:4096x4096x4096:gelu f16:4096x4096x4096:lhs-col bf16:8x1024x2048x4096:col:grouped \
    bf16:4096x4096x4096:col bf16:512x512x512 bf16:1x8192x8192 bf16:16x8192x8192 bf16:4095x4097x4093 \
    i8:4096x4096x4096:col i8:512x512x512 i8:1x8192x8192:col i8:4095x4097x4093 \
    conv:f16:32x56x128x256 conv:f32:32x56x128x256 \
    attention:f16:32x2048x2048x64 attention:bf16:32x2048x2048x128 attention:f16:32x2048x2048x256 \
    attention:f32:32x2048x2048x64 attention:f16:32x1x2048x128 \
    softmax:f32:8192x4096 softmax:bf16:2048x32768 softmax:f32:512x50257 \
    layer-norm:f32:8192x4096 layer-norm:bf16:8192x4096 sum:f32:8192x4096 \
    axpy:f32:2048x2048 stencil:f32:2048x2048 matvec:f32:8192x2048";

/// The other common kernels, which a short run leaves out.
const COMMON: &str = "\
    rms-norm:bf16:8192x4096 transpose:f32:8192x4096 gather:f32:8192x4096 \
    fft:f32:16384x1024 fft:f32:16x1048576";

/// Products of two types, and by quantised weights: decoding, a few rows, and a prompt.
const QUANTIZED: &str = "\
    f16:1x8192x8192:col:by-i8 f16:4096x4096x4096:col:by-i8 f32:1x8192x8192:col:by-f16 \
    f16:1x8192x8192:by-Q8_0 f16:1x8192x8192:by-Q4_0 f16:1x8192x8192:by-Q4_K f16:1x8192x8192:by-Q6_K \
    f16:1x8192x8192:by-UINT4 f16:4x8192x8192:by-Q4_0 f16:16x8192x8192:by-Q4_0 \
    f16:2048x4096x4096:by-Q8_0 f16:2048x4096x4096:by-Q4_0 f16:2048x4096x4096:by-Q4_K \
    f16:2048x4096x4096:by-Q6_K f16:2048x4096x4096:by-UINT4";

/// Products of fp8, for the chips whose tensor cores take it.
const FP8: &str = "\
    e4m3:4096x4096x4096:col e4m3:4096x4096x4096:col:row-scales e4m3:4096x4096x4096:col:block-scales \
    e4m3:1x8192x8192:col:block-scales e4m3:64x8192x8192:col:block-scales \
    e4m3:8x1024x2048x4096:col:grouped:block-scales";

/// The same. They spill on Intel's chips, for which the table therefore lacks them.
const SORTS: &str = "top-k:f32:256x131072 sort:f32:32768x1024 sort:f32:1x16777216";

/// What it also holds for sm_90: the benchmarks' shapes, others that could leave a part of it idle, and
/// more plain kernels.
const HOPPER: &str = "\
    bf16:1024x1024x1024 bf16:2048x2048x2048 bf16:3072x3072x3072 bf16:8192x8192x8192 \
    bf16:4096x11008x4096 bf16:8192x768x3072 bf16:8192x3072x768:gelu bf16:128x8192x8192 \
    bf16:64x512x512x512 bf16:4096x50257x768 bf16:4096x50257x768:col tf32:4096x4096x4096 \
    attention:f16:32x1x32768x128 attention:f16:32x1x32768x128:grouped \
    attention:bf16:32x2048x2048x128:paged attention:bf16:32x2048x2048x128:backward \
    f16:1x8192x8192:by-Q5_0 f16:1x8192x8192:by-Q5_K f16:1x8192x8192:by-MXFP4 f16:1x8192x8192:by-INT8 \
    f32:1x4096x4096:by-Q4_0 f16:1x4096x14336:by-Q4_K f16:2048x4096x4096:by-Q5_0 f16:2048x4096x4096:by-Q5_K \
    bf16:8x256x2048x4096:grouped:by-MXFP4 \
    laplacian:f32:256x256 drift:f32:1024x1024 lookup:f32:2048x2048";

/// The table's cases for one chip, or if `short` only the standard ones.
pub fn standard(chip: &Chip, short: bool) -> Result<Vec<Case>> {
    let lists = [
        (STANDARD, true),
        (COMMON, !short),
        (QUANTIZED, !short),
        (FP8, !short && matches!(chip.compiler, Compiler::Nvrtc(89..))),
        (SORTS, !short && !matches!(chip.compiler, Compiler::Anv(_))),
        (HOPPER, !short && chip.name == "sm_90"),
    ];
    // But for fp8, Ada's code is that of sm_86.
    lists
        .iter()
        .filter(|list| list.1 && (chip.name != "sm_89" || list.0 == FP8))
        .flat_map(|list| list.0.split_whitespace())
        .map(str::parse)
        .collect()
}

/// A product with no more rows than this waits for memory, and not for arithmetic.
const SKINNY_ROWS: usize = 16;

#[derive(Clone, Debug)]
pub struct Case {
    pub name: String,
    dtype: Dtype,
    work: Work,
    /// A product's right operand, unless that is of the same type.
    right: Option<Right>,
    /// Forced on a product.
    tiling: Option<Tiling>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Dtype {
    F32,
    Tf32,
    F16,
    Bf16,
    I8,
    E4m3,
}

#[derive(Clone, Copy, Debug)]
enum Right {
    F16,
    I8,
    /// Integers have an `f16` scale for each 128, and unsigned ones a zero point.
    Blocks(Format),
}

impl Right {
    fn named(name: &str) -> Option<Self> {
        let format = Format::ALL.iter().find(|format| format.to_string() == name);
        match name {
            "f16" => Some(Self::F16),
            "i8" => Some(Self::I8),
            _ => format.copied().map(Self::Blocks),
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Work {
    Product {
        /// Batches, m, n and k.
        size: [usize; 4],
        col_major: [bool; 2],
        gelu: bool,
        /// Whether the batches are groups of rows, whose sizes only the device knows.
        grouped: bool,
        /// The terms and the columns that share a scale. Each row of the left operand has its own.
        scales: Option<[usize; 2]>,
    },
    /// Images, their side, their channels, and filters of 3×3.
    Convolution([usize; 4]),
    /// Heads, queries, keys and depth. It is causal.
    Attention([usize; 4], [bool; 5]),
    Common(Common, [usize; 2]),
    Plain(Plain, [usize; 2]),
}

impl Work {
    fn is_product(&self) -> bool {
        matches!(self, Self::Product { .. } | Self::Convolution(_))
    }
}

impl FromStr for Case {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, tiling) = text.split_once('@').map_or((text, None), |(a, b)| (a, Some(b)));
        let (plain, right) = name.split_once(":by-").map_or((name, None), |(a, b)| (a, Some(b)));
        let right = right.map(|right| {
            Right::named(right).with_context(|| format!("`{right}` is not f16, i8 or a format"))
        });
        let (dtype, work) = parse(plain).with_context(|| {
            format!(
                "`{name}` is not TYPE:[BATCHESx]MxNxK[:lhs-col][:col][:gelu][:grouped][:row-scales|:block-scales][:by-RIGHT][@TILING], \
                 conv:TYPE:IMAGESxSIDExCHANNELSxFILTERS, \
                 attention:TYPE:HEADSxQUERIESxKEYSxDEPTH[:grouped][:lengths][:paged][:bias][:backward], \
                 softmax|layer-norm|rms-norm|sum|transpose|gather|top-k|sort|fft|\
                 axpy|stencil|matvec|laplacian|lookup:TYPE:ROWSxCOLUMNS or \
                 drift:f32:ROWSxCOLUMNS, where TYPE is f32, f16 or bf16, or for a product tf32, i8 or e4m3, and no size is 0"
            )
        })?;
        ensure!(
            work.is_product() || tiling.is_none(),
            "`{name}` is not a product, so it takes no tiling"
        );
        let is_float =
            matches!((dtype, work), (Dtype::F32 | Dtype::F16 | Dtype::Bf16, Work::Product { .. }));
        ensure!(is_float || right.is_none(), "only a product of f32, f16 or bf16 takes a `by-`");
        Ok(Self {
            name: name.into(),
            dtype,
            work,
            right: right.transpose()?,
            tiling: tiling.map(str::parse).transpose()?,
        })
    }
}

fn parse(text: &str) -> Option<(Dtype, Work)> {
    use Dtype::*;
    const OPTIONS: [&str; 6] = ["lhs-col", "col", "gelu", "grouped", "row-scales", "block-scales"];
    fn sizes<const N: usize>(text: &str) -> Option<[usize; N]> {
        let size = |text: &str| text.parse().ok().filter(|&size| size > 0);
        text.split('x').map(size).collect::<Option<Vec<_>>>()?.try_into().ok()
    }
    let dtype = |name| {
        let all = [
            ("f32", F32),
            ("tf32", Tf32),
            ("f16", F16),
            ("bf16", Bf16),
            ("i8", I8),
            ("e4m3", E4m3),
        ];
        all.into_iter().find(|one| one.0 == name).map(|one| one.1)
    };
    let float = |name| dtype(name).filter(|dtype| !matches!(dtype, Tf32 | I8 | E4m3));
    Some(match text.split(':').collect::<Vec<_>>()[..] {
        ["conv", name, size] => (dtype(name)?, Work::Convolution(sizes(size)?)),
        ["attention", name, size, ref options @ ..]
            if options.iter().all(|o| attention::OPTIONS.contains(o)) =>
        {
            let options = attention::OPTIONS.map(|option| options.contains(&option));
            (float(name)?, Work::Attention(sizes(size)?, options))
        }
        [kernel, name, size] if let Some(kernel) = Common::named(kernel) => {
            (float(name)?, Work::Common(kernel, sizes(size)?))
        }
        ["axpy", name, size] => (float(name)?, Work::Plain(Plain::Axpy, sizes(size)?)),
        ["stencil", name, size] => (float(name)?, Work::Plain(Plain::Stencil, sizes(size)?)),
        ["matvec", name, size] => (float(name)?, Work::Plain(Plain::Matvec, sizes(size)?)),
        ["laplacian", name, size] => (float(name)?, Work::Plain(Plain::Laplacian, sizes(size)?)),
        ["lookup", name, size] => (float(name)?, Work::Plain(Plain::Lookup, sizes(size)?)),
        ["drift", "f32", size] => (F32, Work::Plain(Plain::Drift, sizes(size)?)),
        [name, size, ref options @ ..] if options.iter().all(|o| OPTIONS.contains(o)) => {
            let [col_major @ .., gelu, grouped, by_rows, by_blocks] =
                OPTIONS.map(|option| options.contains(&option));
            let scales = by_rows.then_some([usize::MAX, 1]).or(by_blocks.then_some([128, 128]));
            let size = sizes(size).or_else(|| sizes(&format!("1x{size}")))?;
            (dtype(name)?, Work::Product { size, col_major, gelu, grouped, scales })
        }
        _ => return None,
    })
}

pub fn tensor<E: Element>(client: &Client, shape: &[usize]) -> Result<TensorHandle<E>, Error> {
    // SAFETY: no kernel runs, and nothing is read.
    unsafe { TensorHandle::uninit(client, shape) }
}

fn transposed(shape: &[usize]) -> Vec<usize> {
    let mut other = shape.to_vec();
    other.swap(shape.len() - 2, shape.len() - 1);
    other
}

fn matrices<E: Element>(
    client: &Client,
    shape: &[usize],
    col_major: bool,
) -> Result<TensorHandle<E>, Error> {
    match col_major {
        true => tensor(client, &transposed(shape))?.transpose(shape.len() - 2, shape.len() - 1),
        false => tensor(client, shape),
    }
}

fn weights(client: &Client, shape: &[usize], format: Format) -> Result<QuantizedTensor, Error> {
    let mut shape = transposed(shape);
    let bytes =
        vec![0; shape.iter().product::<usize>() / format.block_len() * format.block_bytes()];
    let mut weights = QuantizedTensor::upload(client, format, &bytes, &shape)?;
    shape.last_mut().into_iter().for_each(|len| *len = len.div_ceil(128));
    if format.to_string().contains("INT") {
        weights = weights.with_scales(client, &tensor::<f16>(client, &shape)?)?;
    }
    if format.to_string().starts_with("UINT") {
        weights = weights.with_zero_points(client, &tensor::<u8>(client, &shape)?)?;
    }
    Ok(weights.transpose())
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.tiling.map_or(Ok(()), |tiling| write!(f, "@{tiling}"))
    }
}

impl Case {
    pub fn with(self, tiling: Tiling) -> Self {
        Self { tiling: Some(tiling), ..self }
    }

    /// Whether memory's bandwidth should bound it, rather than arithmetic.
    pub fn is_bound_by_memory(&self) -> bool {
        match self.work {
            Work::Product { size: [_, rows, ..], .. } | Work::Attention([_, rows, ..], _) => {
                rows <= SKINNY_ROWS
            }
            Work::Convolution(_) => false,
            _ => true,
        }
    }

    /// Whether it is a product or attention, whose main kernel may not be its first.
    pub fn multiplies(&self) -> bool {
        self.work.is_product() || matches!(self.work, Work::Attention(..))
    }

    /// The batches, m, n and k of a product.
    pub fn product_size(&self) -> Option<[usize; 4]> {
        match self.work {
            Work::Product { size, .. } => Some(size),
            Work::Convolution([images, side, channels, filters]) => {
                Some([1, images * side * side, filters, 9 * channels])
            }
            _ => None,
        }
    }

    /// Makes the call. Of a product, it gives the tilings that were weighed, the one that ran first.
    pub fn run(&self, client: &Client) -> Result<Vec<Tiling>, Error> {
        client.export_as_launched();
        match (self.dtype, self.work.is_product()) {
            (Dtype::F32, true) => self.multiply::<f32>(client),
            (Dtype::F16, true) => self.multiply::<f16>(client),
            (Dtype::Bf16, true) => self.multiply::<bf16>(client),
            (Dtype::Tf32, _) => self.multiply::<tf32>(client),
            (Dtype::E4m3, _) => self.multiply::<(e4m3, e4m3, f32, bf16)>(client),
            (Dtype::I8, _) => self.multiply::<i8>(client),
            (Dtype::F32, false) => self.call::<f32>(client).map(|()| Vec::new()),
            (Dtype::F16, false) => self.call::<f16>(client).map(|()| Vec::new()),
            (Dtype::Bf16, false) => self.call::<bf16>(client).map(|()| Vec::new()),
        }
    }

    fn multiply<P>(&self, client: &Client) -> Result<Vec<Tiling>, Error>
    where
        P: MatmulPrecision<Input: Element, Output: Element>,
    {
        match self.right {
            None => self
                .multiply_by::<P, P>(client, |shape, col_major| matrices(client, shape, col_major)),
            Some(Right::F16) => self.multiply_by::<P, f16>(client, |shape, col_major| {
                matrices(client, shape, col_major)
            }),
            Some(Right::I8) => self.multiply_by::<P, i8>(client, |shape, col_major| {
                matrices(client, shape, col_major)
            }),
            Some(Right::Blocks(format)) => {
                self.multiply_by::<P, Quantized>(client, |shape, _| weights(client, shape, format))
            }
        }
    }

    /// `right` makes the right operand, of a shape, column-major or not.
    fn multiply_by<P, R>(
        &self,
        client: &Client,
        right: impl Fn(&[usize], bool) -> Result<R::Tensor, Error>,
    ) -> Result<Vec<Tiling>, Error>
    where
        P: MatmulPrecision<Input: Element, Output: Element>,
        R: RightOperand,
    {
        let (left_scales, right_scales);
        let (mut matmul, bias) = (Matmul::<P, R>::new(), tensor(client, &[self.columns()])?);
        if let Some(tiling) = self.tiling {
            matmul = matmul.tiling(tiling);
        }
        let tilings = |plans: Vec<MatmulPlan>| plans.iter().map(MatmulPlan::tiling).collect();
        let (lhs, rhs) = match self.work {
            Work::Product { size: [batches, m, n, k], col_major, gelu, grouped, scales } => {
                if let Some(block @ [terms, columns]) = scales {
                    let (rows, blocks) = (if grouped { batches * m } else { m }, k.div_ceil(terms));
                    left_scales = matrices(client, &[rows, blocks], true)?;
                    right_scales = tensor(client, &[blocks, n.div_ceil(columns)])?;
                    matmul = matmul
                        .lhs_scales(&left_scales, [1, terms])
                        .rhs_scales(&right_scales, block);
                }
                if gelu {
                    matmul = matmul.bias(&bias).activation(Activation::Gelu);
                }
                let first = usize::from(batches == 1 && !grouped);
                let rhs = right(&[batches, k, n][first..], col_major[1])?;
                if grouped {
                    let (lhs, sizes) =
                        (tensor(client, &[batches * m, k])?, tensor(client, &[batches])?);
                    let matmul = matmul.grouped(Groups::Sizes(&sizes));
                    matmul.run(client, &lhs, &rhs)?;
                    return matmul.plans(client, &lhs, &rhs).map(tilings);
                }
                (matrices(client, &[batches, m, k][first..], col_major[0])?, rhs)
            }
            Work::Convolution([images, side, channels, filters]) => {
                matmul = matmul.convolution(Conv2d::nhwc().padding([1, 1]));
                let images = tensor(client, &[images, side, side, channels])?;
                (images, right(&[filters, 3, 3, channels], false)?)
            }
            _ => unreachable!("only a product has a precision"),
        };
        matmul.run(client, &lhs, &rhs)?;
        matmul.plans(client, &lhs, &rhs).map(tilings)
    }

    fn columns(&self) -> usize {
        if let Work::Product { size: [_, _, columns, _], .. } = self.work { columns } else { 1 }
    }

    fn call<E: Element + Float>(&self, client: &Client) -> Result<(), Error> {
        match self.work {
            Work::Attention(size, options) => attention::call::<E>(client, size, options),
            Work::Common(kernel, shape) => kernel.call::<E>(client, shape),
            Work::Plain(kernel, shape) => kernel.launch::<E>(client, shape),
            Work::Product { .. } | Work::Convolution(_) => {
                unreachable!("a product has a precision")
            }
        }
    }
}
