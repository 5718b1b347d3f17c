//! Matrix operations, as `ldmatrix`, `stmatrix` and `mma.sync` on the registers of a [`Fragment`].

use super::fragment::{Fragment, Offset};
use super::memory::vector_type;
use super::packing::{deposit, every_lane, extract};
use super::scalar::constraint;
use super::swizzle::Split;
use super::text::{Code, emit, list};
use super::{Emitted, Generator, unsupported};
use crate::arch::Arch;
use cubecl_ir::{
    Elem, Kernel, MatrixAccess, MatrixId, MatrixIdent, MatrixOp, MatrixShape, Results, Space,
    Value, WARPGROUP_ROWS,
};
use std::ops::Range;

/// A fragment, and how it lies in the memory at `p`, whose lines are `stride` apart.
struct Placed {
    fragment: Fragment,
    /// Whether the fragment's lines are the memory's, so that each run is contiguous.
    contiguous: bool,
    /// The mask of the memory's swizzle, in elements, or 0.
    swizzle: usize,
}

impl Placed {
    /// An offset as lines of the memory, and elements along one.
    fn in_memory(&self, Offset { across, along }: Offset) -> (u32, u32) {
        if self.contiguous { (across, along) } else { (along, across) }
    }

    /// The statement that finds the unit's first element.
    fn seek(&self, lane: &str) -> String {
        let (across, along) =
            (format!("{lane} / 4"), format!("{lane} % 4 * {}", self.fragment.run));
        let (line, position) = if self.contiguous { (across, along) } else { (along, across) };
        match self.swizzle {
            0 => format!("p += {line} * stride + {position};"),
            _ => format!("start += {line} * stride + {position}; p += skip / sizeof(*p);"),
        }
    }

    /// One of the unit's elements in memory, after [`Placed::seek`].
    fn element(&self, element: u32) -> String {
        let offset = match self.in_memory(self.fragment.offset(element)) {
            (0, position) => position.to_string(),
            (line, 0) => format!("{line} * stride"),
            (line, position) => format!("{line} * stride + {position}"),
        };
        match self.swizzle {
            0 => format!("p[{offset}]"),
            mask => format!("p[swizzle(start + {offset}, {mask})]"),
        }
    }

    /// Whether `ldmatrix` deals the elements out as the fragment wants them. It gives each unit
    /// four bytes of a block, and transposes only 16-bit elements.
    fn suits_ldmatrix(&self) -> bool {
        let Fragment { elem, run, .. } = self.fragment;
        run * elem.bits() == 32 && (self.contiguous || elem.bits() == 16)
    }

    /// `ldmatrix`, or `stmatrix` if it `stores`. Lane `l` supplies the address of line `l % 8` in memory
    /// of block `l / 8`.
    fn move_blocks(&self, stores: bool, lane: &str, locate: impl FnOnce(&str) -> String) -> String {
        let (mut line, mut position) = (format!("{lane} % 8"), String::new());
        for (bit, &step) in self.fragment.block_steps.iter().enumerate() {
            let taken = format!("{lane} / {} % 2", 8 << bit);
            match self.in_memory(step) {
                (0, elements) => position += &format!(" + {taken} * {elements}"),
                (lines, _) => line += &format!(" + {taken} * {lines}"),
            }
        }
        let count = self.fragment.blocks();
        let transpose = if self.contiguous { "" } else { ".trans" };
        let (form, places) =
            (format!("sync.aligned.m8n8.x{count}{transpose}.shared.b16"), places(0..count));
        let (instruction, bound) = match stores {
            true => (
                format!("stmatrix.{form} [%{count}], {places}"),
                format!(": {},", bind("r", "x", 0..count)),
            ),
            false => (
                format!("ldmatrix.{form} {places}, [%{count}]"),
                format!(" {} :", bind("=r", "x", 0..count)),
            ),
        };
        let address = locate(&format!("({line}) * stride{position}"));
        format!(
            "const u32 address = {address};
            asm volatile(\"{instruction};\"
            :{bound} \"r\"(address) : \"memory\");"
        )
    }

    fn plain_loads(&self, lane: &str) -> Emitted<String> {
        let fragment = &self.fragment;
        let mut lines = vec![self.seek(lane)];
        for register in 0..fragment.registers() {
            let first = register * fragment.per_register();
            let source = self.element(first);
            lines.push(match (self.contiguous, fragment.elem) {
                (true, Elem::F32 | Elem::I32) if register % 2 == 1 => continue,
                (true, Elem::F32 | Elem::I32) => format!(
                    "{{ const auto run = *(const {}*)&{source}; x[{register}] = run.x; \
                     x[{}] = run.y; }}",
                    vector_type(fragment.elem, 2)?,
                    register + 1
                ),
                (true, _) | (_, Elem::TF32) => format!("x[{register}] = *(const u32*)&{source};"),
                (false, _) => assemble(fragment, register, |element| Ok(self.element(element)))?,
            });
        }
        Ok(lines.join("\n"))
    }

    fn plain_stores(&self, lane: &str) -> Emitted<String> {
        let fragment = &self.fragment;
        let mut lines = vec![self.seek(lane)];
        let step = if self.contiguous { fragment.run } else { 1 };
        for first in (0..fragment.elements()).step_by(step as usize) {
            let target = self.element(first);
            lines.push(match (self.contiguous, fragment.per_register()) {
                (false, _) => format!("{target} = {};", element(fragment, "x", first)),
                (true, 1) => {
                    let run = vector_type(fragment.elem, 2)?;
                    format!("*({run}*)&{target} = {run}{{x[{first}], x[{}]}};", first + 1)
                }
                (true, lanes) => format!("*(u32*)&{target} = x[{}];", first / lanes),
            });
        }
        Ok(lines.join("\n"))
    }
}

/// A vector operand of an `asm` statement.
pub(crate) fn places(numbers: Range<u32>) -> String {
    format!("{{{}}}", list(numbers.map(|number| format!("%{number}"))))
}

/// Binds registers of `array` to an `asm` statement.
pub(crate) fn bind(
    constraint: &str,
    array: &str,
    registers: impl IntoIterator<Item = u32>,
) -> String {
    list(registers.into_iter().map(|register| format!("\"{constraint}\"({array}[{register}])")))
}

/// One element of the registers in `array`.
fn element(fragment: &Fragment, array: &str, element: u32) -> String {
    match fragment.per_register() {
        1 => format!("{array}[{element}]"),
        lanes => extract(fragment.elem, &format!("{array}[{}]", element / lanes), element % lanes),
    }
}

/// The statement that sets one register of `x` from its elements.
fn assemble(
    fragment: &Fragment,
    register: u32,
    mut element: impl FnMut(u32) -> Emitted<String>,
) -> Emitted<String> {
    let lanes = fragment.per_register();
    let parts = (0..lanes).map(|lane| {
        let scalar = element(register * lanes + lane)?;
        Ok(if lanes == 1 { scalar } else { deposit(fragment.elem, &scalar, lane) })
    });
    Ok(format!("x[{register}] = {};", parts.collect::<Emitted<Vec<_>>>()?.join(" | ")))
}

pub(crate) fn ptx_type(elem: Elem) -> String {
    elem.name().replace('i', "s")
}

impl Generator<'_> {
    pub(super) fn declare_matrices(&self, code: &mut Code) -> Emitted {
        for &id in &self.matrices {
            let matrix = &self.kernel[id];
            let (register, count) = match matrix.shape {
                [WARPGROUP_ROWS, n, _] => (matrix.elem, n / 2),
                _ => Fragment::of(matrix)
                    .map(|fragment| (fragment.register(), fragment.registers()))?,
            };
            emit!(code, "{register} {}[{count}];", Kernel::identifier(matrix.name, id));
        }
        Ok(())
    }

    /// The name of a matrix's registers.
    pub(super) fn registers(&mut self, id: MatrixId) -> String {
        self.matrices.insert(id);
        Kernel::identifier(self.kernel[id].name, id)
    }

    /// A matrix's type, as part of a function's name.
    fn signature(&self, id: MatrixId) -> Emitted<String> {
        let matrix = &self.kernel[id];
        let (rows, columns) = matrix.rows_and_columns();
        let role = match matrix.ident {
            MatrixIdent::A => 'a',
            MatrixIdent::B => 'b',
            MatrixIdent::Accumulator => 'c',
            other => return unsupported(format_args!("a matrix in the role {other:?}")),
        };
        Ok(format!("{role}{rows}x{columns}_{}", matrix.elem))
    }

    pub(super) fn matrix(&mut self, op: MatrixOp, results: Results) -> Emitted {
        let (function, matrices, scalars) = match op {
            MatrixOp::Len(x) => {
                let len = Fragment::of(&self.kernel[x])?.elements();
                self.define(results.first, &format!("{len}u"));
                return Ok(());
            }
            MatrixOp::Get(x, index) => return self.get_element(x, index, results.first),
            MatrixOp::Set(x, index, value) => {
                (self.set_element(x)?, vec![x], vec![self.operand(index), self.operand(value)])
            }
            MatrixOp::Copy { from, to } => (self.copy_matrix(to)?, vec![to, from], vec![]),
            MatrixOp::Fill(x, value) => (self.fill(x)?, vec![x], vec![self.operand(value)]),
            MatrixOp::Load(x, at) => (self.load_matrix(x, at)?, vec![x], self.location(at)),
            MatrixOp::Store(x, at) => (self.store_matrix(x, at)?, vec![x], self.location(at)),
            MatrixOp::Cast { from, to } => (self.cast_matrix(from, to)?, vec![to, from], vec![]),
            MatrixOp::ReduceRows { .. } | MatrixOp::Positions { .. } => {
                return unsupported(format_args!("{op:?}"));
            }
            MatrixOp::MulAdd { a, b, c, d } => (self.mul_add(a, d)?, vec![d, a, b, c], vec![]),
        };
        let arguments = list(matrices.into_iter().map(|id| self.registers(id)).chain(scalars));
        emit!(self.body, "{function}({arguments});");
        Ok(())
    }

    fn get_element(&mut self, id: MatrixId, index: Value, result: Value) -> Emitted {
        let (fragment, x) = (Fragment::of(&self.kernel[id])?, self.registers(id));
        let (elem, index) = (fragment.elem, self.operand(index));
        let value = match fragment.per_register() {
            1 if elem == Elem::TF32 => format!("__uint_as_float({x}[{index}])"),
            1 => format!("{x}[{index}]"),
            lanes => {
                format!("{elem}({x}[{index} / {lanes}] >> {index} % {lanes} * {})", elem.bits())
            }
        };
        self.define(result, &value);
        Ok(())
    }

    /// The arguments `p` and `stride`, and in swizzled memory where the matrix is from `p`: `start`
    /// elements, then `skip` bytes.
    fn location(&mut self, at: MatrixAccess) -> Vec<String> {
        let (memory, stride) = (self.memory(at.memory), self.operand(at.stride));
        if self.kernel[at.memory].swizzle == 0 {
            return vec![format!("{memory} + {}", self.operand(at.offset)), stride];
        }
        let Split { whole, rest } =
            self.split(at.memory, at.offset, 1, self.kernel[at.memory].elem.size());
        vec![memory, stride, rest, whole]
    }

    /// A matrix as it lies at `at`, and that as part of a function's name.
    fn placed(&mut self, id: MatrixId, at: MatrixAccess) -> Emitted<(Placed, String)> {
        let fragment = Fragment::of(&self.kernel[id])?;
        let contiguous = at.col_major == fragment.lines_are_columns;
        let layout = if at.col_major { "col_major" } else { "row_major" };
        let (swizzle, suffix) = match self.kernel[at.memory].swizzle {
            0 => (0, String::new()),
            bytes => (self.swizzle_mask(at.memory, 1), format!("_swizzle{bytes}")),
        };
        let name = format!("{}_{layout}{suffix}", self.signature(id)?);
        Ok((Placed { fragment, contiguous, swizzle }, name))
    }

    // Each of the following defines a function that does one operation, and returns its name.

    fn fill(&mut self, id: MatrixId) -> Emitted<String> {
        let fragment = Fragment::of(&self.kernel[id])?;
        let (elem, name) = (fragment.elem, format!("fill_{}", self.signature(id)?));
        let word = match fragment.per_register() {
            1 => self.cast(elem.storage(), elem, "value")?,
            _ => format!("{} * {:#x}u", deposit(elem, "value", 0), every_lane(elem)),
        };
        let targets: String = (0..fragment.registers()).map(|r| format!("x[{r}] = ")).collect();
        let params = format!("{}* x, {} value", fragment.register(), elem.storage());
        self.prelude.function("void", &name, &params, &format!("{targets}{word};"));
        Ok(name)
    }

    fn set_element(&mut self, id: MatrixId) -> Emitted<String> {
        let fragment = Fragment::of(&self.kernel[id])?;
        let (elem, name) = (fragment.elem, format!("set_{}", self.signature(id)?));
        let body = match fragment.per_register() {
            1 => format!("x[i] = {};", self.cast(elem.storage(), elem, "value")?),
            lanes => format!(
                "const u32 shift = i % {lanes} * {};
                x[i / {lanes}] = x[i / {lanes}] & ~({:#x}u << shift) | {} << shift;",
                elem.bits(),
                (1_u32 << elem.bits()) - 1,
                deposit(elem, "value", 0)
            ),
        };
        let params = format!("{}* x, u32 i, {} value", fragment.register(), elem.storage());
        self.prelude.function("void", &name, &params, &body);
        Ok(name)
    }

    fn copy_matrix(&mut self, id: MatrixId) -> Emitted<String> {
        let fragment = Fragment::of(&self.kernel[id])?;
        let (register, name) = (fragment.register(), format!("copy_{}", self.signature(id)?));
        let body: String =
            (0..fragment.registers()).map(|r| format!("x[{r}] = from[{r}];\n")).collect();
        let params = format!("{register}* x, const {register}* from");
        self.prelude.function("void", &name, &params, &body);
        Ok(name)
    }

    /// The body of a function that moves a matrix to or from shared memory in one instruction.
    fn move_blocks(&mut self, placed: &Placed, at: MatrixAccess, stores: bool) -> String {
        let lane = self.lane();
        placed.move_blocks(stores, lane, |offset| match placed.swizzle {
            0 => self.shared_address(&format!("p + {offset}")),
            _ => {
                let (memory, size) = (self.shared_address("p"), placed.fragment.elem.size());
                let swizzled = self.swizzle(at.memory, &format!("start + {offset}"), 1);
                format!("{memory} + {swizzled} * {size} + skip")
            }
        })
    }

    fn load_matrix(&mut self, id: MatrixId, at: MatrixAccess) -> Emitted<String> {
        let ((placed, suffix), lane) = (self.placed(id, at)?, self.lane());
        let shared = matches!(self.kernel[at.memory].space, Space::Shared(_));
        let swizzle = self.kernel[at.memory].swizzle;
        let (name, mut body) = match shared && placed.suits_ldmatrix() {
            true => (format!("ldmatrix_{suffix}"), self.move_blocks(&placed, at, false)),
            false => (format!("load_{suffix}"), placed.plain_loads(lane)?),
        };
        let fragment = placed.fragment;
        if fragment.elem == Elem::TF32 {
            for register in 0..fragment.registers() {
                let loaded = format!("__uint_as_float(x[{register}])");
                let rounded = self.cast(Elem::F32, Elem::TF32, &loaded)?;
                body += &format!("\nx[{register}] = {rounded};");
            }
        }
        let (register, elem) = (fragment.register(), fragment.elem.storage());
        let start = if swizzle == 0 { "" } else { ", u32 start, u32 skip" };
        let params = format!("{register}* x, const {elem}* p, {} stride{start}", self.kernel.index);
        self.prelude.function("void", &name, &params, &body);
        Ok(name)
    }

    fn store_matrix(&mut self, id: MatrixId, at: MatrixAccess) -> Emitted<String> {
        if self.kernel[id].ident != MatrixIdent::Accumulator {
            return unsupported("a store of a matrix that is not an accumulator");
        }
        let ((placed, suffix), lane) = (self.placed(id, at)?, self.lane());
        let (register, elem) = (placed.fragment.register(), placed.fragment.elem);
        let start = if placed.swizzle == 0 { "" } else { ", u32 start, u32 skip" };
        let params = format!("const {register}* x, {elem}* p, {} stride{start}", self.kernel.index);
        let shared = matches!(self.kernel[at.memory].space, Space::Shared(_));
        let (name, body) = match shared && placed.suits_ldmatrix() && self.arch >= Arch::HOPPER {
            true => (format!("stmatrix_{suffix}"), self.move_blocks(&placed, at, true)),
            false => (format!("store_{suffix}"), placed.plain_stores(lane)?),
        };
        self.prelude.function("void", &name, &params, &body);
        Ok(name)
    }

    fn cast_matrix(&mut self, from: MatrixId, to: MatrixId) -> Emitted<String> {
        let (source, target) = (Fragment::of(&self.kernel[from])?, Fragment::of(&self.kernel[to])?);
        let through = if source.elem == target.elem { source.elem } else { Elem::F32 };
        let mut body = String::new();
        let is_paired = source.elem == Elem::F32 && matches!(target.elem, Elem::F16 | Elem::BF16);
        for register in 0..target.registers() {
            if is_paired && self.arch.converts_pairs() {
                let [low, high] = [0, 1].map(|lane| element(&source, "from", 2 * register + lane));
                body +=
                    &format!("x[{register}] = {};\n", self.cast_pair(target.elem, [&low, &high]));
                continue;
            }
            body += &assemble(&target, register, |position| {
                let wide = self.cast(source.elem, through, &element(&source, "from", position))?;
                self.cast(through, target.elem, &wide)
            })?;
            body.push('\n');
        }
        let name = format!("cast_{}_to_{}", self.signature(from)?, target.elem);
        let params = format!("{}* x, const {}* from", target.register(), source.register());
        self.prelude.function("void", &name, &params, &body);
        Ok(name)
    }

    fn mul_add(&mut self, a: MatrixId, d: MatrixId) -> Emitted<String> {
        let (input, shape @ [m, n, k]) = (self.kernel[a].elem, self.kernel[a].shape);
        let product = MatrixShape::new(input, self.kernel[d].elem, shape);
        let name = format!("mma_{m}x{n}x{k}_{input}_{}", product.accumulator);
        if self.prelude.has(&name) {
            return Ok(name);
        }
        if !self.arch.matrices().contains(&product) {
            return unsupported(format_args!("the product {product} on {}", self.arch));
        }
        let accumulator = Fragment::of(&self.kernel[d])?;
        let (per_block, register) =
            (accumulator.registers() / accumulator.blocks(), accumulator.register());
        // One instruction takes `tall` by `deep` of A's two by two blocks, and eight columns of B.
        let (tall, deep) = self.arch.mma_blocks(input);
        let (operand, total) = (ptx_type(input), ptx_type(accumulator.elem));
        let (a_start, b_start) = (tall * per_block, tall * per_block + tall * deep);
        let instruction = format!(
            "mma.sync.aligned.m{}n8k{}.row.col.{total}.{operand}.{operand}.{total} {d}, {}, {}, \
             {d};",
            8 * tall,
            k / 2 * deep,
            places(a_start..b_start),
            places(b_start..b_start + deep),
            d = places(0..a_start),
        );
        let mut body: String =
            (0..accumulator.registers()).map(|r| format!("d[{r}] = c[{r}];\n")).collect();
        for depth in (0..2).step_by(deep as usize) {
            for column in 0..n / 8 {
                for row in (0..2).step_by(tall as usize) {
                    let first = (2 * column + row) * per_block;
                    let d =
                        bind(&format!("+{}", constraint(register)), "d", first..first + a_start);
                    let depths = depth..depth + deep;
                    let blocks = |depth| (row..row + tall).map(move |row| row + 2 * depth);
                    let a = bind("r", "a", depths.clone().flat_map(blocks));
                    let b = bind("r", "b", depths.map(|depth| 2 * column + depth));
                    body += &format!("asm volatile(\"{instruction}\"\n: {d}\n: {a}, {b});\n");
                }
            }
        }
        let params = format!("{register}* d, const u32* a, const u32* b, const {register}* c");
        self.prelude.function("void", &name, &params, &body);
        Ok(name)
    }
}
