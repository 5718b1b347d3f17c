//! A quantised tensor, on the host.

use crate::factors::Factors;
use crate::storage::Storage;
use crate::view::QuantizedViewLaunch;
use crate::{Format, QuantizedView};
use cubecl_core::prelude::*;
use cubecl_core::{Error, RawTensor, TensorHandle};
use std::fmt;
use std::sync::Arc;

/// Rows are rearranged on the host in runs of about this size.
const UPLOAD_BYTES: usize = 1 << 20;

pub(crate) fn invalid<T>(why: String) -> Result<T, Error> {
    Err(Error::InvalidArgument(why))
}

/// Matrices of `[rows, len]` or `[matrices, rows, len]` on a device, whose rows are blocks of one [`Format`].
///
/// A linear layer's weights have a row for each output, so a product takes their [`transpose`](Self::transpose).
/// A clone shares the memory.
#[derive(Clone)]
pub struct QuantizedTensor {
    pub(crate) blocks: Arc<Blocks>,
    pub(crate) extent: Extent,
    scales: Option<Factors>,
    zero_points: Option<Factors>,
    shape: Vec<usize>,
    is_transposed: bool,
}

pub(crate) struct Blocks {
    pub quads: Buffer<u32>,
    pub rest: Buffer<u16>,
}

#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub matrices: u32,
    pub rows: u32,
    /// In each row.
    pub blocks: u32,
    pub storage: Storage,
}

impl Extent {
    pub(crate) fn new(client: &Client, format: Format, shape: &[usize]) -> Result<Self, Error> {
        format.check()?;
        let refuse = |why: String| invalid(format!("a {format} tensor of {shape:?} {why}"));
        let [matrices, rows, len] = match *shape {
            [rows, len] => [1, rows, len],
            [matrices, rows, len] => [matrices, rows, len],
            _ => return refuse("needs two axes or three".into()),
        };
        let count = shape.iter().try_fold(1usize, |count, &len| count.checked_mul(len.max(1)));
        if shape.iter().any(|&len| len > i32::MAX as usize)
            || count.is_none_or(|count| count as u64 >> 48 > 0)
        {
            return refuse(
                "is too large: an axis has under 2^31 weights, and a tensor under 2^48".into(),
            );
        } else if !len.is_multiple_of(format.block_len()) {
            return refuse(format!("has rows that are not whole blocks of {}", format.len));
        }
        let [matrices, rows, blocks] = [matrices, rows, len / format.block_len()].map(|n| n as u32);
        Ok(Self { matrices, rows, blocks, storage: Storage::new(format, client.capabilities()) })
    }

    /// An empty tensor has one, so that a kernel always has a block to read.
    pub(crate) fn panels(&self) -> usize {
        self.matrices.max(1) as usize * self.rows.max(1).div_ceil(self.storage.lanes) as usize
    }

    fn row_bytes(&self) -> usize {
        self.blocks as usize * self.storage.format.block_bytes()
    }

    fn file_bytes(&self) -> usize {
        self.matrices as usize * self.rows as usize * self.row_bytes()
    }

    pub(crate) fn allocate(&self, client: &Client) -> Result<Blocks, Error> {
        let [words, pairs] = self.storage.panel_lens(self.blocks.max(1) as usize);
        let [words, pairs] = [words, pairs].map(|len| len.saturating_mul(self.panels()));
        Ok(Blocks { quads: client.zeros(words)?, rest: client.zeros(pairs)? })
    }

    /// Calls [`Storage::for_each_piece`] for the rows of some `panels`, with places among those and in the file.
    fn for_each_piece(
        &self,
        panels: std::ops::Range<usize>,
        mut piece: impl FnMut(usize, usize, usize, usize),
    ) {
        let [rows, blocks, lanes] =
            [self.rows, self.blocks, self.storage.lanes].map(|n| n as usize);
        let ([words, pairs], in_matrix) = (self.storage.panel_lens(blocks), rows.div_ceil(lanes));
        for (nth, panel) in panels.enumerate() {
            let (starts, top) = ([4 * words * nth, 2 * pairs * nth], panel % in_matrix * lanes);
            for lane in 0..lanes.min(rows - top) {
                let row = (panel / in_matrix * rows + top + lane) * self.row_bytes();
                self.storage.for_each_piece(lane, blocks, |buffer, place, at, len| {
                    piece(buffer, starts[buffer] + place, row + at, len);
                });
            }
        }
    }
}

impl QuantizedTensor {
    pub(crate) fn new(blocks: Blocks, extent: Extent, shape: &[usize]) -> Self {
        let (blocks, shape) = (Arc::new(blocks), shape.into());
        Self { blocks, extent, scales: None, zero_points: None, shape, is_transposed: false }
    }

    /// A tensor of the blocks in `bytes`, which follow one another in row-major order, as in a GGUF file.
    pub fn upload(
        client: &Client,
        format: Format,
        bytes: &[u8],
        shape: &[usize],
    ) -> Result<Self, Error> {
        let extent = Extent::new(client, format, shape)?;
        if bytes.len() != extent.file_bytes() {
            let (wanted, given) = (extent.file_bytes(), bytes.len());
            return invalid(format!(
                "a {format} tensor of {shape:?} has {wanted} bytes, and the data has {given}"
            ));
        }
        let mut blocks = extent.allocate(client)?;
        let [words, pairs] = extent.storage.panel_lens(extent.blocks as usize);
        let (panels, run) =
            (extent.panels(), UPLOAD_BYTES.div_ceil((4 * words + 2 * pairs).max(1)));
        for first in (0..panels).step_by(run).filter(|_| !bytes.is_empty()) {
            let end = panels.min(first + run);
            let (mut quads, mut rest) =
                (vec![0; (end - first) * words], vec![0; (end - first) * pairs]);
            let buffers =
                [bytemuck::cast_slice_mut(&mut quads), bytemuck::cast_slice_mut(&mut rest)];
            extent.for_each_piece(first..end, |buffer, place, at, len| {
                buffers[buffer][place..][..len].copy_from_slice(&bytes[at..][..len]);
            });
            client.write(blocks.quads.slice_mut(first * words..end * words)?, &quads)?;
            client.write(blocks.rest.slice_mut(first * pairs..end * pairs)?, &rest)?;
        }
        Ok(Self::new(blocks, extent, shape))
    }

    /// Waits for the work queued so far, and returns the bytes that [`upload`](Self::upload) takes. Scales and zero points
    /// that were given apart are not among them.
    pub fn read(&self, client: &Client) -> Result<Vec<u8>, Error> {
        self.refuse_transposed("be read")?;
        let (quads, rest) = (client.read(&self.blocks.quads)?, client.read(&self.blocks.rest)?);
        Ok(self.join([bytemuck::cast_slice(&quads), bytemuck::cast_slice(&rest)]))
    }

    /// [`read`](Self::read) without blocking.
    pub async fn read_async(&self, client: &Client) -> Result<Vec<u8>, Error> {
        self.refuse_transposed("be read")?;
        let reads = (client.read_async(&self.blocks.quads), client.read_async(&self.blocks.rest));
        let (quads, rest) = (reads.0.await?, reads.1.await?);
        Ok(self.join([bytemuck::cast_slice(&quads), bytemuck::cast_slice(&rest)]))
    }

    /// The blocks whose parts are in its two `buffers`.
    fn join(&self, buffers: [&[u8]; 2]) -> Vec<u8> {
        let mut bytes = vec![0; self.extent.file_bytes()];
        let panels = if bytes.is_empty() { 0 } else { self.extent.panels() };
        self.extent.for_each_piece(0..panels, |buffer, place, at, len| {
            bytes[at..][..len].copy_from_slice(&buffers[buffer][place..][..len]);
        });
        bytes
    }

    /// Multiplies each weight by its group's scale, in place of any earlier one. The scales are copied.
    ///
    /// For rows of `[n, k]`, scales of `[n]` or `[n, 1]` are one for each channel, and `[n, k / 128]` one for each group of 128.
    /// A group is whole blocks. `[1, 1]` scales the whole tensor, and a first axis gives each matrix its own.
    pub fn with_scales<S: Element>(
        self,
        client: &Client,
        scales: &TensorHandle<S>,
    ) -> Result<Self, Error> {
        let scales = self.factors(client, scales.raw(), "scales")?;
        Ok(Self { scales: Some(scales), ..self })
    }

    /// Takes its group's zero point from each weight, before its scale. They are shaped as [scales](Self::with_scales) are.
    pub fn with_zero_points<Z: Element>(
        self,
        client: &Client,
        zero_points: &TensorHandle<Z>,
    ) -> Result<Self, Error> {
        let zero_points = self.factors(client, zero_points.raw(), "zero points")?;
        Ok(Self { zero_points: Some(zero_points), ..self })
    }

    fn factors(&self, client: &Client, given: RawTensor<'_>, what: &str) -> Result<Factors, Error> {
        self.refuse_transposed(&format!("be given {what}"))?;
        Factors::new(client, given, &self.extent, what)
    }

    pub(crate) fn refuse_transposed(&self, to: &str) -> Result<(), Error> {
        match self.is_transposed {
            true => invalid(format!("a transposed tensor cannot {to}: transpose it afterwards")),
            false => Ok(()),
        }
    }

    /// The same memory, with the last two axes exchanged.
    #[must_use]
    pub fn transpose(&self) -> Self {
        let (mut other, rank) = (self.clone(), self.shape.len());
        other.shape.swap(rank - 2, rank - 1);
        other.is_transposed ^= true;
        other
    }

    /// Whether its blocks run down its columns, as a product's right operand needs.
    pub fn is_transposed(&self) -> bool {
        self.is_transposed
    }

    /// The length of each axis, in weights.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its blocks' format.
    pub fn format(&self) -> Format {
        self.extent.storage.format
    }

    /// The device memory that it takes, with its scales and zero points.
    pub fn device_bytes(&self) -> u64 {
        let factors = self.scales.iter().chain(&self.zero_points).map(Factors::bytes);
        (4 * self.blocks.quads.len() + 2 * self.blocks.rest.len()) as u64 + factors.sum::<u64>()
    }

    /// The argument for a kernel's [`QuantizedView`].
    pub fn view(&self) -> impl Argument<QuantizedView> + Argument<&'static QuantizedView> {
        let Extent { matrices, rows, blocks, storage } = self.extent;
        QuantizedViewLaunch::new(
            &self.blocks.quads,
            (storage.format.rest() > 0).then_some(&self.blocks.rest),
            self.scales.as_ref().map(Factors::view),
            self.zero_points.as_ref().map(Factors::view),
            (matrices, rows, blocks),
            storage,
        )
    }
}

/// For example, `QuantizedTensor<Q4_0>[64, 32], transposed`.
impl fmt::Debug for QuantizedTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transposed = if self.is_transposed { ", transposed" } else { "" };
        write!(
            f,
            "QuantizedTensor<{}>{}{transposed}",
            self.format(),
            format_args!("{:?}", self.shape)
        )
    }
}
