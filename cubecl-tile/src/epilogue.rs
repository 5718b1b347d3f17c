//! The epilogue: an accumulator's way out, in whole vectors of a row.

mod tma;

pub use tma::TmaStorer;

use crate::elements::{each_element, is_opaque, origin, sync_rows, worker_and_lane};
use crate::stage::check_vectors;
use crate::{Accumulator, MmaKind, MmaLayout};
use cubecl_core::cmma::MatrixLayout;
use cubecl_core::prelude::*;
use cubecl_core::target::{capabilities, require};
use cubecl_core::view::{Coords2d, ViewMut};

/// How an accumulator's elements are regrouped into vectors. The default suits most kernels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct EpilogueTile {
    /// With tensor cores, the columns that a plane passes through shared memory at once, and the elements
    /// from one row of them to the next. By default, they pass only if a unit does not hold whole vectors.
    pub shared: Option<(u32, u32)>,
    /// Whether a unit takes its vectors in a loop, which suits a
    /// [slow compiler](cubecl_core::Costs::slow_compiler).
    pub is_rolled: bool,
}

impl EpilogueTile {
    /// The columns and the stride, for vectors of `width`. Padding keeps the rows in different banks.
    fn passage(&self, layout: MmaLayout, width: u32) -> (u32, u32) {
        let (n, [_, fragments]) = (layout.fragment[1], layout.grid());
        let columns = n << fragments.trailing_zeros().min((32 / n).max(1).ilog2());
        self.shared.unwrap_or((columns, columns + width.max(8)))
    }
}

#[cube]
impl<A: Numeric> Accumulator<A> {
    /// Converts each element and writes it to the tile of `view` at `origin`, unless it is past an edge. The
    /// view's vectors run along its rows.
    #[track_caller]
    pub fn store<O: Numeric, N: Size>(
        &self,
        view: &mut ViewMut<'_, Vector<O, N>, Coords2d>,
        origin: Coords2d,
    ) {
        check_vectors(&view.as_view(), origin, 1, N::value());
        let device = capabilities();
        let tile = comptime!(EpilogueTile { shared: None, is_rolled: device.costs.slow_compiler });
        self.for_each_vector::<N>(tile, |vector, (row, column)| {
            view.write_checked((origin.0 + row, origin.1 + column), Vector::cast_from(vector));
        });
    }

    /// Calls `f` once for each vector of `N` adjacent elements in a row, with its position. `N` is a power
    /// of two.
    #[track_caller]
    pub fn for_each_vector<N: Size>(
        &self,
        #[comptime] tile: EpilogueTile,
        mut f: impl FnMut(Vector<A, N>, Coords2d),
    ) {
        let (layout, width) = comptime!((self.layout, N::value() as u32));
        let is_opaque = is_opaque(layout);
        require(
            comptime!(width.is_power_of_two() && layout.shape[1].is_multiple_of(width)),
            comptime!(format!("the rows of {layout} do not divide into vectors of {width}")),
        );
        let (span, _) = comptime!(tile.passage(layout, width));
        if !layout.uses_tensor_cores() && width <= layout.run {
            self.own_vectors::<N>(tile.is_rolled, &mut f);
        } else if !layout.uses_tensor_cores() || span % width != 0 {
            self.by_bands::<N>(&mut f);
        } else if comptime!(tile.shared.is_none() && (width == 1 || width == 2 && !is_opaque)) {
            // `mma.sync` leaves each unit pairs of adjacent elements.
            let [_, columns] = layout.grid();
            each_element::<A>(layout, columns, |element| {
                if element.index % width == 0 {
                    let mut vector = Vector::<A, N>::new(self.get(element));
                    if width == 2 {
                        vector.insert(
                            1,
                            self.at(element.row * columns + element.column, element.index + 1),
                        );
                    }
                    f(vector, element.pos);
                }
            });
        } else {
            self.by_fragments::<N>(tile, &mut f);
        }
    }

    /// For a unit whose runs of columns hold whole vectors.
    fn own_vectors<N: Size>(
        &self,
        #[comptime] is_rolled: bool,
        f: &mut impl FnMut(Vector<A, N>, Coords2d),
    ) {
        let (layout, width) = comptime!((self.layout, N::value() as u32));
        let ([rows, columns], (top, left)) = (layout.grid(), origin(layout));
        // A rolled loop's indices would keep the accumulator itself out of registers.
        let mut copy = Array::<Vector<A, N>>::new((rows * columns / width) as usize);
        #[unroll]
        for nth in 0..copy.len() {
            copy[nth] = self.scalars.with_vector_size::<N>()[nth];
        }
        let (run, units) = (layout.run, layout.workers[1] * layout.team);
        #[unroll(!is_rolled)]
        for nth in 0..rows * columns / width {
            let (row, column) = (nth * width / columns, nth * width % columns);
            f(copy[nth as usize], (top + row, left + (column / run * run * units + column % run)));
        }
    }

    /// A few of a plane's fragments at a time go through its own shared memory.
    #[track_caller]
    fn by_fragments<N: Size>(
        &self,
        #[comptime] tile: EpilogueTile,
        f: &mut impl FnMut(Vector<A, N>, Coords2d),
    ) {
        let (layout, width) = comptime!((self.layout.of_planes(), N::value() as u32));
        let ([m, n, _], [rows, columns], (span, stride)) =
            (layout.fragment, layout.grid(), tile.passage(layout, width));
        require(
            comptime!(
                span > 0
                    && span % n == 0
                    && columns * n % span == 0
                    && stride >= span
                    && stride % width == 0
            ),
            comptime!(format!("{tile:?} does not divide the fragments of {layout}")),
        );
        let ((plane, lane), (top, left)) = (worker_and_lane(layout.team), origin(layout));
        let mut shared =
            Shared::<[A]>::new_slice((layout.units() / layout.team * m * stride) as usize);
        let vectors = m * span / width;
        let turns = comptime!(vectors.div_ceil(layout.team));
        // A cube of warpgroups has too few planes to hide each read's latency behind another's stores.
        let reads_ahead =
            comptime!(self.layout.kind == MmaKind::Wgmma && vectors.is_multiple_of(layout.team));
        #[unroll]
        for first in (0..rows * columns).step_by((span / n) as usize) {
            #[unroll]
            for next in 0..span / n {
                let place = &mut shared[(plane * (m * stride) + next * n) as usize..];
                self.with_fragment(first + next, |fragment| {
                    cmma::store(place, fragment, stride, MatrixLayout::RowMajor)
                });
            }
            sync_plane();
            let (top, left) = (top + first / columns * m, left + first % columns * n);
            let place = |nth: u32| {
                let vector = nth * layout.team + lane;
                let (row, column) = (vector / (span / width), vector % (span / width));
                let index = plane * (m * stride / width) + (row * (stride / width) + column);
                let exists = vectors % layout.team == 0 || vector < vectors;
                (exists, index as usize, (top + row, left + column * width))
            };
            let mut early =
                Array::<Vector<A, N>>::new(comptime!(if reads_ahead { turns as usize } else { 0 }));
            #[unroll]
            for nth in 0..early.len() {
                early[nth] = shared.with_vector_size::<N>()[place(nth as u32).1];
            }
            #[unroll(!tile.is_rolled)]
            for nth in 0..turns {
                let (exists, index, pos) = place(nth);
                if reads_ahead {
                    f(early[nth as usize], pos);
                } else if exists {
                    f(shared.with_vector_size::<N>()[index], pos);
                }
            }
            sync_plane();
        }
    }

    /// For vectors that span workers or units. Each row of workers passes one row of fragments at a time
    /// through shared memory.
    fn by_bands<N: Size>(&self, f: &mut impl FnMut(Vector<A, N>, Coords2d)) {
        let (layout, width) = comptime!((self.layout.of_planes(), N::value() as u32));
        let ([rows, columns], [down, across], n) = (layout.grid(), layout.workers, layout.shape[1]);
        let (height, (worker, lane)) = (layout.offset(1, 0).0, worker_and_lane(layout.team));
        let mut shared = Shared::<[A]>::new_slice((layout.consumers * down * height * n) as usize);
        let (start, top) = (worker / across * (height * n), origin(layout).0);
        #[unroll]
        for band in 0..rows {
            each_element::<A>(layout, columns, |element| {
                if element.row == band {
                    shared[(start + element.pos.0 % height * n + element.pos.1) as usize] =
                        self.get(element);
                }
            });
            sync_rows(layout);
            let first = worker % across * layout.team + lane;
            for vector in (first..height * n / width).step_by((across * layout.team) as usize) {
                let pos = (top + band * height + vector * width / n, vector * width % n);
                f(shared.with_vector_size::<N>()[(start / width + vector) as usize], pos);
            }
            sync_rows(layout);
        }
    }
}
