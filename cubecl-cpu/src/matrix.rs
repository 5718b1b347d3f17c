//! Matrices that a plane holds, and their products.

use crate::check::{self, Actor, Fault};
use crate::fragment::Fragment;
use crate::machine::Machine;
use crate::memory::{self, POISON};
use crate::plane::planes;
use crate::program::{ElementStep, MatrixStep, Program, Tile};
use crate::registers::Reg;
use cubecl_ir::{BinaryOp, Const, Elem, Location, MatrixId, eval};
use half::{bf16, f16};
use std::ops::Range;

/// Every plane's matrices and every warpgroup's accumulators, row-major. An `f64` holds any element exactly.
pub(crate) struct Matrices<'a> {
    program: &'a Program,
    /// For each matrix, the elements of each plane or warpgroup. Empty until the cube uses it.
    elements: Vec<Vec<f64>>,
    /// The result of the current operation.
    scratch: Vec<f64>,
}

impl<'a> Matrices<'a> {
    pub(crate) fn new(program: &'a Program) -> Self {
        Self { program, elements: vec![Vec::new(); program.matrices.len()], scratch: Vec::new() }
    }

    pub(crate) fn start_cube(&mut self) {
        self.elements.iter_mut().for_each(Vec::clear);
    }

    fn elem(&self, id: MatrixId) -> Elem {
        self.program.matrices[id.index()].elem
    }

    /// Where a plane's part of a matrix is, which starts as poison.
    fn locate(&mut self, id: MatrixId, plane: u32) -> Range<usize> {
        let (rows, columns) = self.program.matrices[id.index()].rows_and_columns();
        let len = (rows * columns) as usize;
        let end = (plane as usize + 1) * len;
        if self.elements[id.index()].len() < end {
            let poison = element(self.elem(id), POISON);
            self.elements[id.index()].resize(end, poison);
        }
        end - len..end
    }

    pub(crate) fn get(&mut self, id: MatrixId, plane: u32) -> &mut [f64] {
        let part = self.locate(id, plane);
        &mut self.elements[id.index()][part]
    }

    fn copy_to_scratch(&mut self, id: MatrixId, plane: u32) {
        let part = self.locate(id, plane);
        self.scratch.clear();
        self.scratch.extend_from_slice(&self.elements[id.index()][part]);
    }

    /// Gives a matrix the scratch values, rounded or wrapped to its type.
    fn assign_scratch(&mut self, id: MatrixId, plane: u32) {
        let (elem, part) = (self.elem(id), self.locate(id, plane));
        for (element, &exact) in self.elements[id.index()][part].iter_mut().zip(&self.scratch) {
            *element = match elem {
                Elem::F32 => f64::from(exact as f32),
                _ if elem.is_float() => Const::from_float(elem, exact).to_float(),
                _ => Const::from_bits(elem, exact as i64 as u64).to_float(),
            };
        }
    }

    fn reduce_rows(&mut self, combine: BinaryOp, from: MatrixId, to: MatrixId, plane: u32) {
        let (elem, columns) = (self.elem(from), self.program.matrices[from.index()].shape[1]);
        self.copy_to_scratch(from, plane);
        for row in self.scratch.chunks_exact_mut(columns as usize) {
            let numbers = row.iter().map(|&value| Const::from_float(elem, value));
            let result = numbers.reduce(|a, b| eval::binary(combine, a, b));
            row.fill(result.map_or(0.0, Const::to_float));
        }
        self.assign_scratch(to, plane);
    }

    fn number(&mut self, id: MatrixId, rows: bool, plane: u32) {
        let (height, width) = self.program.matrices[id.index()].rows_and_columns();
        let numbers = (0..height * width).map(|at| if rows { at / width } else { at % width });
        self.scratch.clear();
        self.scratch.extend(numbers.map(f64::from));
        self.assign_scratch(id, plane);
    }

    fn add_product_to_scratch(&mut self, a: MatrixId, b: MatrixId, plane: u32) {
        let [_, n, k] = self.program.matrices[a.index()].shape.map(|side| side as usize);
        let (input, in_a, in_b) = (self.elem(a), self.locate(a, plane), self.locate(b, plane));
        let (a, b) = (&self.elements[a.index()][in_a], &self.elements[b.index()][in_b]);
        add_product(&mut self.scratch, input, [a, b], n, k);
    }

    /// Adds the product of the row-major `a` and `b` to a warpgroup's accumulator.
    pub(crate) fn accumulate(
        &mut self,
        id: MatrixId,
        warpgroup: u32,
        input: Elem,
        [a, b]: [&[f64]; 2],
        k: usize,
    ) {
        self.copy_to_scratch(id, warpgroup);
        add_product(&mut self.scratch, input, [a, b], b.len() / k, k);
        self.assign_scratch(id, warpgroup);
    }
}

fn add_product(accumulator: &mut [f64], input: Elem, [a, b]: [&[f64]; 2], n: usize, k: usize) {
    for (row, a_row) in accumulator.chunks_exact_mut(n).zip(a.chunks_exact(k)) {
        if input.is_fp8() {
            for (column, element) in row.iter_mut().enumerate() {
                let products = a_row.iter().zip(b[column..].iter().step_by(n)).map(|(a, b)| a * b);
                *element = truncated_sum(products.chain([*element]));
            }
            continue;
        }
        for (a, b_row) in a_row.iter().zip(b.chunks_exact(n)) {
            row.iter_mut().zip(b_row).for_each(|(element, b)| *element += a * b);
        }
    }
}

/// A sum as Ada's and Hopper's tensor cores take it of fp8 products. Each term loses what is below the
/// top 14 bits of the largest, and the result keeps 14 of its own.
fn truncated_sum(terms: impl Iterator<Item = f64> + Clone) -> f64 {
    const EXPONENT: u64 = 0x7ff << 52;
    let truncate = |value: f64, largest: f64| {
        let unit = f64::from_bits(largest.to_bits() & EXPONENT) / f64::from(1 << 13);
        if unit.is_normal() { (value / unit).trunc() * unit } else { value }
    };
    let largest = terms.clone().map(f64::abs).fold(0.0, f64::max);
    let sum = terms.map(|term| truncate(term, largest)).sum();
    truncate(sum, sum)
}

/// The element that `bits` in memory stand for.
#[inline]
pub(crate) fn element(elem: Elem, bits: u64) -> f64 {
    let single = f32::from_bits(bits as u32);
    match elem {
        // Tensor cores round or truncate a tf32. Truncating shows the larger error.
        Elem::TF32 if !single.is_nan() => f32::from_bits(bits as u32 & !0x1FFF).into(),
        Elem::F32 => single.into(),
        Elem::F16 => f16::from_bits(bits as u16).to_f64_const(),
        Elem::BF16 => bf16::from_bits(bits as u16).to_f64_const(),
        _ => Const::from_bits(elem, bits).to_float(),
    }
}

/// The position in memory of each element of a matrix.
struct Placement {
    offset: usize,
    rows: usize,
    columns: usize,
    row_stride: usize,
    column_stride: usize,
}

impl Placement {
    /// The positions in row-major order.
    #[inline]
    fn positions(&self) -> impl Iterator<Item = usize> {
        let starts = (0..self.rows).map(|row| self.offset + row * self.row_stride);
        starts.flat_map(move |start| (0..self.columns).map(move |n| start + n * self.column_stride))
    }
}

impl MatrixStep {
    fn written(&self) -> Option<MatrixId> {
        match *self {
            Self::Own(id, ElementStep::Set { .. })
            | Self::Fill(id, _)
            | Self::Load(id, _)
            | Self::ReduceRows { to: id, .. }
            | Self::Positions { to: id, .. }
            | Self::Cast { to: id, .. } => Some(id),
            _ => None,
        }
    }
}

impl Machine<'_> {
    pub(crate) fn matrix(
        &mut self,
        op: &MatrixStep,
        line: Location,
        active: &[u32],
    ) -> Result<(), Fault> {
        let width = self.program.plane_width;
        for units in planes(active, width) {
            let plane = units[0] / width;
            if !matches!(op, MatrixStep::Own(..)) {
                check::whole_plane(units, width, line)?;
            }
            if self.program.has_pipeline
                && let Some(written) = op.written()
            {
                self.write_fragment(written, units[0], line)?;
            }
            match *op {
                MatrixStep::Own(id, step) => self.own_elements(id, step, units, line)?,
                MatrixStep::Fill(id, value) => {
                    let what = "a matrix's value differs within a plane";
                    let bits = check::uniform(&self.registers, value, units, what, line)?;
                    let value = element(self.matrices.elem(id), bits);
                    self.matrices.get(id, plane).fill(value);
                }
                MatrixStep::Load(id, ref tile) => self.load_matrix(id, tile, plane, units)?,
                MatrixStep::Store(id, ref tile) => self.store_matrix(id, tile, plane, units)?,
                MatrixStep::Cast { from, to } => {
                    self.matrices.copy_to_scratch(from, plane);
                    self.matrices.assign_scratch(to, plane);
                }
                MatrixStep::ReduceRows { combine, from, to } => {
                    self.matrices.reduce_rows(combine, from, to, plane);
                }
                MatrixStep::Positions { to, rows } => self.matrices.number(to, rows, plane),
                MatrixStep::MulAdd { a, b, c, d } => {
                    self.matrices.copy_to_scratch(c, plane);
                    self.matrices.add_product_to_scratch(a, b, plane);
                    self.matrices.assign_scratch(d, plane);
                }
            }
        }
        Ok(())
    }

    fn own_elements(
        &mut self,
        id: MatrixId,
        step: ElementStep,
        units: &[u32],
        line: Location,
    ) -> Result<(), Fault> {
        let (width, elem) = (self.program.plane_width, self.matrices.elem(id));
        let fragment = Fragment::of(&self.program.matrices[id.index()], width);
        for &unit in units {
            let (plane, lane) = (unit / width, unit % width);
            let locate = |index: Reg| match self.registers.bits(index, unit) {
                index if index < fragment.len.into() => Ok(fragment.position(lane, index as u32)),
                index => Err(Fault::new(
                    line,
                    format!(
                        "unit {unit} holds {} elements of the matrix, and has no element {index}",
                        fragment.len
                    ),
                )),
            };
            match step {
                ElementStep::Len(result) => self.registers.set(result, unit, fragment.len.into()),
                ElementStep::Get { index, result } => {
                    let value = self.matrices.get(id, plane)[locate(index)?];
                    let bits = Const::from_literal(elem.storage(), value).bits();
                    self.registers.set(result, unit, bits);
                }
                ElementStep::Set { index, value } => {
                    let value = element(elem, self.registers.bits(value, unit));
                    self.matrices.get(id, plane)[locate(index)?] = value;
                }
                ElementStep::CopyFrom(from) => {
                    for at in (0..fragment.len).map(|index| fragment.position(lane, index)) {
                        self.matrices.get(id, plane)[at] = self.matrices.get(from, plane)[at];
                    }
                }
            }
        }
        Ok(())
    }

    fn place(&self, id: MatrixId, tile: &Tile, units: &[u32]) -> Result<Placement, Fault> {
        let site = self.program.sites[usize::from(tile.site)];
        let uniform = |reg, what| check::uniform(&self.registers, reg, units, what, site.location);
        let offset = uniform(tile.offset, "a matrix's start differs within a plane")?;
        let stride = uniform(tile.stride, "a matrix's stride differs within a plane")?;
        let (rows, columns) = self.program.matrices[id.index()].rows_and_columns();
        let (lines, line_len) = if tile.col_major { (columns, rows) } else { (rows, columns) };
        let (array, len) = (&self.program.memories[tile.memory], self.scalars(tile.memory));
        let extent = u64::from(lines - 1) * stride + u64::from(line_len - 1);
        let last = u128::from(offset) + u128::from(extent);
        if last >= len as u128 {
            return Err(check::outside(Actor::plane(units[0]), site, array, last, len));
        }
        check::aligned(offset, stride, line_len, array.elem, site.location)?;
        let stride = stride as usize;
        let (row_stride, column_stride) = if tile.col_major { (1, stride) } else { (stride, 1) };
        let (offset, rows, columns) = (offset as usize, rows as usize, columns as usize);
        Ok(Placement { offset, rows, columns, row_stride, column_stride })
    }

    fn load_matrix(
        &mut self,
        id: MatrixId,
        tile: &Tile,
        plane: u32,
        units: &[u32],
    ) -> Result<(), Fault> {
        let placement = self.place(id, tile, units)?;
        if let Some(mut watch) = self.checker.watch(tile.memory, tile.site) {
            placement.positions().try_for_each(|at| watch.load(Actor::plane(units[0]), at))?;
        }
        let (elem, data) = (self.matrices.elem(id), self.memories[tile.memory].get());
        let (elements, size) = (self.matrices.get(id, plane), elem.size());
        placement.positions().enumerate().for_each(|(index, at)| {
            elements[index] = element(elem, memory::read(data, size, at));
        });
        Ok(())
    }

    fn store_matrix(
        &mut self,
        id: MatrixId,
        tile: &Tile,
        plane: u32,
        units: &[u32],
    ) -> Result<(), Fault> {
        let placement = self.place(id, tile, units)?;
        let line_len = if tile.col_major { placement.rows } else { placement.columns };
        let stride = if tile.col_major { placement.column_stride } else { placement.row_stride };
        check::lines_apart(stride, line_len, self.program.sites[usize::from(tile.site)].location)?;
        if let Some(mut watch) = self.checker.watch(tile.memory, tile.site) {
            placement.positions().for_each(|at| watch.store(Actor::plane(units[0]), at));
        }
        let (elem, data) = (self.matrices.elem(id), self.memories[tile.memory].get_mut());
        let (elements, size) = (self.matrices.get(id, plane), elem.size());
        placement.positions().enumerate().for_each(|(index, at)| {
            memory::write(data, size, at, Const::from_float(elem, elements[index]).bits());
        });
        // The check for endless loops does not compare matrices, so every store counts as a change.
        self.changes += 1;
        Ok(())
    }
}
