//! Lets a cube's planes take turns. Where one must wait for the others, it saves its live variables in
//! a frame of its own, and its next turn jumps back there.

use super::shape::Step;
use super::text::{emit, words};
use super::{ALIGNMENT, Generator, contains, is_loop, iterates};
use cubecl_ir::{Barrier, BinaryOp, CompareOp, Inst, Kernel, Label, Op, Space, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// Iterations between a plane's yields.
const PATIENCE: u32 = 256;

/// The same, in a grid-stride loop. A plane that ran on would leave each cache line half used.
const STRIDING_PATIENCE: u32 = 4;

/// A place where a plane ends its turn.
pub(super) struct Suspension {
    /// The lines at which it leaves, and comes back.
    line: usize,
    resumption: usize,
    /// The first lines of the loops around it, outermost first.
    loops: Vec<usize>,
    /// Otherwise the plane only lets the others run.
    is_barrier: bool,
}

/// Whether a loop uses what an atomic read, and so may not end until another unit has run.
fn may_wait(body: &[Inst]) -> bool {
    let (mut read, mut is_used) = (FxHashSet::default(), false);
    Inst::visit(body, &mut |inst| {
        inst.op.for_each_operand(|operand| is_used |= read.contains(&operand));
        if matches!(inst.op, Op::Atomic(..)) {
            read.extend(inst.results.iter());
        }
    });
    is_used
}

/// Whether a loop holds no other, and ends when a 32-bit counter comes to a bound that it does not change.
fn counts_to_an_end(kernel: &Kernel, body: &[Inst]) -> bool {
    let [get, test, exit, rest @ ..] = body else { return false };
    let (&Op::Get(slot), &Op::Compare(CompareOp::Le, _, counter), Op::If(done, then, _)) =
        (&get.op, &test.op, &exit.op)
    else {
        return false;
    };
    let is_one = |value: Value| kernel[value].constant.is_some_and(|one| one.bits() == 1);
    let counts = rest.windows(2).any(|pair| {
        matches!(pair[0].op, Op::Binary(BinaryOp::Add, a, b) if a == counter && is_one(b))
            && pair[1].op == Op::Set(slot, pair[0].results.first)
    });
    let (mut sets, mut has_loop) = (0, false);
    Inst::visit(body, &mut |inst| {
        sets += u32::from(matches!(inst.op, Op::Set(set, _) if set == slot));
        has_loop |= is_loop(&inst.op);
    });
    let leaves = *done == test.results.first && matches!(then[..], [Inst { op: Op::Break(_), .. }]);
    counter == get.results.first
        && leaves
        && counts
        && sets == 1
        && !has_loop
        && kernel[slot].elem.bits() == 32
}

impl Generator<'_> {
    /// A plane's own units are in step, and one thread sees its own writes.
    pub(super) fn barrier(&mut self, barrier: Barrier) {
        if barrier != Barrier::Plane && self.planes > 1 {
            let (line, loops) = (self.body.reserve(), self.body.loops.clone());
            let resumption = self.body.reserve();
            self.suspensions.push(Suspension { line, resumption, loops, is_barrier: true });
        }
    }

    /// Whether a loop holds no other, has a count that differs between units, and gives neighbouring units
    /// neighbouring items of a buffer.
    fn strides(&self, label: Label, body: &[Inst]) -> bool {
        let is_consecutive = |op: &Op| {
            matches!(op, Op::Load(at) | Op::Store(at, _)
                if matches!(self.kernel[at.memory].space, Space::Global { .. })
                    && self.shapes.value(at.index).step() == Some(Step::Constant(1)))
        };
        iterates(body)
            && self.shapes.splits(label)
            && !contains(body, is_loop)
            && contains(body, is_consecutive)
    }

    /// Starts a loop, which now and then looks for another cube's fault and lets the other planes run. It
    /// resumes from before its first line, since compilers optimise only a loop that has one entry.
    pub(super) fn open_loop(&mut self, label: Label, body: &[Inst]) {
        // A loop may be endless only because a unit that has yet to run would have faulted.
        let yields = iterates(body)
            && (may_wait(body) || self.may_trap && !counts_to_an_end(self.kernel, body));
        let strides = self.planes > 1 && self.strides(label, body);
        let resumption = self.body.reserve();
        self.body.loops.push(self.body.lines.len());
        emit!(self.body, "for (;;) {{");
        if yields || strides {
            let patience = if strides { STRIDING_PATIENCE } else { PATIENCE };
            emit!(self.body, "if (UNLIKELY(++turns % {patience} == 0)) {{");
            emit!(self.body, "if (STOP != ~0ull) return;");
            if self.planes > 1 {
                let (line, loops) = (self.body.reserve(), self.body.loops.clone());
                self.suspensions.push(Suspension { line, resumption, loops, is_barrier: false });
            }
            emit!(self.body, "}}");
        }
    }

    /// Writes each suspension's line, and gives the size of a plane's frame.
    pub(super) fn save_live_variables(&mut self) -> usize {
        if self.suspensions.is_empty() {
            return 0;
        }
        self.body.drop_unused();
        let mut spans = FxHashMap::<&str, (usize, usize)>::default();
        for (line, text) in self.body.lines.iter().enumerate() {
            for word in words(text) {
                spans.entry(word).or_insert((line, line)).1 = line;
            }
        }
        let (mut places, mut frame_bytes) = (FxHashMap::default(), 0_usize);
        let mut texts = Vec::new();
        for (number, Suspension { line, resumption, loops, is_barrier }) in
            (1..).zip(&self.suspensions)
        {
            let (mut saves, mut restores) = (String::new(), String::new());
            for (name, kind) in &self.body.variables {
                let Some(&(first, last)) = spans.get(&**name) else { continue };
                // A loop that starts after a variable does comes round to its earlier uses again.
                let resumes = loops.iter().find(|&&start| start > first).unwrap_or(line);
                if first < *line && last > *resumes {
                    let bytes = kind.bytes(self.lanes);
                    let place = *places.entry(name).or_insert_with(|| {
                        frame_bytes = frame_bytes.next_multiple_of(bytes) + bytes;
                        frame_bytes - bytes
                    });
                    saves += &format!("*({kind}*)(frame + {place}) = {name};\n");
                    restores += &format!("\n{name} = *({kind}*)(frame + {place});");
                }
            }
            let flag = if *is_barrier { "is_unfinished" } else { "is_unfinished = has_yielded" };
            let leave = format!("places[plane] = {number}, {flag} = 1;\ngoto next_plane;");
            texts.push((*line, saves + &leave));
            texts.push((*resumption, format!("if (0) {{\nresume_{number}:;{restores}\n}}")));
        }
        texts.into_iter().for_each(|(line, text)| self.body.lines[line] = text);
        frame_bytes.next_multiple_of(ALIGNMENT)
    }

    /// A cube's lines, from those that open the loop over its planes and those of one plane.
    pub(super) fn scheduled(&self, opening: Vec<String>, body: Vec<String>) -> Vec<String> {
        if self.suspensions.is_empty() {
            return [opening, body, vec!["}".into()]].concat();
        }
        let before = format!(
            "u32 places[{}] = {{0}};\n\
             for (bool is_unfinished = 1, has_yielded = 0; is_unfinished;) {{\n\
             const bool holds_barrier = has_yielded;\n\
             is_unfinished = has_yielded = 0;",
            self.planes
        );
        // A barrier holds while some plane that has yielded is still on its way there.
        let cases = (1..).zip(&self.suspensions).map(|(number, place)| match place.is_barrier {
            true => format!("case {number}: if (!holds_barrier) goto resume_{number}; break;\n"),
            false => format!("case {number}: goto resume_{number};\n"),
        });
        let dispatch = format!(
            "switch (places[plane]) {{\ncase 0: goto start;\n{}default: continue;\n}}\n\
             is_unfinished = 1;\ncontinue;\nstart:;",
            String::from_iter(cases)
        );
        let after = "places[plane] = ~0u;\nnext_plane:;\n}\n}".into();
        [vec![before], opening, vec![dispatch], body, vec![after]].concat()
    }
}
