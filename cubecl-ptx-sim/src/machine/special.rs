//! The special registers, such as `%tid.x`.

/// Where a thread is in its launch.
#[derive(Clone, Copy)]
pub struct Position {
    pub grid: [u32; 3],
    pub cluster_shape: [u32; 3],
    pub block_shape: [u32; 3],
    pub block: [u32; 3],
    pub rank: u32,
    /// Counted through the block, x first.
    pub thread: u32,
    pub dynamic_shared: u32,
}

impl Position {
    fn lane(&self) -> u32 {
        self.thread % 32
    }
}

/// The coordinates of the `index`th point of `shape`, counting x first.
pub fn unflatten(index: u64, shape: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = shape.map(u64::from);
    [index % x, index / x % y, index / (x * y)].map(|coordinate| coordinate as u32)
}

type Read = fn(&Position, usize) -> u32;

/// The name, whether it takes an axis, the oldest target, and the value.
const REGISTERS: &[(&str, bool, u32, Read)] = &[
    ("%tid", true, 0, |p, axis| match p.block_shape {
        // By far the most common shape, and division is slow.
        [_, 1, 1] => [p.thread, 0, 0][axis],
        shape => unflatten(p.thread.into(), shape)[axis],
    }),
    ("%ntid", true, 0, |p, axis| p.block_shape[axis]),
    ("%ctaid", true, 0, |p, axis| p.block[axis]),
    ("%nctaid", true, 0, |p, axis| p.grid[axis]),
    ("%laneid", false, 0, |p, _| p.lane()),
    ("%warpid", false, 0, |p, _| p.thread / 32),
    ("WARP_SZ", false, 0, |_, _| 32),
    ("%lanemask_eq", false, 0, |p, _| 1 << p.lane()),
    ("%lanemask_lt", false, 0, |p, _| !(!0 << p.lane())),
    ("%lanemask_le", false, 0, |p, _| !(!1 << p.lane())),
    ("%lanemask_ge", false, 0, |p, _| !0 << p.lane()),
    ("%lanemask_gt", false, 0, |p, _| !1 << p.lane()),
    ("%globaltimer", false, 0, |_, _| 0),
    ("%dynamic_smem_size", false, 0, |p, _| p.dynamic_shared),
    ("%clusterid", true, 90, |p, axis| p.block[axis] / p.cluster_shape[axis]),
    ("%nclusterid", true, 90, |p, axis| p.grid[axis] / p.cluster_shape[axis]),
    ("%cluster_ctaid", true, 90, |p, axis| p.block[axis] % p.cluster_shape[axis]),
    ("%cluster_nctaid", true, 90, |p, axis| p.cluster_shape[axis]),
    ("%cluster_ctarank", false, 90, |p, _| p.rank),
    ("%cluster_nctarank", false, 90, |p, _| p.cluster_shape.iter().product()),
];

#[derive(Clone, Copy)]
pub struct Special {
    read: Read,
    axis: usize,
}

impl Special {
    pub fn named(name: &str, target: u32) -> Option<Self> {
        let (stem, axis) = match name.split_once('.') {
            Some((stem, axis)) => (stem, Some(["x", "y", "z"].iter().position(|a| *a == axis)?)),
            None => (name, None),
        };
        let &(_, has_axis, oldest, read) = REGISTERS.iter().find(|entry| entry.0 == stem)?;
        (has_axis == axis.is_some() && oldest <= target)
            .then_some(Self { read, axis: axis.unwrap_or(0) })
    }

    pub fn value(self, position: &Position) -> u64 {
        (self.read)(position, self.axis).into()
    }
}
