//! The sizes of a `panel` tile's parts.

use super::KernelPlan;
use cubecl_core::Capabilities;

/// Terms in one turn of the microkernel's loop.
const UNROLLED: u32 = 4;

/// The columns of the right operand that are packed at once. Fewer would take too little of each row for
/// the processor to prefetch, and more would push the left operand out of the cache.
const PACKED_COLUMNS: u32 = 128;

/// Elements of padding, without which lines that are a power of two apart would share a set of the cache.
const PADDING: u32 = 16;

#[derive(Clone, Copy)]
pub struct Panels {
    /// Units in the plane.
    pub lanes: u32,
    /// The rows and columns that the microkernel takes, and its terms at a time.
    pub height: u32,
    pub width: u32,
    pub unrolled: u32,
    /// The tile's rows, as whole microkernels.
    pub rows: u32,
    columns: u32,
    /// Elements from one packed row of the left operand to the next, and from one panel of the right.
    pub pitch: u32,
    pub panel_len: u32,
    /// Panels that are packed at once.
    pub group: u32,
}

/// The microkernel's `[m, n, k]` in a tile of so many `rows`. Besides two registers of sums for each row,
/// it needs two of the right operand and one of the left.
pub(super) fn microkernel(rows: u32, lanes: u32, device: &Capabilities) -> [u32; 3] {
    let most = (device.registers_with_planes.saturating_sub(3) / 2).clamp(1, 12);
    [rows.div_ceil(rows.div_ceil(most)), 2 * lanes, UNROLLED]
}

impl KernelPlan {
    pub fn panels(&self) -> Panels {
        let ([m, columns, k], [height, width, unrolled]) = (self.tiling.cube, self.fragment);
        Panels {
            lanes: self.team,
            height,
            width,
            unrolled,
            rows: m.next_multiple_of(height),
            columns,
            pitch: k.max(self.team) + PADDING,
            panel_len: k * width + PADDING,
            group: (columns.min(PACKED_COLUMNS) / width).max(1),
        }
    }
}

impl Panels {
    /// Elements in the sums, the packed left operand and the packed right one.
    pub fn lens(self) -> [u32; 3] {
        let packed = u32::from(self.rows > 1);
        [
            self.rows * self.columns,
            packed * self.rows * self.pitch,
            packed * self.group * self.panel_len,
        ]
    }
}
