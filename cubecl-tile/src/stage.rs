//! Where operands, and an accumulator's first values, wait to be read.

mod layout;
mod shared;

pub use layout::StageLayout;
pub(crate) use layout::{offset_in, oriented, staggered_line};
pub use shared::{SharedStage, SharedStages};

use cubecl_core::cmma::Matrix;
use cubecl_core::prelude::*;
use cubecl_core::target::{capabilities, is_checked};
use cubecl_core::view::{Coords2d, View};

/// A cube's part of a matrix of `E`. It may be in any memory, or be computed as it is read.
#[cube]
pub trait Stage<E: Numeric> {
    /// The kind of its tiles.
    type Tile: TileKind<E>;

    /// The part that starts at `origin`.
    fn tile(&self, origin: Coords2d) -> Self::Tile;

    /// [`tile`](Self::tile), whose addresses can be cheaper. Along each axis, `origin` is a multiple of a
    /// power of two, and the caller reads fewer elements than that.
    fn aligned_tile(&self, origin: Coords2d) -> Self::Tile {
        self.tile(origin)
    }

    /// Its layout, if it is the whole of a loader's stage. A product then takes it only in that shape.
    fn layout(&self) -> comptime_type!(Option<StageLayout>) {
        comptime!(None)
    }

    /// The same elements in shared memory, if they are there. Only such a stage can feed `wgmma`.
    fn as_shared(&self) -> Option<SharedStage<'_, E>> {
        None
    }
}

/// A worker's part of a [`Stage`]. Only [`get`](Self::get) is needed, and the rest make it faster.
#[cube]
pub trait TileKind<E: Numeric> {
    /// The element at `pos`.
    fn get(&self, pos: Coords2d) -> E;

    /// The axis along which [`read`](Self::read) goes, and the widest vector that it should be asked for.
    fn vectors(&self) -> comptime_type!((usize, u32)) {
        comptime!((1, 1))
    }

    /// The `N` elements from `pos`, whose coordinate along that axis is a multiple of `N`.
    fn read<N: Size>(&self, pos: Coords2d) -> Vector<E, N> {
        let ((axis, _), mut vector) = (self.vectors(), Vector::<E, N>::cast_from(0u32));
        #[unroll]
        for lane in 0..N::value() {
            vector.insert(lane, self.get(moved(pos, axis, lane as u32)));
        }
        vector
    }

    /// Has a plane fill a `fragment` from `pos` on.
    fn load(&self, fragment: &mut Matrix<E>, (top, left): Coords2d) {
        let device = capabilities();
        #[unroll(device.fragment_layouts)]
        for index in 0..fragment.len() {
            let (row, column) = fragment.position(index);
            fragment.set(index, self.get((top + row, left + column)));
        }
    }
}

/// `pos`, some `distance` further along an `axis`.
#[cube]
pub(crate) fn moved((row, column): Coords2d, #[comptime] axis: usize, distance: u32) -> Coords2d {
    if axis == 0 { (row + distance, column) } else { (row, column + distance) }
}

/// In a checked launch, faults unless the `view`'s items are `width` elements along `axis`, and one starts at
/// `origin`.
#[cube]
#[track_caller]
pub(crate) fn check_vectors<V: CubePrimitive>(
    view: &View<'_, V, Coords2d>,
    origin: Coords2d,
    #[comptime] axis: usize,
    #[comptime] width: usize,
) {
    let width = width as u32;
    if is_checked() && width > 1 {
        let along = if axis == 0 { origin.0 } else { origin.1 };
        assert!(along % width == 0, "a tile does not start at a whole vector of its view");
        let (last, next) = (moved((0, 0), axis, width - 1), moved((0, 0), axis, width));
        if view.is_in_bounds(last) {
            let first = view.item_index((0, 0));
            let ends = !view.is_in_bounds(next) || view.item_index(next) != first;
            assert!(
                view.item_index(last) == first && ends,
                "a view's vectors do not run along its tile's contiguous axis: \
                 see `StridedLayout::vectorized`"
            );
        }
    }
}

/// Reads `len` elements from `pos` along `axis`, in the widest vectors that the tile has that way, and
/// converts them. `len` is a power of two that divides that coordinate.
#[cube]
pub fn read_run<E: Numeric, A: Numeric>(
    tile: &impl TileKind<E>,
    pos: Coords2d,
    #[comptime] axis: usize,
    #[comptime] len: u32,
) -> Array<A> {
    let (vectors, mut run) = (tile.vectors(), Array::<A>::new(len as usize));
    let width = comptime!(if vectors.0 == axis {
        1 << vectors.1.min(len).clamp(1, 16).ilog2()
    } else {
        1u32
    });
    #[unroll]
    for first in (0..len).step_by(width as usize) {
        let (pos, lanes) = (moved(pos, axis, first), &mut run[first as usize..]);
        match width {
            1 => lanes[0] = A::cast_from(tile.get(pos)),
            2 => spread(tile.read::<Const<2>>(pos), lanes),
            4 => spread(tile.read::<Const<4>>(pos), lanes),
            8 => spread(tile.read::<Const<8>>(pos), lanes),
            _ => spread(tile.read::<Const<16>>(pos), lanes),
        }
    }
    run
}

#[cube]
fn spread<E: Numeric, A: Numeric, N: Size>(vector: Vector<E, N>, lanes: &mut [A]) {
    #[unroll]
    for lane in 0..N::value() {
        lanes[lane] = A::cast_from(vector.extract(lane));
    }
}

/// The stage that holds one value everywhere, and no memory. A tile of it is the same.
#[derive(CubeType)]
pub struct FilledStage<E: Numeric>(E);

#[cube]
impl<E: Numeric> FilledStage<E> {
    /// The stage of `value`.
    pub fn new(value: E) -> Self {
        Self(value)
    }
}

#[cube]
impl<E: Numeric> Stage<E> for FilledStage<E> {
    type Tile = Self;

    fn tile(&self, _: Coords2d) -> Self {
        Self(self.0)
    }
}

#[cube]
impl<E: Numeric> TileKind<E> for FilledStage<E> {
    fn get(&self, _: Coords2d) -> E {
        self.0
    }

    fn load(&self, fragment: &mut Matrix<E>, _: Coords2d) {
        cmma::fill(fragment, self.0);
    }
}

/// A stage that leaves a matrix in its buffer, and converts it to `E` as it is read. What lies past an edge
/// is zero. A tile of it is the same, from a later origin.
#[derive(CubeType)]
pub struct ViewStage<'a, I: Numeric, N: Size, E: Numeric> {
    view: View<'a, Vector<I, N>, Coords2d>,
    origin: Coords2d,
    #[cube(comptime)]
    axis: usize,
    #[cube(comptime)]
    layout: Option<StageLayout>,
    element: std::marker::PhantomData<E>,
}

#[cube]
impl<'a, I: Numeric, N: Size, E: Numeric> ViewStage<'a, I, N, E> {
    /// The part of `view` from `origin`. The view's vectors run along `axis`: 1 if it is row-major.
    #[track_caller]
    pub fn new(
        view: &View<'a, Vector<I, N>, Coords2d>,
        origin: Coords2d,
        #[comptime] axis: usize,
    ) -> Self {
        check_vectors(view, origin, axis, N::value());
        Self {
            view: view.clone(),
            origin,
            axis,
            layout: comptime!(None),
            element: std::marker::PhantomData,
        }
    }

    /// The tile at `origin`, as a stage of `layout`.
    pub(crate) fn stage(&self, origin: Coords2d, #[comptime] layout: StageLayout) -> Self {
        Self { layout: comptime!(Some(layout)), ..self.tile(origin) }
    }

    /// The view's vector that holds the element at `pos`, and that element's lane.
    fn vector(&self, (row, column): Coords2d) -> (Vector<I, N>, u32) {
        let pos = (self.origin.0 + row, self.origin.1 + column);
        let lane = if self.axis == 0 { pos.0 } else { pos.1 } % N::value() as u32;
        (self.view.read_checked(pos), lane)
    }
}

#[cube]
impl<I: Numeric, N: Size, E: Numeric> Stage<E> for ViewStage<'_, I, N, E> {
    type Tile = Self;

    fn tile(&self, (row, column): Coords2d) -> Self {
        let origin = (self.origin.0 + row, self.origin.1 + column);
        Self {
            view: self.view.clone(),
            origin,
            axis: self.axis,
            layout: comptime!(None),
            element: std::marker::PhantomData,
        }
    }

    fn layout(&self) -> comptime_type!(Option<StageLayout>) {
        comptime!(self.layout)
    }
}

#[cube]
impl<I: Numeric, N: Size, E: Numeric> TileKind<E> for ViewStage<'_, I, N, E> {
    fn get(&self, pos: Coords2d) -> E {
        let (vector, lane) = self.vector(pos);
        E::cast_from(vector.extract(lane as usize))
    }

    fn vectors(&self) -> comptime_type!((usize, u32)) {
        comptime!((self.axis, 1 << N::value().trailing_zeros()))
    }

    fn read<M: Size>(&self, pos: Coords2d) -> Vector<E, M> {
        let ((whole, first), mut part) = (self.vector(pos), Vector::<E, M>::cast_from(0u32));
        #[unroll]
        for lane in 0..M::value() {
            let from =
                if M::value() == N::value() { lane } else { (first as usize + lane) % N::value() };
            part.insert(lane, E::cast_from(whole.extract(from)));
        }
        part
    }
}
