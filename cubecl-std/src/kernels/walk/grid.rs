//! A unit's items, between memory and registers.

use super::{Access, ITEMS, Pattern};
use crate::FastDivisor;
use cubecl_core::prelude::*;
use cubecl_core::target::cube_units;

/// The sizes of a launch.
#[derive(CubeType, CubeLaunch)]
pub struct Grid {
    /// The vectors or the patches: in all, and along each axis but the slowest.
    pub count: usize,
    pub counts: Sequence<FastDivisor<usize>>,
    pub rows: usize,
    pub columns: usize,
    #[cube(comptime)]
    pub pattern: Pattern,
}

/// A tensor's strides along a grid's axes.
#[derive(CubeType, CubeLaunch)]
pub struct Steps {
    pub strides: Sequence<usize>,
    #[cube(comptime)]
    pub access: Access,
}

/// Where an item is.
#[derive(CubeType)]
pub struct Spot {
    /// Of its first lane, with the fastest first.
    coordinates: Sequence<usize>,
    is_inside: bool,
    columns: usize,
    #[cube(comptime)]
    pattern: Pattern,
}

#[cube]
impl Grid {
    fn locate(&self, #[comptime] item: usize) -> Spot {
        let (pattern, units) = (self.pattern, cube_units());
        let mut index = CUBE_POS;
        if !pattern.patches {
            index = (index * pattern.items + item) * units as usize + UNIT_POS_X as usize;
        }
        let (mut is_inside, mut coordinates) = (index < self.count, Sequence::<usize>::new());
        // The minimums change no item that is inside, and show the compiler that 32 bits are enough.
        if comptime!(pattern.patches || item > 0) && !self.counts.is_empty() {
            index = index.min(self.count);
        }
        #[unroll]
        for axis in 0..self.counts.len() + 1 {
            let mut own = index;
            if axis < self.counts.len() {
                (index, own) = self.counts[axis].div_rem(index);
                own = own.min(self.counts[axis].get());
            }
            if comptime!(pattern.patches && axis == 0) {
                own = own * CUBE_DIM_X as usize + UNIT_POS_X as usize;
                is_inside &= own * pattern.width < self.columns;
            } else if comptime!(pattern.patches && axis == 1) {
                own = (own * CUBE_DIM_Y as usize + UNIT_POS_Y as usize) * pattern.items + item;
                is_inside &= own < self.rows;
            }
            coordinates.push(if axis == 0 { own * pattern.width } else { own });
        }
        Spot { coordinates, is_inside, columns: self.columns, pattern }
    }

    /// Whether the unit has no element. It must then return, and call nothing else.
    pub fn is_past_end(&self) -> bool {
        !self.locate(0).is_inside
    }

    pub fn spot(&self, #[comptime] item: usize) -> Spot {
        let mut spot = self.locate(item);
        if item == 0 {
            spot.is_inside = true;
        }
        spot
    }

    /// The unit's items, with zeros past the tensor's ends.
    pub fn read<E: Numeric, N: Size>(&self, tensor: &[E], at: &Steps) -> Array<Vector<E, N>> {
        let mut items = Array::<Vector<E, N>>::new(self.pattern.items);
        if at.access == Access::Down {
            let vectors = tensor.with_vector_size::<Const<ITEMS>>();
            #[unroll]
            for first in (0..self.pattern.items).step_by(ITEMS) {
                let spot = self.spot(first);
                #[unroll]
                for lane in 0..N::value() {
                    if spot.holds(lane) {
                        let column = vectors[spot.offset(at, lane) / ITEMS];
                        #[unroll]
                        for item in 0..ITEMS {
                            items[first + item].insert(lane, column.extract(item));
                        }
                    }
                }
            }
        } else {
            #[unroll]
            for item in 0..self.pattern.items {
                items[item] = self.spot(item).load::<E, N>(tensor, at, Vector::default());
            }
        }
        items
    }
}

#[cube]
impl Spot {
    /// Whether a `lane` is within the tensors.
    pub fn holds(&self, #[comptime] lane: usize) -> bool {
        let pattern = self.pattern;
        if comptime!(pattern.ragged && lane > 0) {
            self.is_inside & (self.coordinates[0] + lane < self.columns)
        } else {
            self.is_inside
        }
    }

    /// How far a `lane`'s element is from its tensor's first.
    pub fn offset(&self, at: &Steps, #[comptime] lane: usize) -> usize {
        let (column, mut offset) = (self.coordinates[0] + lane, 0);
        #[unroll]
        for axis in 1..self.coordinates.len() {
            offset += self.coordinates[axis] * at.strides[axis];
        }
        match at.access {
            Access::Along => offset + column,
            Access::Repeated => offset,
            _ => offset + column * at.strides[0],
        }
    }

    /// The elements that are each a `shift` further.
    pub fn load<E: Numeric, N: Size>(
        &self,
        tensor: &[E],
        at: &Steps,
        shifts: Vector<usize, N>,
    ) -> Vector<E, N> {
        let (first, mut loaded) = (self.offset(at, 0) + shifts.extract(0), Vector::default());
        if at.access == Access::Repeated {
            if self.is_inside {
                loaded = Vector::new(tensor[first]);
            }
        } else if at.access == Access::Along && self.holds(N::value() - 1) {
            loaded = tensor.with_vector_size::<N>()[first / N::value()];
        } else if at.access != Access::Along || self.pattern.ragged {
            #[unroll]
            for lane in 0..N::value() {
                if self.holds(lane) {
                    loaded.insert(lane, tensor[self.offset(at, lane) + shifts.extract(lane)]);
                }
            }
        }
        loaded
    }

    /// Stores the lanes that are `kept`, where [`load`](Self::load) would find them. Those of a
    /// vector in memory are all kept, or none.
    pub fn store<E: Numeric, N: Size>(
        &self,
        tensor: &mut [E],
        at: &Steps,
        (shifts, kept): (Vector<usize, N>, Vector<bool, N>),
        value: Vector<E, N>,
    ) {
        if at.access == Access::Along && self.holds(N::value() - 1) {
            if kept.extract(0) {
                let first = self.offset(at, 0) + shifts.extract(0);
                tensor.with_vector_size_mut::<N>()[first / N::value()] = value;
            }
        } else if at.access != Access::Along || self.pattern.ragged {
            #[unroll]
            for lane in 0..N::value() {
                if self.holds(lane) & kept.extract(lane) {
                    tensor[self.offset(at, lane) + shifts.extract(lane)] = value.extract(lane);
                }
            }
        }
    }

    /// Stores the item.
    pub fn write<E: Numeric, N: Size>(&self, tensor: &mut [E], at: &Steps, value: Vector<E, N>) {
        self.store::<E, N>(tensor, at, (Vector::default(), Vector::new(true)), value);
    }
}
