//! Any tensor, as one line.

use crate::Error;
use crate::prelude::*;
use crate::view::{BufferDescription, Coords1d, FastDivisor, Layout, ViewLayoutLaunchArg};

/// The items of any tensor, numbered in row-major order. A vector is one item.
///
/// The launch merges axes that follow each other in memory, and the kernel is compiled for how many
/// are left. A contiguous tensor has one, and needs no arithmetic. One with padded rows has two.
/// Each axis after the first costs a [`FastDivisor`]'s division and a multiply-add.
#[derive(CubeType, CubeLaunch, Clone, Debug)]
pub struct LinearLayout {
    len: usize,
    /// The innermost axis's.
    stride: usize,
    #[cube(comptime)]
    unit_stride: bool,
    /// For each axis but the outermost: its length, and the jump from its end to its next start.
    /// Adding the jumps so far takes no remainders, as finding each coordinate would.
    wraps: Sequence<(FastDivisor<usize>, isize)>,
}

#[cube]
impl Layout for LinearLayout {
    type Coordinates = Coords1d;
    type SourceCoordinates = Coords1d;

    fn to_source_pos(&self, pos: usize) -> usize {
        let mut index = if self.unit_stride { pos } else { pos.wrapping_mul(self.stride) };
        let mut laps = pos;
        for (len, jump) in self.wraps.iter() {
            laps = len.quotient(laps);
            index = index.wrapping_add(laps.wrapping_mul(*jump as usize));
        }
        index
    }

    fn to_source_pos_checked(&self, pos: usize) -> (usize, bool) {
        (self.to_source_pos(pos), pos < self.len)
    }

    fn shape(&self) -> usize {
        self.len
    }
}

impl ViewLayoutLaunchArg for LinearLayout {
    fn fit((): (), buffer: BufferDescription) -> Result<impl Argument<Self>, Error> {
        let runs = buffer.runs()?;
        let wrap = |&[(len, stride), (_, next)]: &[(usize, usize); 2]| {
            (len, next.wrapping_sub(len.wrapping_mul(stride)) as isize)
        };
        let wraps: smallvec::SmallVec<[_; 6]> = runs.array_windows().map(wrap).collect();
        let (len, stride) = (runs.iter().map(|run| run.0).product::<usize>(), runs[0].1);
        Ok(LinearLayoutLaunch::new(len, stride, stride == 1, wraps))
    }
}
