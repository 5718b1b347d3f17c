//! What is around a plane's code: the loops over cubes and planes, and the function's memories.

use super::span::Hoisted;
use super::text::{indented, list};
use super::{ALIGNMENT, ENTRY, Emitted, Generator, Source, contains, is_loop};
use cubecl_ir::{Builtin, Elem, Inst, Kernel, Memory, MemoryId, Op, Space};

/// The narrowest plane that the prelude has.
const LEAST_LANES: u32 = 4;

/// Code with more comparisons of ramps than the second is compact. With more than the first, so is what a span's
/// copy leaves seldom run.
const FEW_COMPARISONS: usize = 16;
const MANY_COMPARISONS: usize = 48;

/// The longest copy for a span that is unrolled.
const UNROLLED_LINES: usize = 128;

/// A buffer this large would not stay in the cache until it is read.
const STREAMED_BYTES: u32 = 32 << 20;

/// A kernel that cannot tell how wide its planes are may get narrower ones, so that each lies in one row of
/// the cube, and its units' positions are consecutive.
pub(super) fn fitting_lanes(kernel: &Kernel, lanes: u32) -> u32 {
    use Builtin::{PlaneDim, PlanePos, UnitPosPlane};
    let can_tell = contains(&kernel.body, |op| {
        matches!(op, Op::Plane(_) | Op::Matrix(_) | Op::Builtin(PlaneDim | PlanePos | UnitPosPlane))
            || *op == Op::Barrier(cubecl_ir::Barrier::Plane)
    });
    let fitting = lanes.min(1 << kernel.cube_dim[0].trailing_zeros());
    let is_line = kernel.units() == kernel.cube_dim[0] && kernel.units() > lanes;
    if can_tell || is_line || fitting < LEAST_LANES { lanes } else { fitting }
}

/// The pointers that the kernel's function takes, and those that it derives for each plane. Compilers
/// trust `restrict` only on a parameter.
#[derive(Default)]
struct Arrays {
    parameters: Vec<String>,
    arguments: Vec<String>,
    of_plane: Vec<String>,
    scratch_bytes: usize,
}

impl Arrays {
    fn add(&mut self, name: &str, elem: Elem, is_restricted: bool, argument: String) {
        let restrict = if is_restricted { " restrict" } else { "" };
        self.parameters.push(format!("\n    {elem}*{restrict} {name}"));
        self.arguments.push(argument);
    }

    fn add_scratch(&mut self, name: &str, elem: Elem, len: usize) {
        self.add(name, elem, true, format!("({elem}*)(scratch + {})", self.scratch_bytes));
        self.scratch_bytes += (len * elem.size()).next_multiple_of(ALIGNMENT);
    }
}

impl Generator<'_> {
    pub(super) fn translation_unit(mut self) -> Emitted<Source> {
        let (kernel, lanes) = (self.kernel, self.lanes);
        self.streamed = self.only_written();
        let slots = self.declare_slots();
        let hoisted = if self.runs_by_rows() { self.hoist_checks()? } else { None };
        let hoisted_count = hoisted.as_ref().map_or(0, |hoisted| hoisted.masks.len());
        self.is_compact = hoisted_count > FEW_COMPARISONS || self.comparisons() > MANY_COMPARISONS;
        self.kernel_body()?;
        let frame_bytes = self.save_live_variables();
        let Arrays { parameters, arguments, of_plane, scratch_bytes } = self.arrays(frame_bytes);
        let (body, positions) =
            (self.body.take_lines(), Vec::from_iter(self.positions.iter().cloned()));
        let opening = [vec![self.plane_loop()], of_plane, positions, slots].concat();
        let mut cube =
            hoisted.map(|hoisted| self.span(hoisted, &opening)).transpose()?.unwrap_or_default();
        cube.extend(self.scheduled(opening, body));
        let stack_bytes = self.body.variable_bytes(lanes);

        let (name, common) =
            (kernel.entry_point(), "const Launch* launch, u64 first, u64 end, Fault* fault");
        let (bindings, words, index) = (kernel.bindings, kernel.param_words, kernel.index);
        let text = format!(
            "// It takes {bindings} buffers, {words} words and {scratch_bytes} bytes of scratch memory.\n\
             #define LANES {lanes}\n#define INDEX {index}\n{}\n{}\n\
             APART void {name}({}) {{\n{}}}\n\n\
             void {ENTRY}({common}, u8* scratch) {{\n    {name}({});\n    END_STREAMS;\n}}\n",
            include_str!("prelude.h"),
            String::from_iter(self.instances.iter().flat_map(|line| [line, "\n"])),
            list([common.into()].into_iter().chain(parameters)),
            indented(&self.grid(cube)),
            list(["launch, first, end, fault".into()].into_iter().chain(arguments)),
        );
        Ok(Source { text, scratch_bytes, stack_bytes })
    }

    fn arrays(&self, frame_bytes: usize) -> Arrays {
        let mut arrays = Arrays::default();
        let mut own =
            Vec::from_iter((frame_bytes > 0).then(|| ("frame".into(), Elem::U8, frame_bytes)));
        for (id, memory) in (0..).map(MemoryId).zip(&self.kernel.memories) {
            let (name, elem) = (self.memory_name(id), memory.elem);
            match memory.space {
                Space::Global { binding, .. } => {
                    // `restrict` would let the compiler move an access across a fence.
                    arrays.add(
                        &name,
                        elem,
                        !self.has_fence(),
                        format!("launch->buffers[{binding}].start"),
                    )
                }
                Space::Shared(len) => arrays.add_scratch(&name, elem, len as usize),
                Space::Local(len) => own.push((name, elem, len as usize * self.lanes as usize)),
            }
        }
        // Planes that never suspend take turns at one copy of what is a plane's own.
        let copies = if self.suspensions.is_empty() { 1 } else { self.planes as usize };
        for (name, elem, len) in own.into_iter().chain(self.matrix_arrays()) {
            arrays.add_scratch(&format!("{name}_all"), elem, copies * len);
            let offset = if copies > 1 { format!(" + plane * {len}ull") } else { String::new() };
            arrays.of_plane.push(format!("{elem}* const {name} = {name}_all{offset};"));
        }
        arrays
    }

    /// Whether a row of units may run on across neighbouring cubes, so that memory is read in long lines. A
    /// kernel that shares memory or has a loop may reuse a cube's data, and prints keep a cube's order.
    fn runs_by_rows(&self) -> bool {
        let kernel = self.kernel;
        kernel.cube_dim[0].is_multiple_of(self.lanes)
            && kernel.prints.is_empty()
            && !kernel.memories.iter().any(|memory| matches!(memory.space, Space::Shared(_)))
            && !contains(&kernel.body, |op| is_loop(op) || matches!(op, Op::Barrier(_)))
    }

    fn has_fence(&self) -> bool {
        contains(&self.kernel.body, |op| matches!(op, Op::Fence(_)))
    }

    /// The buffers that are never read, by a kernel that is likely to fill one cache line before the next.
    /// A fence would not order streaming stores.
    fn only_written(&self) -> Vec<MemoryId> {
        let kernel = self.kernel;
        let is_in_order = (self.planes == 1 || self.runs_by_rows()) && !self.has_fence();
        let is_read = |id| {
            contains(
                &kernel.body,
                |op| matches!(op, Op::Load(at) | Op::Atomic(_, at) if at.memory == id),
            )
        };
        let suits = |(id, memory): (_, &Memory)| {
            let is_written = matches!(memory.space, Space::Global { writable: true, .. });
            (is_written && is_in_order && memory.elem.size() == 4 && !is_read(id)).then_some(id)
        };
        (0..).map(MemoryId).zip(&kernel.memories).filter_map(suits).collect()
    }

    fn rows(&self) -> u32 {
        if self.runs_by_rows() { self.kernel.units() / self.kernel.cube_dim[0] } else { 1 }
    }

    fn plane_loop(&self) -> String {
        let planes = self.planes / self.rows();
        let each = format!("for (u32 in_row = 0; in_row < {planes}; in_row++) {{");
        format!("{each}\nconst u32 plane = row * {planes} + in_row;\nu32 turns = 0;")
    }

    /// The comparisons of ramps, each of which has a fast path and leads to more.
    fn comparisons(&self) -> usize {
        let (is_ramp, mut count) = (|value| self.shapes.value(value).step().is_some(), 0);
        Inst::visit(&self.kernel.body, &mut |inst| {
            let compares = matches!(inst.op, Op::Compare(_, a, b) if is_ramp(a) && is_ramp(b));
            count += usize::from(compares && !self.is_uniform(inst.results.first));
        });
        count
    }

    /// What runs a span's cubes in place of one, where it can. `opening` starts each plane.
    fn span(
        &mut self,
        Hoisted { test, masks }: Hoisted,
        opening: &[String],
    ) -> Emitted<Vec<String>> {
        self.is_compact = self.comparisons() - masks.len() > MANY_COMPARISONS;
        (self.hoisted, self.masks) = (masks, Default::default());
        self.kernel_body()?;
        let before =
            "if (is_settled) {\nfor (u32 after = cube_x + cubes; cube_x < after; cube_x++) {";
        // A long span that fails is tried again as one cube.
        let after = "}\n}\n}\nif (is_settled || cubes > 1) {\ncube_x--;\ncontinue;\n}";
        let body = self.body.take_lines();
        // Two planes fill a cache line, which is then written at once.
        let unroll = if body.iter().filter(|line| !line.is_empty()).count() <= UNROLLED_LINES {
            "#pragma GCC unroll 2"
        } else {
            ""
        };
        Ok([test, vec![before.into(), unroll.into()], opening.into(), body, vec![after.into()]]
            .concat())
    }

    /// The function's lines, around those for one row of a `cube`, or all of it.
    fn grid(&self, cube: Vec<String>) -> Vec<String> {
        let rows = self.rows();
        let words =
            self.words.iter().map(|at| format!("const u32 word_{at} = launch->words[{at}];"));
        let streams = self.streamed.iter().filter_map(|&id| {
            let (Space::Global { binding, .. }, name) =
                (self.kernel[id].space, self.memory_name(id))
            else {
                return None;
            };
            Some(format!(
                "const bool {name}_streams = launch->buffers[{binding}].bytes >= {STREAMED_BYTES};"
            ))
        });
        let before = format!(
            "const u32 count_x = launch->count[0], count_y = launch->count[1];\n\
             u32 start_x = first % count_x, cube_y = first / count_x % count_y;\n\
             u32 cube_z = first / count_x / count_y;\n\
             for (u64 line = first - start_x; line < end; line += count_x, start_x = 0) {{\n\
             const u32 end_x = end - line < count_x ? end - line : count_x;\n\
             for (u32 row = 0; row < {rows}; row++) {{\n\
             for (u32 cube_x = start_x, wanted = 1; cube_x < end_x; cube_x++) {{\n\
             if (UNLIKELY(line + cube_x >= STOP)) {};",
            if rows == 1 { "return" } else { "break" }
        );
        let after = "}\n}\nif (++cube_y == count_y) cube_y = 0, cube_z++;\n}".into();
        words.chain(streams).chain([before]).chain(cube).chain([after]).collect()
    }
}
