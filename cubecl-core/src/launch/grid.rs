//! How many units a launch has.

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
}
