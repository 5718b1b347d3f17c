//! The kernel that is being traced.

use super::{Expand, Lanes};
use crate::cmma::Probes;
use crate::prelude::CubePrimitive;
use crate::primitive::USIZE;
use crate::primitive::elem_among;
use cubecl_ir::{
    Builder, Capabilities, CompareOp, Const, Elem, Inst, InstId, Kernel, Label, Location,
    MemoryChoices, Op, Region, UnaryOp, Value,
};
use cubecl_runtime::Error;
use std::cell::{Cell, OnceCell, RefCell};
use std::fmt::Display;
use std::panic;

/// Branches, loops and blocks inside one another.
const MAX_NESTING: usize = 128;
/// Calls inside one another. Every call is inlined, so this is what ends a recursion.
const MAX_CALLS: usize = 64;
/// Bytes of stack under a recursion: half of what a thread has by default. An unoptimised expansion's
/// frame is large, so a long function would overflow that before its last call.
const MAX_STACK: usize = 1 << 20;
/// Values in a kernel, and the calls and iterations that tracing it goes through.
pub(super) const MAX_SIZE: usize = 1 << 20;

/// The kernel that an expansion adds to.
///
/// An error is kept and tracing goes on with harmless values until the next call or iteration, so
/// that nothing has to unwind.
pub struct Scope {
    builder: RefCell<Builder>,
    frames: RefCell<Vec<Frame>>,
    reachable: Cell<bool>,
    /// Each function in progress, known by where it is defined.
    calls: RefCell<Vec<&'static panic::Location<'static>>>,
    /// Whether the current function is `#[inline(never)]`.
    is_never_inlined: Cell<bool>,
    /// Calls and iterations so far. They may add no value, and still never end.
    steps: Cell<usize>,
    stack_start: usize,
    /// The line that called the current function, if that stands for the function's own.
    caller: Cell<Option<Location>>,
    error: RefCell<Option<String>>,
    /// Whether indices are checked.
    pub(crate) checked: Cell<bool>,
    /// How many payloads have been merged with a way that does not have them.
    pub(super) partial_merges: Cell<usize>,
    /// The name of the caller's code that is being traced in a library's kernel.
    guest: Cell<Option<&'static str>>,
    /// The type of a slice's offset and length, and of a position in memory.
    pub(crate) index: Elem,
    /// Whether each `usize` or `isize` argument takes two words.
    pub(crate) long_sizes: bool,
    pub(crate) device: Capabilities,
    /// The element types that the launch has chosen.
    pub(crate) chosen: Vec<Elem>,
    pub(crate) probes: RefCell<Probes>,
    /// The unit's warpgroup, once it is asked for.
    pub(crate) warpgroup: OnceCell<Value>,
    /// What every unit runs before the traced body.
    entry: RefCell<Region>,
    pub(super) choices: RefCell<MemoryChoices>,
}

/// An open region.
struct Frame {
    kind: FrameKind,
    label: Label,
    /// Whether a `Break` to it was emitted.
    jumped: bool,
    /// Whether it was left unconditionally, which takes no instruction.
    left: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FrameKind {
    Arm,
    Block,
    Loop,
    /// A counted loop, which is inside a block that stands for it.
    For,
}

/// A call in progress, and what it must restore for its caller.
pub struct Call<'a> {
    scope: &'a Scope,
    /// Its first instruction.
    start: InstId,
    fast_math: bool,
    tracked: Option<Location>,
    is_never_inlined: bool,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let Self { scope, start, .. } = *self;
        scope.calls.borrow_mut().pop();
        scope.allow_fast_math(self.fast_math);
        scope.caller.set(self.tracked);
        if let Some(tracked) = self.tracked {
            scope.builder.borrow_mut().location = tracked;
        }
        if scope.is_never_inlined.replace(self.is_never_inlined) {
            scope.build(|b| b.kernel.calls.push(start..b.kernel.next_inst_id()));
        }
    }
}

/// An address near the end of this thread's stack.
fn stack_position() -> usize {
    let local = 0_u8;
    (&raw const local).addr()
}

/// Makes the breaks out of a `block` that ends in a counted loop leave that loop, and says whether that is all of them.
fn leave_by_last_loop(body: &mut [Inst], block: Label) -> bool {
    let Some((Inst { op: Op::For(own, .., last), .. }, earlier)) = body.split_last_mut() else {
        return false;
    };
    Inst::visit_mut(last, &mut |inst| {
        if inst.op == Op::Break(block) {
            inst.op = Op::Break(*own);
        }
    });
    let mut is_all = true;
    Inst::visit(earlier, &mut |inst| is_all &= inst.op != Op::Break(block));
    is_all
}

impl Scope {
    /// Gives `kernel` the body that `define` traces.
    pub(crate) fn trace(
        kernel: Kernel,
        checked: bool,
        long_sizes: bool,
        device: &Capabilities,
        chosen: &[Elem],
        define: &dyn Fn(&Scope),
    ) -> Result<Kernel, Error> {
        let scope = Scope {
            index: kernel.index,
            long_sizes,
            builder: RefCell::new(Builder::new(kernel)),
            frames: RefCell::default(),
            reachable: Cell::new(true),
            calls: RefCell::default(),
            is_never_inlined: Cell::new(false),
            steps: Cell::new(0),
            stack_start: stack_position(),
            caller: Cell::new(None),
            error: RefCell::default(),
            checked: Cell::new(checked),
            partial_merges: Cell::new(0),
            guest: Cell::new(None),
            device: device.clone(),
            chosen: chosen.into(),
            probes: RefCell::default(),
            warpgroup: OnceCell::new(),
            entry: RefCell::default(),
            choices: RefCell::default(),
        };
        scope.open(FrameKind::Block);
        define(&scope);
        scope.close_target();
        let mut kernel = scope.builder.into_inner().finish();
        kernel.body.splice(..0, scope.entry.into_inner());
        if let Some(reason) = scope.error.into_inner() {
            return Err(Error::compile(&kernel.name, reason));
        }
        let name = kernel.name.clone();
        scope.choices.into_inner().resolve(kernel).map_err(|at| {
            let reason = "a matrix or an asynchronous copy cannot use a reference that chooses among buffers or arrays";
            Error::compile(&name, format!("{at}: {reason}"))
        })
    }

    /// Notes the line that the next instructions come from.
    pub fn at(&self, file: &'static str, line: u32) -> &Self {
        self.builder.borrow_mut().location = self.caller.get().unwrap_or(Location { file, line });
        self
    }

    /// Gives the rest of the current function its caller's line, as `#[track_caller]` does.
    pub fn track_caller(&self) {
        self.caller.set(Some(self.builder.borrow().location));
    }

    /// Lets the current call share its code with others like it, as `#[inline(never)]` asks.
    pub fn never_inline(&self) {
        self.is_never_inlined.set(true);
    }

    /// Fails the compilation, at the current line.
    pub fn error(&self, reason: impl Display) {
        let location = self.builder.borrow().location;
        self.error.borrow_mut().get_or_insert_with(|| match location.line {
            0 => reason.to_string(),
            _ => format!("{location}: {reason}"),
        });
    }

    /// Whether indices are checked here.
    pub(crate) fn is_checked(&self) -> bool {
        self.checked.get()
    }

    /// Traces `part`, which is a caller's code in a library's kernel, and is named `who` in errors.
    ///
    /// The launch does not vouch for its indices, so they are checked. Any of the units may run it,
    /// and the others wait for them later, so it can neither involve those nor end the kernel.
    pub(crate) fn guest<R>(&self, who: &'static str, part: impl FnOnce() -> R) -> R {
        let outer = (self.checked.replace(true), self.guest.replace(Some(who)));
        self.build(Builder::open);
        let result = part();
        let body = self.build(Builder::close);
        Inst::visit(&body, &mut |inst| {
            if matches!(inst.op, Op::Barrier(_) | Op::Plane(_) | Op::Matrix(_) | Op::Pipeline(_)) {
                self.build(|b| b.location = inst.location);
                self.error(format_args!("{who} cannot synchronise or work with other units"));
            }
        });
        self.build(|b| b.extend(body));
        self.checked.set(outer.0);
        self.guest.set(outer.1);
        result
    }

    /// Whether tracing should go on.
    pub(super) fn is_healthy(&self) -> bool {
        if self.builder.borrow().kernel.values.len() > MAX_SIZE {
            self.error(format_args!("the kernel has over {MAX_SIZE} operations: unroll less"));
        }
        self.error.borrow().is_none()
    }

    /// Counts a call or an iteration, and says whether tracing should go on.
    pub(super) fn step(&self) -> bool {
        if self.steps.replace(self.steps.get() + 1) == MAX_SIZE {
            self.error(format_args!(
                "the kernel has over {MAX_SIZE} calls and unrolled iterations: unroll less"
            ));
        }
        self.is_healthy()
    }

    /// Enters a function, unless tracing should stop.
    #[track_caller]
    pub fn call(&self) -> Option<Call<'_>> {
        let (function, mut calls) = (panic::Location::caller(), self.calls.borrow_mut());
        // The methods of one `impl` have one location, so a few repeats prove nothing.
        let recurses = || calls.iter().filter(|&&outer| outer == function).count() > 3;
        if stack_position().abs_diff(self.stack_start) > MAX_STACK && recurses() {
            self.error(format_args!(
                "a recursion takes over {} KiB of stack while compiling: end it sooner, or write a loop",
                MAX_STACK >> 10
            ));
        }
        if calls.len() == MAX_CALLS {
            self.error(format_args!(
                "calls nest over {MAX_CALLS} deep: a recursion must end while compiling, or be a loop"
            ));
        }
        self.step().then(|| {
            calls.push(function);
            let (start, fast_math) = self.build(|b| (b.kernel.next_inst_id(), b.fast_math));
            let (tracked, is_never_inlined) = (self.caller.take(), self.is_never_inlined.take());
            Call { scope: self, start, fast_math, tracked, is_never_inlined }
        })
    }

    /// Turns fast math on or off, for the rest of the current call and for those that it makes.
    pub fn allow_fast_math(&self, allowed: bool) {
        self.builder.borrow_mut().fast_math = allowed;
    }

    pub(crate) fn build<R>(&self, build: impl FnOnce(&mut Builder) -> R) -> R {
        build(&mut self.builder.borrow_mut())
    }

    /// Builds at the kernel's start, where every unit is and whose values are visible everywhere.
    pub(crate) fn at_entry<R>(&self, build: impl FnOnce(&mut Builder) -> R) -> R {
        self.build(Builder::open);
        let result = self.build(build);
        self.entry.borrow_mut().extend(self.build(Builder::close));
        result
    }

    /// The IR's type for each lane of a `T`.
    pub(crate) fn elem<T: CubePrimitive>(&self) -> Elem {
        elem_among::<T>(&self.chosen).storage()
    }

    /// The value for a comptime scalar.
    pub(crate) fn constant(&self, constant: Const, elem: Elem) -> Value {
        let constant = match (constant.elem(), elem) {
            // The host holds a chosen type's `INFINITY` as an `f64`, and a cast would saturate it.
            (Elem::F64, Elem::E5M2) => Const::from_literal(elem, constant.to_float()),
            _ => cubecl_ir::eval::cast(constant, elem),
        };
        self.build(|b| b.constant(constant))
    }

    /// `value` as a position in memory.
    pub(crate) fn index_constant(&self, value: usize) -> Value {
        self.constant((value as u64).into(), self.index)
    }

    /// The `usize` constant `value`.
    pub(crate) fn usize_constant(&self, value: usize) -> Value {
        self.build(|b| b.int(USIZE, value as u64))
    }

    /// A position or a count, as a `usize`.
    pub(crate) fn usize_of(&self, value: Value) -> Value {
        self.build(|b| b.cast(value, USIZE))
    }

    pub(crate) fn compare(&self, op: CompareOp, a: Value, b: Value) -> Value {
        self.build(|builder| builder.compare(op, a, b))
    }

    pub(crate) fn not(&self, condition: Value) -> Value {
        self.build(|b| b.unary(UnaryOp::Not, condition))
    }

    /// The constant that `value` is, or an error about `what` if it is not one.
    pub(crate) fn known(&self, value: Value, what: &str) -> Option<Const> {
        let constant = self.build(|b| b.kernel[value].constant);
        if constant.is_none() {
            self.error(format_args!("{what} must be known while compiling"));
        }
        constant
    }

    /// Applies `recipe` to each lane of the operands, repeating those that are scalars.
    pub(crate) fn map<R: CubePrimitive, const N: usize>(
        &self,
        operands: [Lanes; N],
        recipe: impl Fn(&mut Builder, [Value; N]) -> Value,
    ) -> Expand<R> {
        let lane = |lane: usize| {
            let operands = operands.each_ref().map(|lanes| lanes[lane % lanes.len()]);
            self.build(|b| recipe(b, operands))
        };
        Expand::new((0..R::width()).map(lane))
    }

    /// How many regions are open.
    pub fn depth(&self) -> usize {
        self.frames.borrow().len()
    }

    /// Whether whatever entered the region at `depth` certainly gets here.
    pub(super) fn is_unconditional_since(&self, depth: usize) -> bool {
        let frames = self.frames.borrow();
        frames.iter().skip(depth).all(|frame| frame.kind == FrameKind::Block && !frame.jumped)
    }

    /// Fails if a comptime value made at `depth` is about to change under a runtime condition.
    pub fn allow_comptime_change(&self, depth: usize) {
        if !self.is_unconditional_since(depth) {
            self.error("a comptime value changes under a runtime condition, or in a rolled loop");
        }
    }

    /// Ends the kernel.
    pub fn terminate(&self) {
        if let Some(who) = self.guest.get() {
            self.error(format_args!("{who} cannot `terminate!`"));
        }
        self.jump(0);
    }

    pub(crate) fn is_reachable(&self) -> bool {
        self.reachable.get()
    }

    pub(crate) fn set_reachable(&self, reachable: bool) {
        self.reachable.set(reachable);
    }

    /// Opens a region, and returns the depth at which it stands.
    pub(super) fn open(&self, kind: FrameKind) -> usize {
        let depth = self.depth();
        let counted =
            || self.frames.borrow().iter().filter(|frame| frame.kind != FrameKind::For).count();
        if depth >= MAX_NESTING && kind != FrameKind::For && counted() == MAX_NESTING {
            self.error(format_args!("branches and loops nest over {MAX_NESTING} deep"));
        }
        let label = self.build(|b| {
            b.open();
            b.kernel.new_label()
        });
        self.frames.borrow_mut().push(Frame { kind, label, jumped: false, left: false });
        depth
    }

    pub(super) fn close_arm(&self) -> Region {
        self.frames.borrow_mut().pop();
        self.build(Builder::close)
    }

    /// Closes a block or a loop, and says whether any `Break` goes to its end.
    pub(super) fn close_target(&self) -> bool {
        let Some(Frame { kind, label, jumped, left }) = self.frames.borrow_mut().pop() else {
            return false;
        };
        self.build(|b| match (b.close(), kind) {
            (body, FrameKind::Loop) => b.push(Op::Loop(label, body)),
            (mut body, _) if jumped => match leave_by_last_loop(&mut body, label) {
                true => b.extend(body),
                false => b.push(Op::Block(label, body)),
            },
            (body, _) => b.extend(body),
        });
        self.reachable.update(|falls| falls && kind == FrameKind::Block || jumped || left);
        jumped
    }

    /// Goes to the end of the block or loop at `depth`.
    pub(super) fn jump(&self, depth: usize) {
        let certain = self.is_unconditional_since(depth);
        let frame = &mut self.frames.borrow_mut()[depth];
        if certain {
            frame.left = true;
        } else {
            frame.jumped = true;
            self.build(|b| b.push(Op::Break(frame.label)));
        }
        self.reachable.set(false);
    }
}
