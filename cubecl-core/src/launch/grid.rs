//! How many units a launch has.

use crate::{Binding, BufferSlice, Capabilities};

macro_rules! extents {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name(pub(crate) [u32; 3]);

        impl $name {
            /// One.
            pub const fn new_single() -> Self {
                Self([1; 3])
            }

            /// A line of `x`.
            pub const fn new_1d(x: u32) -> Self {
                Self([x, 1, 1])
            }

            /// A rectangle of `x` by `y`.
            pub const fn new_2d(x: u32, y: u32) -> Self {
                Self([x, y, 1])
            }

            /// A box of `x` by `y` by `z`.
            pub const fn new_3d(x: u32, y: u32, z: u32) -> Self {
                Self([x, y, z])
            }

            /// The extent along X, Y and Z.
            pub const fn to_array(self) -> [u32; 3] {
                self.0
            }
        }
    )*};
}

extents! {
    /// The cubes of a launch. Any count runs, whatever the device's limit, and zero does nothing.
    CubeCount;
    /// The units of each cube. A kernel is compiled once for each.
    CubeDim;
}

impl CubeDim {
    pub(crate) fn volume(self) -> u128 {
        self.0.into_iter().map(u128::from).product()
    }
}

impl CubeCount {
    /// Enough cubes of `cube_dim` for `ABSOLUTE_POS` to take every value below `units`.
    pub fn covering(units: usize, cube_dim: CubeDim) -> Self {
        let cubes = (units as u128).div_ceil(cube_dim.volume().max(1));
        let rows = cubes.div_ceil(u32::MAX.into()).clamp(1, u32::MAX.into());
        Self::new_2d(cubes.div_ceil(rows).try_into().unwrap_or(u32::MAX), rows as u32)
    }

    /// The cubes that a buffer counts when the launch runs, so that an earlier kernel can decide them.
    /// It has one to three numbers, for X, Y and Z.
    ///
    /// Enough cubes to fill the device take the grid's cubes in turn. So the kernel cannot have clusters,
    /// a `Barrier`, tensor maps or warpgroups, and one cube must not wait for another.
    #[doc(alias = "Dynamic")]
    pub fn indirect<'a>(counts: impl Into<BufferSlice<'a, u32>>) -> IndirectCount<'a> {
        IndirectCount(counts.into().binding())
    }
}

/// See [`CubeCount::indirect`].
#[derive(Clone, Copy, Debug)]
pub struct IndirectCount<'a>(pub(super) Binding<'a>);

impl IndirectCount<'_> {
    /// How many cubes are launched to run the grid's.
    pub(super) fn launched(cube_dim: CubeDim, device: &Capabilities) -> u32 {
        /// The most units and cubes that a multiprocessor holds.
        const RESIDENT: (u32, u32) = (2048, 32);
        /// Where the device does not say.
        const MULTIPROCESSORS: u32 = 8;
        let each = (RESIDENT.0 / cube_dim.volume() as u32).clamp(1, RESIDENT.1);
        let multiprocessors = device.multiprocessors.unwrap_or(MULTIPROCESSORS);
        multiprocessors.saturating_mul(each).min(device.max_cube_count[0])
    }
}

/// What a launch takes for its cubes: a [`CubeCount`] or an [`IndirectCount`].
#[diagnostic::on_unimplemented(message = "a launch takes a `CubeCount` here, not `{Self}`")]
pub trait Grid {
    #[doc(hidden)]
    fn __cubes<'a>(self) -> Cubes<'a>
    where
        Self: 'a;
}

/// Either kind of [`Grid`].
#[derive(Clone, Copy)]
pub enum Cubes<'a> {
    /// What the host knows.
    Direct(CubeCount),
    /// What a buffer holds.
    Indirect(IndirectCount<'a>),
}

impl Grid for CubeCount {
    fn __cubes<'a>(self) -> Cubes<'a> {
        Cubes::Direct(self)
    }
}

impl Grid for IndirectCount<'_> {
    fn __cubes<'a>(self) -> Cubes<'a>
    where
        Self: 'a,
    {
        Cubes::Indirect(self)
    }
}
