//! Tiles that the tensor memory accelerator (TMA) moves between a tensor and shared memory.

use super::{Barrier, Cluster, Spot, Swizzle, emit};
use crate::intrinsic;
use crate::launch::{BufferKey, KernelLauncher};
use crate::prelude::*;
use crate::primitive::USIZE;
use crate::primitive::elem_among;
use crate::recipes;
use crate::slice::{RawSlice, SliceExpand};
use crate::tensor::TensorExpand;
use crate::trace::{Ref, Scope, Traced, Walk};
use cubecl_ir::{BinaryOp, CompareOp, Elem, Op, Space, Step, Value};
use cubecl_runtime::Binding;
use smallvec::SmallVec;
use std::marker::PhantomData;

/// A tensor that TMA moves a tile at a time, by one unit's request. Doing that needs `tensor_maps`.
///
/// A kernel takes it by reference, and its argument is `TensorHandle::tiles` or `tiles_mut`. A tile
/// is named by the coordinates of its first element. What lies outside the tensor loads as zeros
/// and is not stored.
///
/// In shared memory a tile is row-major, in a slice with the map's swizzle. It starts at a multiple
/// of 128 bytes, and of eight lines if it is swizzled.
#[doc(alias = "TMA")]
pub struct TensorMap<T>(PhantomData<T>);

/// The expanded form of a [`TensorMap`].
pub struct TensorMapExpand<T>(u32, SliceExpand<T>);

crate::expands_to!([T: Numeric] TensorMap<T> => TensorMapExpand<T>);

impl<T> Traced for TensorMapExpand<T> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        if walk.name().is_some() {
            self.1.walk(&other.1, walk);
        }
        Self(walk.fixed("tensor maps", &self.0, &other.0), SliceExpand::from_raw(self.1.raw()))
    }
}

impl<T> TensorMapExpand<T> {
    /// Reads the shape and strides back from the words that describe the map.
    fn tensor(&self, scope: &Scope) -> TensorExpand<T> {
        let (shape, strides) = scope.build(|b| {
            let map = b.kernel.tensor_maps[self.0 as usize].clone();
            let size = b.constant(map.elem.size() as u64);
            let axes = (0..map.tile.len() as u32).rev().map(|axis| {
                let [len, bytes] = [2, 4].map(|word| {
                    let first = map.first_word + 4 * axis + word;
                    let words = [first, first + 1].map(|word| b.value(Op::Param(word), Elem::U32));
                    recipes::reinterpret(b, &words, Elem::U64)[0]
                });
                let stride = b.binary(BinaryOp::Div, bytes, size);
                (b.cast(len, USIZE), b.cast(stride, USIZE))
            });
            axes.unzip()
        });
        TensorExpand { items: SliceExpand::from_raw(self.1.raw()), shape, strides }
    }

    /// A load that failed a check must still bring the bytes that its barrier waits for. It brings
    /// zeros, from outside the tensor.
    fn load(&self, (tile, at): (Spot, Vec<Value>), barrier: Spot, multicast: bool, scope: &Scope) {
        let at: Vec<_> = scope.build(|b| {
            let outside = b.constant(-256_i32);
            at.iter().map(|&coordinate| b.select(tile.valid, coordinate, outside)).collect()
        });
        let tile = Spot { valid: barrier.valid, ..tile };
        emit(Step::TmaLoad { map: self.0, multicast }, &[tile, barrier], &at, scope);
    }

    /// The tile's place in `slice`, and its coordinates from the innermost.
    fn locate(
        &self,
        slice: RawSlice,
        at: RawSlice,
        rank: usize,
        scope: &Scope,
    ) -> Option<(Spot, Vec<Value>)> {
        let (map, memory) = scope.build(|b| {
            (b.kernel.tensor_maps[self.0 as usize].clone(), b.kernel[slice.memory].clone())
        });
        if (rank, memory.elem, memory.swizzle) != (map.tile.len(), map.elem, map.swizzle) {
            scope.error(format_args!(
                "a tensor map of {} axes of {}, swizzled by {}, meets {rank} coordinates and a slice of {}, \
                 swizzled by {}",
                map.tile.len(), map.elem, map.swizzle, memory.elem, memory.swizzle
            ));
            return None;
        }
        let len: usize = map.tile.iter().map(|&len| len as usize).product();
        if matches!(memory.space, Space::Shared(scalars) if len > scalars as usize) {
            scope.error(format_args!("a tile of {len} elements is larger than its shared array"));
            return None;
        }
        let alignment = (8 * map.swizzle as usize).max(128) / map.elem.size();
        let coordinate =
            |axis| Some(at.valid_item::<i32>(scope.index_constant(axis), scope)?.value(scope));
        let mut spot = Spot::tile(slice, len, alignment - 1, "a tile", scope)?;
        // The array's start has room for the tile, if this place has none.
        spot.clamp_to_start(scope);
        let coordinates: Vec<_> = (0..rank).rev().map(coordinate).collect::<Option<_>>()?;
        let aligned = scope.build(|b| {
            let (mask, zero) = (b.constant(16 / map.elem.size() as i32 - 1), b.constant(0_i32));
            let stray = b.binary(BinaryOp::And, coordinates[0], mask);
            b.compare(CompareOp::Eq, stray, zero)
        });
        spot.require(aligned, "a tile's last coordinate is not a multiple of 16 bytes", scope);
        Some((spot, coordinates))
    }
}

#[cube]
impl<T: Numeric> TensorMap<T> {
    /// The tensor's buffer, from its first element, for units to read as they read any other.
    pub fn as_slice(&self) -> &[T] {
        intrinsic!(|_| Ref::<[T], false>::new(SliceExpand::from_raw(self.1.raw())))
    }

    /// The tensor, for units to read without TMA.
    pub fn as_tensor(&self) -> &Tensor<T> {
        intrinsic!(|scope| Ref::<Tensor<T>, false>::new(self.tensor(scope)))
    }

    /// The tensor, for units to read and write without TMA.
    pub fn as_tensor_mut(&mut self) -> &mut Tensor<T> {
        intrinsic!(|scope| Ref::<Tensor<T>, true>::new(self.tensor(scope)))
    }

    /// The shape of a tile, and its swizzle.
    pub fn tile(&self) -> comptime_type!((Vec<u32>, Swizzle)) {
        intrinsic!(|scope| {
            let map = scope.build(|b| b.kernel.tensor_maps[self.0 as usize].clone());
            (map.tile.into_iter().rev().collect::<Vec<_>>(), Swizzle::of_bytes(map.swizzle))
        })
    }

    /// Starts to load the tile `at` some coordinates. All of its bytes count towards `barrier`.
    pub fn load<V: CubePrimitive, const R: usize>(
        &self,
        tile: &mut [V],
        at: [i32; R],
        barrier: &Barrier,
    ) {
        intrinsic!(|scope| {
            let located = self.locate(tile.raw(), at.raw(), R, scope)?;
            self.load(located, barrier.spot(scope)?, false, scope)
        })
    }

    /// [`load`](Self::load), into the same place and barrier of every cube in the cluster.
    pub fn load_multicast<V: CubePrimitive, const R: usize>(
        &self,
        tile: &mut [V],
        at: [i32; R],
        barrier: &Barrier,
        cluster: &Cluster,
    ) {
        intrinsic!(|scope| {
            let located = self.locate(tile.raw(), at.raw(), R, scope)?;
            self.load(located, barrier.spot(scope)?, cluster.cubes > 1, scope)
        })
    }

    /// Starts to store the tile `at` some coordinates, which are not negative. Units that wrote it
    /// call [`publish_shared`] and synchronise first. It belongs to this unit's next [`commit_stores`].
    pub fn store<V: CubePrimitive, const R: usize>(&mut self, tile: &[V], at: [i32; R]) {
        intrinsic!(|scope| {
            let (mut tile, at) = self.locate(tile.raw(), at.raw(), R, scope)?;
            let signless = scope.build(|b| {
                let zero = b.constant(0_i32);
                let signs = at.iter().fold(zero, |all, &one| b.binary(BinaryOp::Or, all, one));
                b.compare(CompareOp::Le, zero, signs)
            });
            tile.require(signless, "a tile is stored at a negative coordinate", scope);
            emit(Step::TmaStore(self.0), &[tile], &at, scope)
        })
    }
}

/// A proxy fence, which lets TMA stores and `wgmma` see this unit's earlier writes to shared memory.
#[cube]
#[doc(alias = "fence.proxy.async")]
pub fn publish_shared() {
    intrinsic!(|scope| emit(Step::ProxyFence, &[], &[], scope))
}

/// Closes this unit's group of tile stores.
#[cube]
pub fn commit_stores() {
    intrinsic!(|scope| emit(Step::CommitStores, &[], &[], scope))
}

/// Waits until at most `unfinished` of this unit's newest groups of stores still read their tiles.
/// A unit that stores ends with `wait_stores(0)`.
#[cube]
pub fn wait_stores(#[comptime] unfinished: u32) {
    intrinsic!(|scope| emit(Step::WaitStores(unfinished), &[], &[], scope))
}

/// What a kernel is specialised on, of a tensor map.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TensorMapKey {
    buffer: BufferKey,
    tile: SmallVec<[u32; 5]>,
    swizzle: Swizzle,
}

impl TensorMapKey {
    /// Why TMA cannot move such tiles of a tensor, given each axis's length and stride.
    pub(crate) fn refusal(
        binding: Binding<'_>,
        axes: &[(usize, usize)],
        tile: &[u32],
        swizzle: Swizzle,
        stored: bool,
    ) -> Option<&'static str> {
        let size = binding.elem.size() as u64;
        let (Some((&(len, stride), outer)), Some(&line)) = (axes.split_last(), tile.last()) else {
            return Some("it has no axes");
        };
        let line = u64::from(line) * size;
        let is_aligned = |items: usize| (items as u64).wrapping_mul(size).is_multiple_of(16);
        let fits = |&(len, stride): &(usize, usize)| {
            len == 1 || stride > 0 && (stride as u64) < (1 << 40) / size && is_aligned(stride)
        };
        let reach = |last: usize, &(len, stride): &(usize, usize)| {
            last.saturating_add(len.saturating_sub(1).saturating_mul(stride))
        };
        let rules = [
            (
                axes.len() <= 5 && axes.len() == tile.len(),
                "it needs 1 to 5 axes, and a tile as many",
            ),
            (
                axes.iter().all(|&(len, _)| (1..=i32::MAX as usize).contains(&len)),
                "an axis is empty or too long",
            ),
            (len == 1 || stride == 1, "its last axis is not contiguous"),
            (axes.iter().fold(0, reach) < binding.len, "it reaches past its buffer"),
            // The hardware stores 16 bytes at a time, past the end of a line too.
            (
                !stored || is_aligned(len),
                "it is stored to, and its last axis is not a multiple of 16 bytes",
            ),
            (outer.iter().all(fits), "its strides are not positive multiples of 16 bytes"),
            (is_aligned(binding.offset), "it does not start at a multiple of 16 bytes"),
            (
                tile.iter().all(|len| (1..=256).contains(len)),
                "a tile is 1 to 256 long on each axis",
            ),
            (line.is_multiple_of(16), "a tile's last axis is not a multiple of 16 bytes"),
            (
                [0, line].contains(&swizzle.bytes().into()),
                "a tile's last axis is not one swizzled line",
            ),
        ];
        rules.into_iter().find_map(|(holds, rule)| (!holds).then_some(rule))
    }

    /// Adds a tensor map of `T` to a launch.
    pub(crate) fn register<'a, T: Numeric>(
        binding: Binding<'a>,
        axes: &[(usize, usize)],
        tile: &[u32],
        swizzle: Swizzle,
        stored: bool,
        launcher: &mut KernelLauncher<'a>,
    ) -> Self {
        if let Some(rule) = Self::refusal(binding, axes, tile, swizzle, stored) {
            launcher.error(format_args!(
                "no tensor map has tiles {tile:?} of (length, stride) {axes:?}: {rule}"
            ));
        }
        let (buffer, size) = (
            BufferKey::register::<T>(binding, stored, launcher),
            elem_among::<T>(launcher.chosen()).size() as u64,
        );
        launcher.push_scalar(binding.offset as u64 * size);
        // An axis of one has no stride of its own, and gets one that the hardware accepts.
        let mut reach = 16_u64;
        for &(len, stride) in axes.iter().rev() {
            let stride = if len == 1 { reach } else { (stride as u64).saturating_mul(size) };
            reach = reach.max(stride.saturating_mul(len as u64).min(1 << 39).next_multiple_of(16));
            [len as u64, stride].into_iter().for_each(|number| launcher.push_scalar(number));
        }
        Self { buffer, tile: tile.into(), swizzle }
    }

    fn define<T: Numeric>(&self, writable: bool, scope: &Scope) -> TensorMapExpand<T> {
        let items = self.buffer.define::<T>(writable, scope);
        let map = scope.build(|b| {
            b.kernel.tensor_maps.push(cubecl_ir::TensorMap {
                binding: b.kernel.bindings - 1,
                elem: scope.elem::<T>(),
                tile: self.tile.iter().rev().copied().collect(),
                swizzle: self.swizzle.bytes(),
                first_word: b.kernel.param_words,
            });
            b.kernel.param_words += 2 + 4 * self.tile.len() as u32;
            b.kernel.tensor_maps.len() as u32 - 1
        });
        TensorMapExpand(map, items)
    }
}

impl<T: Numeric> LaunchArg for &TensorMap<T> {
    type Key = TensorMapKey;

    fn define(key: &TensorMapKey, scope: &Scope) -> Self::ExpandType {
        Ref::new(key.define(false, scope))
    }
}

impl<T: Numeric> LaunchArg for &mut TensorMap<T> {
    type Key = TensorMapKey;

    fn define(key: &TensorMapKey, scope: &Scope) -> Self::ExpandType {
        Ref::new(key.define(true, scope))
    }
}
