//! Scales and zero points that are given apart from the blocks.

use crate::block::half;
use crate::tensor::{Extent, invalid};
use cubecl_core::prelude::*;
use cubecl_core::{Elem, Error, RawTensor};
use std::sync::Arc;

/// A number for each group of each row, in panels as the blocks are.
#[derive(Clone)]
pub(crate) struct Factors {
    halves: Arc<Buffer<u16>>,
    form: Form,
    groups: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Form {
    /// The blocks in a group, unless it is the whole row.
    blocks: Option<u32>,
    /// Whether each is an `f32` in two halves, and not an `f16`.
    is_single: bool,
    lanes: u32,
}

#[derive(CubeType, CubeLaunch)]
pub struct FactorsView {
    halves: &'static [u16],
    groups: u32,
    #[cube(comptime)]
    form: Form,
}

/// One, as it was loaded. Converting it would wait for that.
#[derive(CubeType, Clone)]
pub struct Factor {
    low: u32,
    high: Option<u32>,
}

#[cube]
impl Factor {
    pub fn value(&self) -> f32 {
        match self.high {
            Some(high) => f32::from_bits(self.low | (high << 16)),
            None => half(self.low),
        }
    }
}

#[cube]
fn place(group: usize, lane: usize, #[comptime] form: Form) -> usize {
    group * comptime!(form.lanes << u32::from(form.is_single)) as usize + lane
}

#[cube]
impl FactorsView {
    /// That of a `block` of a row.
    ///
    /// # Safety
    ///
    /// The panel, the lane and the block are the tensor's.
    pub unsafe fn of(&self, panel: usize, lane: usize, block: u32) -> Factor {
        let group = match comptime!(self.form.blocks) {
            Some(blocks) => panel * self.groups as usize + (block / blocks) as usize,
            None => panel,
        };
        let at = place(group, lane, self.form);
        // SAFETY: each of the tensor's panels has a factor for every group of every lane.
        let load = |at: usize| unsafe { *self.halves.get_unchecked(at) as u32 };
        let high =
            if self.form.is_single { Some(load(at + self.form.lanes as usize)) } else { None };
        Factor { low: load(at), high }
    }
}

#[cube(launch)]
fn interleave<E: Numeric>(
    given: &Tensor<E>,
    halves: &mut [u16],
    rows: u32,
    #[comptime] form: Form,
    #[define(E)] _elem: Elem,
) {
    let (matrix, group, row) = (CUBE_POS_Z as usize, CUBE_POS_Y as usize, ABSOLUTE_POS_X);
    if row < rows {
        let at = matrix * given.stride(0) + row as usize * given.stride(1);
        let value = f32::cast_from(given[at + group * given.stride(2)]);
        let panel = matrix * rows.div_ceil(form.lanes) as usize + (row / form.lanes) as usize;
        let at = place(panel * given.shape(2) + group, (row % form.lanes) as usize, form);
        if form.is_single {
            halves[at] = value.to_bits() as u16;
            halves[at + form.lanes as usize] = (value.to_bits() >> 16) as u16;
        } else {
            halves[at] = f16::cast_from(value).to_bits();
        }
    }
}

impl Factors {
    /// Copies the tensor that was `given` as `what`.
    pub(crate) fn new(
        client: &Client,
        mut given: RawTensor<'_>,
        extent: &Extent,
        what: &str,
    ) -> Result<Self, Error> {
        let (shape, Extent { matrices, rows, blocks, storage }) = (given.shape(), *extent);
        if shape.len() == 1 {
            given.axes.push((1, 0));
        }
        given.axes.insert_many(0, (given.axes.len()..3).map(|_| (1, 0)));
        let refuse = |why: String| invalid(format!("{what} of {shape:?} {why}"));
        let [(count, _), (lines, _), (groups, _)] = given.axes[..] else {
            return refuse("have over three axes".into());
        };
        if count != 1 && count != matrices as usize {
            return refuse(format!("are not for {matrices} matrices"));
        } else if [lines, groups] != [1, 1] && lines != rows as usize {
            return refuse(format!("are not for {rows} rows, as [{rows}] or [{rows}, groups] are"));
        } else if groups == 0
            || !(blocks as usize).is_multiple_of(groups)
            || groups > blocks.max(1) as usize
        {
            let (format, len) = (storage.format, storage.format.len);
            return refuse(format!(
                "do not divide rows of {} into groups of whole blocks of {format}, which have {len}",
                blocks * len
            ));
        }
        given.axes[0].1 *= usize::from(count != 1);
        given.axes[1].1 *= usize::from(lines != 1);

        let (elem, groups) = (given.binding.elem, groups as u32);
        let is_single = elem != Elem::F16 && elem.size() > 1;
        let form =
            Form { blocks: (groups > 1).then(|| blocks / groups), is_single, lanes: storage.lanes };
        let mut halves = client.zeros(place(extent.panels() * groups as usize, 0, form))?;
        let dim = CubeDim::new_1d(64);
        let count = CubeCount::new_3d(rows.div_ceil(64), groups, matrices);
        interleave::launch(client, count, dim, given, &mut halves, rows, form, elem)?;
        Ok(Self { halves: Arc::new(halves), form, groups })
    }

    pub(crate) fn bytes(&self) -> u64 {
        2 * self.halves.len() as u64
    }

    pub(crate) fn view(&self) -> impl Argument<FactorsView> {
        FactorsViewLaunch::new(&*self.halves, self.groups, self.form)
    }
}
