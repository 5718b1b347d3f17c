//! Tensor maps: their rules, their 128 bytes, and how a box is cut into 16-byte pieces.

use crate::fault::{Result, bail, ensure, fault};
use crate::machine::{CHUNK, swizzle};
use crate::number::{Format, Type};

/// Marks bytes as a map. The real layout is secret, so ours is our own.
const SIGNATURE: u32 = u32::from_le_bytes(*b"TMAP");
const MAX_RANK: usize = 5;

/// The arguments of `cuTensorMapEncodeTiled`. Dimension 0 is the innermost.
#[derive(Clone, Debug)]
pub struct TensorMap {
    /// A `CUtensorMapDataType`.
    pub data_type: u32,
    pub address: u64,
    pub dims: Vec<u64>,
    /// In bytes, from dimension 1.
    pub strides: Vec<u64>,
    pub box_dims: Vec<u32>,
    pub element_strides: Vec<u32>,
    /// 0, 32, 64 or 128.
    pub swizzle_bytes: u32,
    pub fills_with_nan: bool,
}

/// Sixteen bytes of a box, of which the first `inside` lie in the tensor.
pub(crate) struct Piece {
    pub shared: u32,
    pub global: u64,
    pub inside: usize,
}

impl TensorMap {
    pub const BYTES: usize = 128;

    pub(crate) fn element(&self) -> Result<Type> {
        Ok(match self.data_type {
            0 => Type::unsigned(8),
            1 => Type::unsigned(16),
            2 => Type::U32,
            3 => Type::S32,
            4 => Type::U64,
            5 => Type::signed(64),
            6 => Type::float(Format::F16),
            7 | 10 => Type::F32,
            8 => Type::float(Format::F64),
            9 => Type::float(Format::Bf16),
            11 | 12 => Type::float(Format::Tf32),
            other => bail!(InvalidTensorMap, "unknown data type {other}"),
        })
    }

    pub(crate) fn check_rank(rank: usize) -> Result<()> {
        ensure!((1..=MAX_RANK).contains(&rank), InvalidTensorMap, "rank {rank} is not in 1..=5");
        Ok(())
    }

    fn check(&self) -> Result<()> {
        let rank = self.dims.len();
        Self::check_rank(rank)?;
        let lengths = [self.strides.len() + 1, self.box_dims.len(), self.element_strides.len()];
        ensure!(lengths == [rank; 3], InvalidTensorMap, "the arrays disagree on the rank");
        let element = self.element()?;
        let row = u64::from(self.box_dims[0]) * element.bytes() as u64;
        let span = u64::from(self.swizzle_bytes);
        let rules = [
            (
                self.address != 0 && self.address.is_multiple_of(16),
                "the address must be 16-byte aligned",
            ),
            (
                self.dims.iter().all(|dim| (1..=1 << 32).contains(dim)),
                "dimensions must be in 1..=2^32",
            ),
            (
                self.strides.iter().all(|&stride| stride.is_multiple_of(16) && stride < 1 << 40),
                "strides must be multiples of 16 below 2^40",
            ),
            (
                self.box_dims.iter().all(|dim| (1..=256).contains(dim)),
                "box dimensions must be in 1..=256",
            ),
            (row.is_multiple_of(16), "a row of the box must be a multiple of 16 bytes"),
            (
                self.element_strides.iter().all(|step| (1..=8).contains(step)),
                "element strides must be in 1..=8",
            ),
            ([0, 32, 64, 128].contains(&span), "the swizzle must span 32, 64 or 128 bytes"),
            (span == 0 || row <= span, "a row of the box must fit in the swizzle span"),
            (
                !self.fills_with_nan || element.format().is_some(),
                "only floats can be filled with NaN",
            ),
        ];
        if let Some((_, rule)) = rules.iter().find(|(holds, _)| !holds) {
            bail!(InvalidTensorMap, "invalid tensor map: {rule}: {self:?}");
        }
        ensure!(row >= span, Unsupported, "a box narrower than its swizzle span is not simulated");
        Ok(())
    }

    pub fn encode(&self) -> Result<[u8; Self::BYTES]> {
        self.check()?;
        let rank = self.dims.len();
        let flags = [
            rank as u8,
            self.data_type as u8,
            self.swizzle_bytes as u8,
            self.fills_with_nan.into(),
        ];
        let address = [self.address as u32, (self.address >> 32) as u32];
        let mut words = vec![SIGNATURE, u32::from_le_bytes(flags), address[0], address[1]];
        for axis in 0..rank {
            let stride = axis.checked_sub(1).map_or(0, |outer| self.strides[outer]);
            words.extend([(self.dims[axis] - 1) as u32, stride as u32, (stride >> 32) as u32]);
            words.extend([self.box_dims[axis], self.element_strides[axis]]);
        }
        words.resize(Self::BYTES / 4, 0);
        Ok(std::array::from_fn(|at| words[at / 4].to_le_bytes()[at % 4]))
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let words: Vec<_> =
            bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
        let wide = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
        let [rank, data_type, swizzle_bytes, fill] = words[1].to_le_bytes();
        let axes = || words[4..].chunks_exact(5).take(rank.into());
        let map = Self {
            data_type: data_type.into(),
            address: wide(words[2], words[3]),
            dims: axes().map(|axis| u64::from(axis[0]) + 1).collect(),
            strides: axes().skip(1).map(|axis| wide(axis[1], axis[2])).collect(),
            box_dims: axes().map(|axis| axis[3]).collect(),
            element_strides: axes().map(|axis| axis[4]).collect(),
            swizzle_bytes: swizzle_bytes.into(),
            fills_with_nan: fill != 0,
        };
        let valid = words[0] == SIGNATURE && map.check().is_ok();
        valid.then_some(map).ok_or_else(|| {
            fault!(IllegalInstruction, "the address does not hold a valid tensor map")
        })
    }

    /// The pieces of the box at `corner`, when its copy in shared memory starts at `shared`.
    pub(crate) fn pieces(&self, corner: &[i64], shared: u32) -> Result<Vec<Piece>> {
        let rank = self.dims.len();
        ensure!(
            corner.len() == rank,
            IllegalInstruction,
            "{} coordinates for a tensor map of rank {rank}",
            corner.len()
        );
        let size = self.element()?.bytes() as i64;
        let (left, row_bytes) = (corner[0] * size, i64::from(self.box_dims[0]) * size);
        ensure!(
            left % 16 == 0,
            IllegalInstruction,
            "the box starts {left} bytes into a row, not at a multiple of 16"
        );
        let counts =
            |axis: usize| u64::from(self.box_dims[axis].div_ceil(self.element_strides[axis]));
        let rows: u64 = (1..rank).map(counts).product();
        ensure!(
            rows * row_bytes as u64 <= 1 << 18,
            OutOfRange,
            "the box is larger than shared memory"
        );

        let mut pieces = Vec::new();
        for row in 0..rows {
            let (mut rest, mut start, mut width) = (row, self.address, self.dims[0] as i64 * size);
            for (axis, first) in corner.iter().enumerate().skip(1) {
                let index =
                    first + (rest % counts(axis)) as i64 * i64::from(self.element_strides[axis]);
                rest /= counts(axis);
                start = start.wrapping_add((index as u64).wrapping_mul(self.strides[axis - 1]));
                if !(0..self.dims[axis] as i64).contains(&index) {
                    width = 0;
                }
            }
            for x in (left..left + row_bytes).step_by(CHUNK) {
                pieces.push(Piece {
                    shared: swizzle(
                        shared.wrapping_add((pieces.len() * CHUNK) as u32),
                        self.swizzle_bytes,
                    ),
                    global: start.wrapping_add_signed(x),
                    inside: if x < 0 { 0 } else { (width - x).clamp(0, CHUNK as i64) as usize },
                });
            }
        }
        Ok(pieces)
    }
}
