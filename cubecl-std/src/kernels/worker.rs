//! A unit's share of a line, between memory and registers.
//!
//! No load is under a branch, so that all of a tile's are in flight at once. One that would pass
//! the line's end reads the last vector again, and the result is replaced. A vector that holds
//! only part of a line is still in the buffer, which is padded to 16 bytes. In place, such loads
//! would race with other units' stores, and are left out.

use super::plan::{Pace, Purpose, Tiling};
use super::team::Members;
use super::work::{Placement, Work};
use cubecl_core::prelude::*;
use cubecl_core::target::capabilities;

/// How far the `index`th of a tensor's elements is from its first, in row-major order.
#[cube]
pub(crate) fn offset_of<E: Numeric>(tensor: &Tensor<E>, mut index: usize) -> usize {
    let mut offset = 0;
    #[unroll]
    for axis in (1..tensor.rank()).rev() {
        // No axis is empty, and saying so spares the check for a division by zero.
        let len = tensor.shape(axis).max(1);
        let outer = index / len;
        offset += (index - outer * len) * tensor.stride(axis);
        index = outer;
    }
    offset + index * tensor.stride(0)
}

#[derive(CubeType)]
pub struct Worker {
    /// The first of the team's lines. A team with none of its own reads the last, and is not `active`.
    pub line: usize,
    pub active: bool,
    /// The unit's position in its team.
    pub member: usize,
    pub members: Members,
    pub len: usize,
    /// The split's steps.
    pub first_step: usize,
    pub end_step: usize,
    /// The vectors that hold one number for every line.
    groups: usize,
    /// Where the line starts in the input, and its stride.
    start: usize,
    stride: usize,
    /// Lanes of the first vector that come before the line.
    skew: usize,
    #[cube(comptime)]
    tiling: Tiling,
}

#[cube]
impl Worker {
    pub fn new<E: Numeric>(input: &Tensor<E>, work: Work, #[comptime] tiling: Tiling) -> Self {
        Self::of_group(input, &work, work.seat(tiling), tiling)
    }

    /// A `member` of the team for any `group` of lines.
    pub fn of_group<E: Numeric>(
        input: &Tensor<E>,
        work: &Work,
        (group, member): (usize, u32),
        #[comptime] tiling: Tiling,
    ) -> Self {
        let groups = work.lines / tiling.lines();
        let line = group.min(groups - 1) * tiling.lines();
        let start = work.input.offset + offset_of(input, line);
        let (first_step, end_step) = if tiling.pace == Pace::OneStep {
            (0, 1)
        } else {
            let steps = work.padded_len / (tiling.step() * tiling.run());
            let first = CUBE_POS_Y as usize * work.split_steps;
            (first, first + work.split_steps.min(steps - first))
        };
        Self {
            line,
            active: group < groups,
            member: member as usize,
            members: Members {
                count: tiling.team.size.min(1 << work.doublings(tiling)),
                team: tiling.team,
            },
            len: work.len,
            first_step,
            end_step,
            groups,
            start,
            stride: work.input.stride(),
            skew: if tiling.ragged { start % tiling.width } else { 0 },
            tiling,
        }
    }

    /// Which of the line's vectors is an `item` of the unit's tile.
    pub fn vector(&self, step: usize, #[comptime] item: usize) -> usize {
        let tiling = self.tiling;
        let within = match tiling.purpose {
            Purpose::Scan => self.member * tiling.items + item,
            _ => item * self.members.count as usize + self.member,
        };
        step * comptime!(tiling.step()) + within
    }

    /// Where in its line a vector's `lane` is. Before the line, it wraps.
    pub fn position(&self, vector: usize, #[comptime] lane: usize) -> usize {
        let tiling = self.tiling;
        (vector * comptime!(tiling.run()) + comptime!(lane % tiling.run())).wrapping_sub(self.skew)
    }

    /// Whether a vector's `lane` is within the line.
    pub fn holds(&self, vector: usize, #[comptime] lane: usize) -> bool {
        let tiling = self.tiling;
        tiling.whole
            || self.position(vector, comptime!(if tiling.ragged { lane } else { 0 })) < self.len
    }

    /// `value`, with `filler` in the lanes that are not within the line.
    pub fn masked<E: Numeric, N: Size>(
        &self,
        mut value: Vector<E, N>,
        vector: usize,
        filler: Vector<E, N>,
    ) -> Vector<E, N> {
        #[unroll]
        for lane in 0..N::value() {
            let within = self.holds(vector, lane);
            value.insert(lane, select(within, value.extract(lane), filler.extract(lane)));
        }
        value
    }

    /// Where a `vector` of the line at `start` is, among a buffer's vectors.
    fn index(&self, vector: usize, start: usize, stride: usize) -> usize {
        let tiling = self.tiling;
        let pitch = if comptime!(tiling.run()) > 1 { 1 } else { stride / tiling.width };
        start / tiling.width + vector * pitch
    }

    fn last_vector(&self) -> usize {
        let tiling = self.tiling;
        (self.skew + self.len - 1) / comptime!(tiling.run())
    }

    /// A `vector` of the line at `start`. Past the line's end, it is anything.
    fn load<E: Numeric, N: Size>(
        &self,
        vectors: &[Vector<E, N>],
        vector: usize,
        start: usize,
        stride: usize,
    ) -> Vector<E, N> {
        let device = capabilities();
        if !device.costs.simd_planes {
            return vectors[self.index(vector.min(self.last_vector()), start, stride)];
        }
        // A mask keeps the indices consecutive.
        let mut loaded = Vector::default();
        if self.tiling.whole || vector <= self.last_vector() {
            loaded = vectors[self.index(vector, start, stride)];
        }
        loaded
    }

    /// A `vector` of the input's line, of which nothing outside the team's own line is loaded.
    fn load_own<E: Numeric, N: Size>(&self, input: &[E], vector: usize) -> Vector<E, N> {
        let mut loaded = Vector::default();
        if self.active & self.holds(vector, 0) & self.holds(vector, N::value() - 1) {
            loaded = input.with_vector_size::<N>()[self.index(vector, self.start, self.stride)];
        } else if self.tiling.ragged {
            #[unroll]
            for lane in 0..N::value() {
                if self.active & self.holds(vector, lane) {
                    loaded.insert(lane, input[self.start + self.position(vector, lane)]);
                }
            }
        }
        loaded
    }

    /// Where an element of one of the team's lines is in the input.
    pub fn input_index(&self, position: usize, #[comptime] line: usize) -> usize {
        self.start + position * self.stride + line
    }

    /// The unit's tile for `step`, with `filler` past the ends of the line, which is not empty.
    pub fn read<E: Numeric, A: Numeric, N: Size>(
        &self,
        input: &[E],
        step: usize,
        filler: Vector<E, N>,
    ) -> Array<Vector<A, N>> {
        let (vectors, mut tile) = (input.with_vector_size::<N>(), Array::new(self.tiling.items));
        let mut own = Array::new(self.tiling.items);
        if self.tiling.in_place {
            // All before any is used, so that no branch waits for its load.
            #[unroll]
            for item in 0..self.tiling.items {
                own[item] = self.load_own::<E, N>(input, self.vector(step, item));
            }
        }
        #[unroll]
        for item in 0..self.tiling.items {
            let vector = self.vector(step, item);
            let loaded = match self.tiling.in_place {
                true => own[item],
                false => self.load::<E, N>(vectors, vector, self.start, self.stride),
            };
            tile[item] = Vector::cast_from(self.masked::<E, N>(loaded, vector, filler));
        }
        tile
    }

    /// The first element of each of the team's lines, which are not empty.
    pub fn firsts<E: Numeric, N: Size, L: Size>(&self, input: &[E]) -> Vector<E, L> {
        if self.tiling.ragged {
            return Vector::new(input[self.start]);
        }
        // On some devices, one load of a scalar would narrow them all.
        let vector = input.with_vector_size::<N>()[self.start / N::value()];
        if self.tiling.across { Vector::cast_from(vector) } else { Vector::new(vector.extract(0)) }
    }

    /// What `table`, a single line, has at the positions of `vector`.
    pub fn look_up<E: Numeric, N: Size>(
        &self,
        table: &[E],
        at: &Placement,
        vector: usize,
    ) -> Vector<E, N> {
        if at.vectors {
            return self.load::<E, N>(
                table.with_vector_size::<N>(),
                vector,
                at.offset,
                at.stride(),
            );
        }
        let mut values = Vector::default();
        #[unroll]
        for lane in 0..N::value() {
            let position = self.position(vector, lane).min(self.len - 1);
            values.insert(lane, table[at.offset + position * at.stride()]);
        }
        values
    }

    /// Where each of the team's lines starts in `output`.
    pub fn starts<O: Numeric, L: Size>(
        &self,
        output: &Tensor<O>,
        at: &Placement,
    ) -> Vector<usize, L> {
        let mut starts = Vector::default();
        #[unroll]
        for line in 0..L::value() {
            starts.insert(line, at.offset + offset_of(output, self.line + line));
        }
        starts
    }

    /// Stores the lanes of a `vector` that are within the lines at `starts`.
    pub fn write<O: Numeric, N: Size, L: Size>(
        &self,
        output: &mut [O],
        at: &Placement,
        starts: Vector<usize, L>,
        vector: usize,
        value: Vector<O, N>,
    ) {
        let whole = self.holds(vector, 0) & self.holds(vector, N::value() - 1);
        if at.vectors && self.active && whole {
            let index = self.index(vector, starts.extract(0), at.stride());
            output.with_vector_size_mut::<N>()[index] = value;
        } else if !at.vectors || self.tiling.ragged {
            #[unroll]
            for lane in 0..N::value() {
                if self.active & self.holds(vector, lane) {
                    let along = self.position(vector, lane) * at.stride();
                    output[starts.extract(lane % L::value()) + along] = value.extract(lane);
                }
            }
        }
    }

    /// Where the team's vector is in a `row` of a workspace, which has a number for every line.
    pub fn slot(&self, row: usize) -> usize {
        let tiling = self.tiling;
        row * self.groups + self.line / comptime!(tiling.lines())
    }

    /// Whether this unit is the one that stores its team's results.
    pub fn leads(&self) -> bool {
        self.active && self.member == 0
    }

    /// Stores the split's result for each line, in an `output` that has lines of them.
    pub fn write_result<O: Numeric, L: Size>(
        &self,
        output: &mut [O],
        at: &Placement,
        starts: Vector<usize, L>,
        result: Vector<O, L>,
    ) {
        let along = CUBE_POS_Y as usize * at.stride();
        if at.vectors {
            output.with_vector_size_mut::<L>()[(starts.extract(0) + along) / L::value()] = result;
        } else {
            #[unroll]
            for line in 0..L::value() {
                output[starts.extract(line) + along] = result.extract(line);
            }
        }
    }
}
