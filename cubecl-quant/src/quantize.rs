//! Packing a tensor of floats.

mod encoders;

use crate::storage::{Storage, first_quad, rest_byte};
use crate::tensor::{Extent, invalid};
use crate::{Format, QuantizedTensor};
use cubecl_core::prelude::*;
use cubecl_core::{Elem, Error, RawTensor, TensorHandle};
use encoders::{Encoder, divide, encode};

const UNITS: u32 = 64;

/// What [`QuantizedTensor::quantize_groups`] chose, to store beside the blocks. Each has the tensor's shape, but for a
/// last axis of groups.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scales {
    /// For [`QuantizedTensor::with_scales`].
    pub scales: TensorHandle<f32>,
    /// For [`QuantizedTensor::with_zero_points`]. Only an unsigned format has them.
    pub zero_points: Option<TensorHandle<u8>>,
}

/// Integers' scales and zero points, in row-major order.
#[derive(CubeType, CubeLaunch)]
struct Groups {
    scales: &'static [f32],
    zero_points: Option<&'static [u8]>,
    len: u32,
}

#[cube]
fn read<E: Numeric>(tensor: &Tensor<E>, column: u32) -> f32 {
    let row = CUBE_POS_Z as usize * tensor.stride(0) + ABSOLUTE_POS_X as usize * tensor.stride(1);
    f32::cast_from(tensor[row + column as usize * tensor.stride(2)])
}

/// Where this unit's row has a `group`, of so many.
#[cube]
fn group_index<E: Numeric>(tensor: &Tensor<E>, group: u32, groups: usize) -> usize {
    (CUBE_POS_Z as usize * tensor.shape(1) + ABSOLUTE_POS_X as usize) * groups + group as usize
}

/// A unit fits `0..=most` to one group, or without zero points `-most..=most`. Zero is always exact.
#[cube(launch)]
fn choose_scales<E: Numeric>(
    tensor: &Tensor<E>,
    scales: &mut [f32],
    zero_points: Option<&mut [u8]>,
    (len, most): (u32, f32),
    #[define(E)] _elem: Elem,
) {
    if ABSOLUTE_POS_X as usize >= tensor.shape(1) {
        return;
    }
    let (mut low, mut high) = (0.0f32, 0.0f32);
    for nth in 0..len {
        let weight = read(tensor, CUBE_POS_Y * len + nth);
        assert!(weight.is_finite(), "a weight is not finite");
        (low, high) = (low.min(weight), high.max(weight));
    }
    let at = group_index(tensor, CUBE_POS_Y, CUBE_COUNT_Y as usize);
    if let Some(zero_points) = zero_points {
        // Halving keeps the difference finite.
        scales[at] = divide(0.5 * high - 0.5 * low, 0.5 * most);
        zero_points[at] = divide(-low, scales[at]).round().min(most) as u8;
    } else {
        scales[at] = divide(high.max(-low), most);
    }
}

/// A unit packs one block.
#[cube(launch)]
fn quantize<E: Numeric>(
    tensor: &Tensor<E>,
    groups: Option<Groups>,
    quads: &mut [u32],
    rest: &mut [u8],
    #[comptime] encoder: Encoder,
    #[comptime] storage: Storage,
    #[define(E)] _elem: Elem,
) {
    let (row, nth, blocks) = (ABSOLUTE_POS_X as usize, CUBE_POS_Y, CUBE_COUNT_Y as usize);
    let (format, lanes) = comptime!((storage.format, storage.lanes as usize));
    if row >= tensor.shape(1) {
        return;
    }
    let mut weights = Array::<f32>::new(format.len as usize);
    for at in 0..format.len {
        weights[at as usize] = read(tensor, nth * format.len + at);
    }
    if let Some(groups) = groups {
        let at = group_index(
            tensor,
            nth * format.len / groups.len,
            tensor.shape(2) / groups.len as usize,
        );
        let (scale, zero) = (groups.scales[at], groups.zero_points.map_or(0, |zeros| zeros[at]));
        for weight in weights.iter_mut() {
            *weight = select(scale == 0.0, 0.0, divide(*weight, scale)).round() + zero as f32;
        }
    }
    let mut words = Array::<u32>::new(comptime!(4 * format.quads() as usize));
    let (low, high) = encode(&weights, &mut words, encoder);

    let (panel, lane) =
        (CUBE_POS_Z as usize * tensor.shape(1).div_ceil(lanes) + row / lanes, row % lanes);
    let first = first_quad(panel * blocks + nth as usize, lane, storage);
    for (at, &word) in words.iter().enumerate() {
        match storage.by_words {
            true => quads[first + at * lanes] = word,
            false => quads[4 * (first + at / 4 * lanes) + at % 4] = word,
        }
    }
    let bytes = comptime!(format.rest() as usize);
    let first = panel * (blocks * bytes).next_multiple_of(2) + nth as usize * bytes;
    for at in 0..bytes {
        let word = select(at < 2, low, high);
        rest[rest_byte(first + at, lane, storage.lanes)] =
            (word >> (8 * select(at < 2, at, at - 2))) as u8;
    }
}

impl QuantizedTensor {
    /// Queues the packing of a `tensor` of two or three axes, to the bytes that GGUF's own tools give.
    ///
    /// The format is `Q8_0`, `Q4_0`, `Q5_0`, `MXFP4` or a plain float. Where it has a scale, a weight that is not finite is
    /// an [`Error::Fault`], and so is one too large for that.
    pub fn quantize<E: Element>(
        client: &Client,
        tensor: &TensorHandle<E>,
        format: Format,
    ) -> Result<Self, Error> {
        match Encoder::of(format) {
            Some(Encoder::Integers { .. }) => {
                invalid(format!("{format} has no scales of its own: use `quantize_groups`"))
            }
            Some(encoder) => Self::pack(client, tensor.raw(), format, encoder, None),
            None => invalid(format!("{format} has no quantiser: upload its bytes")),
        }
    }

    /// Queues the rounding of each `group` of weights to the nearest integers of `INT8`, `UINT8`, `INT4` or `UINT4`. A
    /// group of a row's length gives a scale for each channel. A weight that is not finite is an [`Error::Fault`].
    pub fn quantize_groups<E: Element>(
        client: &Client,
        tensor: &TensorHandle<E>,
        format: Format,
        group: usize,
    ) -> Result<(Self, Scales), Error> {
        let Some(encoder @ Encoder::Integers { bits, signed }) = Encoder::of(format) else {
            return invalid(format!("{format} is not a format of integers: use `quantize`"));
        };
        let (extent, mut shape) =
            (Extent::new(client, format, tensor.shape())?, tensor.shape().to_vec());
        let len = shape.last_mut().expect("it has two axes or three");
        if group == 0
            || group > *len
            || !len.is_multiple_of(group)
            || !group.is_multiple_of(format.block_len())
        {
            return invalid(format!(
                "groups of {group} must divide rows of {len}, and be whole blocks of {format}, which have {}",
                format.len
            ));
        }
        *len /= group;
        let count = CubeCount::new_3d(extent.rows.div_ceil(UNITS), *len as u32, extent.matrices);
        let mut scales = TensorHandle::zeros(client, &shape)?;
        let mut zero_points = (!signed).then(|| TensorHandle::zeros(client, &shape)).transpose()?;
        let (sizes, source) = (
            (group as u32, ((1 << (bits - u32::from(signed))) - 1) as f32),
            matrices(tensor.raw()),
        );
        let dim = CubeDim::new_1d(UNITS);
        choose_scales::launch(
            client,
            count,
            dim,
            source,
            &mut scales,
            zero_points.as_mut(),
            sizes,
            E::ELEM,
        )?;

        let chosen = Scales { scales, zero_points };
        let mut packed =
            Self::pack(client, tensor.raw(), format, encoder, Some((&chosen, group as u32)))?;
        if let Some(zero_points) = &chosen.zero_points {
            packed = packed.with_zero_points(client, zero_points)?;
        }
        Ok((packed.with_scales(client, &chosen.scales)?, chosen))
    }

    fn pack(
        client: &Client,
        tensor: RawTensor<'_>,
        format: Format,
        encoder: Encoder,
        groups: Option<(&Scales, u32)>,
    ) -> Result<Self, Error> {
        let (shape, elem) = (tensor.shape(), tensor.binding.elem);
        let extent = Extent::new(client, format, &shape)?;
        let mut blocks = extent.allocate(client)?;
        let bytes = 2 * blocks.rest.len();
        quantize::launch(
            client,
            CubeCount::new_3d(extent.rows.div_ceil(UNITS), extent.blocks, extent.matrices),
            CubeDim::new_1d(UNITS),
            matrices(tensor),
            groups.map(|(chosen, len)| {
                GroupsLaunch::new(&chosen.scales, chosen.zero_points.as_ref(), len)
            }),
            &mut blocks.quads,
            blocks.rest.binding_mut().with(Elem::U8, 0, bytes),
            encoder,
            extent.storage,
            elem,
        )?;
        Ok(Self::new(blocks, extent, &shape))
    }
}

/// The tensor with three axes.
fn matrices(mut tensor: RawTensor<'_>) -> RawTensor<'_> {
    tensor.axes.insert_many(0, (tensor.axes.len()..3).map(|_| (1, 0)));
    tensor
}
