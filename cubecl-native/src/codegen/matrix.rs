//! Matrices, which lie row by row in memory of the plane's own. A unit holds every `LANES`th element, so a
//! matrix is also a local array.

use super::Generator;
use super::arithmetic::convert;
use super::memory::Array;
use super::text::emit;
use super::{Emitted, unsupported};
use cubecl_ir::{Elem, Kernel, MatrixAccess, MatrixId, MatrixOp, Space, Value};

impl Generator<'_> {
    fn held(&self, id: MatrixId) -> Array {
        let matrix = &self.kernel[id];
        let elem = if matrix.elem == Elem::BF16 { Elem::U16 } else { matrix.elem.storage() };
        let space = Space::Local(self.elements(id) / self.lanes);
        Array { name: Kernel::identifier(matrix.name, id), elem, space, width: 1 }
    }

    fn elements(&self, id: MatrixId) -> u32 {
        let (rows, columns) = self.kernel[id].rows_and_columns();
        rows * columns
    }

    /// The name, the type and the length of each matrix's array.
    pub(super) fn matrix_arrays(&self) -> impl Iterator<Item = (String, Elem, usize)> {
        (0..self.kernel.matrices.len() as u32).map(MatrixId).map(|id| {
            let Array { name, elem, .. } = self.held(id);
            (name, elem, self.elements(id) as usize)
        })
    }

    pub(super) fn matrix(&mut self, op: MatrixOp, result: Value, mask: &str) -> Emitted {
        match op {
            MatrixOp::Fill(id, value) => self.assign(id, &self.vector(value), mask),
            MatrixOp::Cast { from, to } | MatrixOp::Copy { from, to } => {
                let (Array { name, elem, .. }, new) = (self.held(from), self.held(to).elem);
                self.assign(to, &convert(elem, new, &format!("load_{elem}({name} + at)")), mask);
            }
            MatrixOp::Len(id) => self.define(result, &(self.elements(id) / self.lanes).to_string()),
            MatrixOp::Get(id, index) => {
                let element = self.load_local(&self.held(id), index, 0, mask);
                self.define(result, &element);
            }
            MatrixOp::Set(id, index, value) => {
                self.store_local(&self.held(id), index, 0, mask, value);
            }
            MatrixOp::Load(id, at) => {
                self.transfer(id, at, mask, |own, stored| format!("{own} = {stored};"))
            }
            MatrixOp::Store(id, at) => {
                self.transfer(id, at, mask, |own, stored| format!("{stored} = {own};"))
            }
            MatrixOp::ReduceRows { .. } | MatrixOp::Positions { .. } => {
                return unsupported(format_args!("{op:?}"));
            }
            MatrixOp::MulAdd { a, b, c, d } => self.multiply([a, b, c, d]),
        }
        Ok(())
    }

    /// Sets each vector, whose first element is `at`.
    fn assign(&mut self, id: MatrixId, value: &str, mask: &str) {
        let Array { name, elem, .. } = self.held(id);
        emit!(self.body, "for (u32 at = 0; at < {}; at += LANES) {{", self.elements(id));
        self.store_lanes(elem, &format!("{name} + at"), mask, value);
        emit!(self.body, "}}");
    }

    /// The units should agree on the place. One unit's is used, since each has checked only its own.
    fn transfer(
        &mut self,
        id: MatrixId,
        at: MatrixAccess,
        mask: &str,
        copy: fn(&str, &str) -> String,
    ) {
        let ((rows, columns), first) =
            (self.kernel[id].rows_and_columns(), format!("FIRST({mask})"));
        let [offset, stride] = [at.offset, at.stride].map(|value| self.lane(value, &first));
        let (line, along) = if at.col_major { ("column", "row") } else { ("row", "column") };
        let own = format!("{}[row * {columns} + column]", self.held(id).name);
        let stored =
            format!("{}[{offset} + {line} * {stride} + {along}]", self.memory_name(at.memory));
        emit!(self.body, "for (u64 row = 0; row < {rows}; row++) {{");
        emit!(
            self.body,
            "for (u64 column = 0; column < {columns}; column++) {}",
            copy(&own, &stored)
        );
        emit!(self.body, "}}");
    }

    /// The vector from `at`, as the type in which products are summed.
    fn widened(&self, id: MatrixId, at: &str) -> String {
        let Array { name, elem, .. } = self.held(id);
        let vector = format!("load_{elem}({name} + {at})");
        match self.kernel[id].elem {
            Elem::BF16 => format!("(f32v)(extend_u16({vector}) << 16)"),
            Elem::TF32 => format!("round_to_tf32({vector})"),
            float if float.is_float() => convert(elem, Elem::F32, &vector),
            _ => convert(elem, Elem::I32, &vector),
        }
    }

    fn multiply(&mut self, [a, b, c, d]: [MatrixId; 4]) {
        let ([m, n, k], Array { name, elem, .. }) = (self.kernel[d].shape, self.held(d));
        let wide = if elem.is_float() { Elem::F32 } else { Elem::I32 };
        let (left, right) = (
            format!("splat_{wide}(left[row * {k} + term])"),
            format!("load_{wide}(right + term * {n} + column)"),
        );
        let sum = if elem.is_float() {
            format!("fma_f32v({left}, {right}, sum)")
        } else {
            format!("{left} * {right} + sum")
        };
        let at = format!("row * {n} + column");
        emit!(self.body, "{{\n{wide} left[{m} * {k}], right[{k} * {n}];");
        for (id, copy) in [(a, "left"), (b, "right")] {
            let (len, vector) = (self.elements(id), self.widened(id, "at"));
            emit!(
                self.body,
                "for (u32 at = 0; at < {len}; at += LANES) store_{wide}({copy} + at, {vector});"
            );
        }
        emit!(self.body, "for (u32 row = 0; row < {m}; row++) {{");
        emit!(self.body, "for (u32 column = 0; column < {n}; column += LANES) {{");
        emit!(self.body, "{wide}v sum = {};", self.widened(c, &at));
        emit!(self.body, "for (u32 term = 0; term < {k}; term++) sum = {sum};");
        emit!(
            self.body,
            "store_{elem}({name} + {at}, {});\n}}\n}}\n}}",
            convert(wide, elem, "sum")
        );
    }
}
