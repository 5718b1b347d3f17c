//! Instructions.

use crate::{
    FaultId, InstId, Label, Location, MatrixId, MemoryId, PipelineOp, PrintId, Ptx, Slot, Value,
};

/// Declares an enum of plain variants, with a list of them that cannot fall behind.
macro_rules! listed {
    ($(#[$doc:meta])* pub enum $name:ident { $($(#[$note:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(missing_docs)]
        pub enum $name { $($(#[$note])* $variant,)* }

        impl $name {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];
        }
    };
}

/// Instructions that run in order.
pub type Region = Vec<Inst>;

/// An operation, the values that it defines, and the Rust line that it came from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inst {
    /// What analyses know it by. No other instruction of the kernel has the same.
    pub id: InstId,
    /// What it does.
    pub op: Op,
    /// What it defines.
    pub results: Results,
    /// Where it came from.
    pub location: Location,
}

/// Consecutively numbered values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Results {
    /// The first, if there are any.
    pub first: Value,
    /// How many.
    pub count: u32,
}

impl Results {
    /// No values.
    pub const NONE: Self = Self { first: Value(0), count: 0 };

    /// Only `value`.
    pub const fn one(value: Value) -> Self {
        Self { first: value, count: 1 }
    }

    /// Each value, in order.
    pub fn iter(self) -> impl ExactSizeIterator<Item = Value> {
        (self.first.0..self.first.0 + self.count).map(Value)
    }
}

/// An operation. It has one result unless its documentation says otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A `u32` that says where the unit is.
    Builtin(Builtin),
    /// One `u32` word of the launch's parameters.
    Param(u32),
    /// The result has the operand's type, but a bit count is a `u32`.
    Unary(UnaryOp, Value),
    /// The operands and the result have one type, but a shift's amount is a `u32`.
    Binary(BinaryOp, Value, Value),
    /// `Unary` on a float, for which an approximation will do.
    FastUnary(UnaryOp, Value),
    /// `Binary` on floats, which may be approximated, or fused or reordered with others like it.
    FastBinary(BinaryOp, Value, Value),
    /// A `bool`, from operands of one type.
    Compare(CompareOp, Value, Value),
    /// `a * b + c` on floats. Nothing else is fused, but for `FastBinary`.
    Fma(Value, Value, Value),
    /// The sum of the products of two words' four bytes, plus a third word, wrapping. All are `i32`,
    /// and then the bytes are signed, or all are `u32`.
    Dp4a(Value, Value, Value),
    /// The second operand if the first is true, else the third.
    Select(Value, Value, Value),
    /// Rust's `as`, to the result's type.
    Cast(Value),
    /// The same bits as the result's type, which has the same width.
    Bitcast(Value),
    /// Reads a slot.
    Get(Slot),
    /// Writes a slot. No result.
    Set(Slot, Value),
    /// Reads as many scalars as it has results.
    Load(Access),
    /// Writes the scalars. No result.
    Store(Access, Vec<Value>),
    /// A relaxed atomic on one scalar of global or shared memory, which gives the old value.
    Atomic(AtomicOp, Access),
    /// An exchange between the active units of a plane.
    Plane(PlaneOp),
    /// Waits for other units. No result.
    Barrier(Barrier),
    /// Orders the unit's accesses around its atomics, for the whole device, as Rust's `fence` does. It
    /// waits for no one, and no access moves across it. No result.
    Fence(Fence),
    /// Runs a user's PTX, which touches no memory. The results have one type.
    Ptx(Box<Ptx>),
    /// An operation on matrices. Only `Len` and `Get` have a result.
    Matrix(MatrixOp),
    /// Starts or awaits work that runs beside the unit.
    Pipeline(Box<PipelineOp>),
    /// Records a fault unless the `bool` is true, and carries on. No result. For a device that traps,
    /// it may name an index and a length, as integers whose sign is extended to make a `usize`.
    Assert(Value, FaultId, Option<[Value; 2]>),
    /// Sends the scalars to the host, which prints them. No result.
    Print(PrintId, Vec<Value>),
    /// Runs the first region if the `bool` is true, else the second. No result.
    If(Value, Region, Region),
    /// Runs the region again and again, until a `Break` leaves it. No result.
    Loop(Label, Region),
    /// Runs the region for each integer from the first operand up to, but not including, the second,
    /// unless a `Break` leaves it. The result is that counter, and only the region can use it.
    For(Label, Value, Value, Region),
    /// Runs the region once. No result.
    Block(Label, Region),
    /// Goes to just after an enclosing block or loop, and ends its region. No result.
    Break(Label),
}

/// An axis of a cube or a grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Axis {
    X,
    Y,
    Z,
}

impl Axis {
    /// The axes, fastest first.
    pub const ALL: [Axis; 3] = [Axis::X, Axis::Y, Axis::Z];
}

/// A position that the device supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    /// The unit's position in its cube.
    UnitPos(Axis),
    /// The cube's position in the dispatch.
    CubePos(Axis),
    /// The plane's width.
    PlaneDim,
    /// The plane's position in its cube.
    PlanePos,
    /// The unit's position in its plane.
    UnitPosPlane,
}

listed! {
    /// An operation on one value, named after Rust's method. From `Floor` on they take floats.
    pub enum UnaryOp {
        Neg,
        Abs,
        Not,
        CountOnes,
        LeadingZeros,
        TrailingZeros,
        ReverseBits,
        Floor,
        Ceil,
        Trunc,
        Round,
        RoundEven,
        Sqrt,
        Cbrt,
        Exp,
        Exp2,
        ExpM1,
        Ln,
        Log2,
        Log10,
        Ln1p,
        Sin,
        Cos,
        Tan,
        Asin,
        Acos,
        Atan,
        Sinh,
        Cosh,
        Tanh,
        Asinh,
        Acosh,
        Atanh,
        Erf,
    }
}

impl UnaryOp {
    /// Whether the result is a `u32` count of bits.
    pub fn counts_bits(self) -> bool {
        matches!(self, Self::CountOnes | Self::LeadingZeros | Self::TrailingZeros)
    }
}

listed! {
    /// An operation on two values. Integers wrap, and an integer divided by zero is zero.
    pub enum BinaryOp {
        Add,
        Sub,
        Mul,
        /// The high half of the integers' full product.
        MulHi,
        Div,
        Rem,
        /// Of a NaN and a number, the number. So is `Max`.
        Min,
        Max,
        And,
        Or,
        Xor,
        Shl,
        Shr,
        Pow,
        Atan2,
        Hypot,
    }
}

/// A comparison. Swapping the operands gives the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum CompareOp {
    Eq,
    Ne,
    Lt,
    Le,
}

/// Where a load, a store or an atomic goes. One of width `w` covers the `w` scalars from
/// `index * w`, so it is always aligned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// The memory.
    pub memory: MemoryId,
    /// The position, of the kernel's index type.
    pub index: Value,
    /// If this `bool` is false, the access touches nothing and its results are zero.
    pub guard: Option<Value>,
}

/// What an atomic does to the scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicOp {
    /// Leaves it.
    Load,
    /// Replaces it. No result.
    Store(Value),
    /// Replaces it.
    Swap(Value),
    /// Combines it with the value by `Add`, `Min`, `Max`, `And`, `Or` or `Xor`.
    Update(BinaryOp, Value),
    /// Replaces it if its bits are the expected ones. It never fails spuriously.
    CompareSwap {
        /// What it must hold.
        expected: Value,
        /// What it then gets.
        new: Value,
    },
}

listed! {
    /// How a plane combines its units' numbers.
    pub enum Reduction {
        Sum,
        Product,
        Min,
        Max,
    }
}

/// An exchange between the units of a plane that reach it together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PlaneOp {
    /// Combines every active unit's value.
    Reduce(Reduction, Value),
    /// The `Sum` or `Product` of the active units up to and including this one.
    InclusiveScan(Reduction, Value),
    /// The `Sum` or `Product` of the active units before this one.
    ExclusiveScan(Reduction, Value),
    /// Whether the `bool` is true in every active unit.
    All(Value),
    /// Whether the `bool` is true in some active unit.
    Any(Value),
    /// Four `u32` results, low first, with a bit set for each active unit whose `bool` is true.
    Ballot(Value),
    /// True in the first active unit only.
    Elect,
    /// The value in the unit at a `u32` position below the plane's width. It is unspecified if
    /// that unit is not active.
    Shuffle {
        /// What each unit offers.
        value: Value,
        /// Whose this unit takes.
        lane: Value,
    },
}

/// Who waits for whom, and which of their writes become visible.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Barrier {
    /// The cube's units, for shared memory.
    Cube,
    /// The cube's units, for shared and global memory.
    Storage,
    /// The plane's active units, for shared memory.
    Plane,
}

listed! {
    /// A memory ordering, as Rust has it.
    pub enum Fence {
        Acquire,
        Release,
        AcqRel,
        SeqCst,
    }
}

impl Fence {
    /// Whether what the unit does next comes after the releases that its atomics have read.
    pub fn acquires(self) -> bool {
        self != Self::Release
    }

    /// Whether the unit's next atomic writes publish what it has done.
    pub fn releases(self) -> bool {
        self != Self::Acquire
    }
}

/// Where a matrix lies in shared or global memory. Its start and stride are multiples of 16
/// bytes, or of one contiguous line of the matrix if that is shorter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixAccess {
    /// The memory.
    pub memory: MemoryId,
    /// The first element's position, in scalars whatever the memory's width. Of the index type.
    pub offset: Value,
    /// Scalars from one row to the next, or one column to the next. A `u32`.
    pub stride: Value,
    /// Whether columns are contiguous, rather than rows.
    pub col_major: bool,
}

/// An operation on matrices. `Copy`, `Len`, `Get` and `Set` work on one unit's elements, and every
/// unit of a full plane runs the others together, with the same operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatrixOp {
    /// Sets every element to a value of the storage type: for an emulated `bf16`, its bits.
    Fill(MatrixId, Value),
    /// Reads the matrix from memory.
    Load(MatrixId, MatrixAccess),
    /// Writes an accumulator to memory.
    Store(MatrixId, MatrixAccess),
    /// Converts each element of an accumulator, to a matrix of the same shape, rows and columns. Both
    /// are floats, or of one type. An operand needs [`matrix_conversions`](crate::Capabilities::matrix_conversions).
    Cast {
        /// The source.
        from: MatrixId,
        /// The destination.
        to: MatrixId,
    },
    /// Gives each element the reduction of its row in an accumulator of the same type and shape, in
    /// any order. It needs [`matrix_reductions`](crate::Capabilities::matrix_reductions).
    #[allow(missing_docs)]
    ReduceRows { how: Reduction, from: MatrixId, to: MatrixId },
    /// Sets each element to the number of its row, or else of its column. It needs
    /// [`matrix_positions`](crate::Capabilities::matrix_positions).
    #[allow(missing_docs)]
    Positions { to: MatrixId, rows: bool },
    /// Copies between matrices of one role, type and shape.
    Copy {
        /// The source.
        from: MatrixId,
        /// The destination.
        to: MatrixId,
    },
    /// A `u32`: how many of the elements this unit holds. Several units may hold the same one.
    Len(MatrixId),
    /// The unit's element at a `u32` index, as `Fill` takes it.
    Get(MatrixId, Value),
    /// Replaces the unit's element at a `u32` index with the last operand.
    Set(MatrixId, Value, Value),
    /// `d = a · b + c`, where `c` and `d` have one type and may be one matrix.
    #[allow(missing_docs)]
    MulAdd { a: MatrixId, b: MatrixId, c: MatrixId, d: MatrixId },
}

/// Calls `$f` on each operand of `$op`, through whichever kind of reference `$op` is.
macro_rules! each_operand {
    ($op:expr, $f:ident, $iter:ident) => {{
        match $op {
            Op::Load(Access { index, guard, .. })
            | Op::Store(Access { index, guard, .. }, _)
            | Op::Atomic(_, Access { index, guard, .. }) => {
                $f(index);
                if let Some(guard) = guard {
                    $f(guard);
                }
            }
            _ => {}
        }
        match $op {
            Op::Unary(_, a)
            | Op::FastUnary(_, a)
            | Op::Cast(a)
            | Op::Bitcast(a)
            | Op::Set(_, a)
            | Op::Assert(a, _, None)
            | Op::If(a, ..)
            | Op::Matrix(MatrixOp::Fill(_, a) | MatrixOp::Get(_, a))
            | Op::Atomic(AtomicOp::Store(a) | AtomicOp::Swap(a) | AtomicOp::Update(_, a), _)
            | Op::Plane(
                PlaneOp::Reduce(_, a)
                | PlaneOp::InclusiveScan(_, a)
                | PlaneOp::ExclusiveScan(_, a)
                | PlaneOp::All(a)
                | PlaneOp::Any(a)
                | PlaneOp::Ballot(a),
            ) => $f(a),
            Op::Binary(_, a, b)
            | Op::FastBinary(_, a, b)
            | Op::Compare(_, a, b)
            | Op::For(_, a, b, _)
            | Op::Atomic(AtomicOp::CompareSwap { expected: a, new: b }, _)
            | Op::Plane(PlaneOp::Shuffle { value: a, lane: b })
            | Op::Matrix(
                MatrixOp::Load(_, MatrixAccess { offset: a, stride: b, .. })
                | MatrixOp::Store(_, MatrixAccess { offset: a, stride: b, .. })
                | MatrixOp::Set(_, a, b),
            ) => [a, b].into_iter().for_each($f),
            Op::Fma(a, b, c)
            | Op::Dp4a(a, b, c)
            | Op::Select(a, b, c)
            | Op::Assert(a, _, Some([b, c])) => [a, b, c].into_iter().for_each($f),
            Op::Store(_, values) | Op::Print(_, values) => values.$iter().for_each($f),
            Op::Ptx(ptx) => ptx.inputs.$iter().for_each($f),
            Op::Pipeline(op) => {
                op.places.$iter().for_each(|(_, position)| $f(position));
                op.operands.$iter().for_each($f);
            }
            Op::Builtin(_)
            | Op::Param(_)
            | Op::Get(_)
            | Op::Load(_)
            | Op::Atomic(AtomicOp::Load, _)
            | Op::Plane(PlaneOp::Elect)
            | Op::Barrier(_)
            | Op::Fence(_)
            | Op::Matrix(MatrixOp::Cast { .. } | MatrixOp::MulAdd { .. })
            | Op::Matrix(MatrixOp::Copy { .. } | MatrixOp::Len(_))
            | Op::Matrix(MatrixOp::ReduceRows { .. } | MatrixOp::Positions { .. })
            | Op::Loop(..)
            | Op::Block(..)
            | Op::Break(_) => {}
        }
    }};
}

impl Op {
    /// Calls `f` on each operand, but not on those inside nested regions.
    pub fn for_each_operand(&self, mut f: impl FnMut(Value)) {
        let mut f = |value: &Value| f(*value);
        each_operand!(self, f, iter);
    }

    /// Lets `f` replace each operand, but not those inside nested regions.
    pub fn for_each_operand_mut(&mut self, mut f: impl FnMut(&mut Value)) {
        each_operand!(&mut *self, f, iter_mut);
    }

    /// The regions nested directly in this operation.
    pub fn regions(&self) -> impl Iterator<Item = &Region> {
        let regions = match self {
            Op::If(_, then, otherwise) => [Some(then), Some(otherwise)],
            Op::Loop(_, body) | Op::For(.., body) | Op::Block(_, body) => [Some(body), None],
            _ => [None, None],
        };
        regions.into_iter().flatten()
    }

    /// The regions nested directly in this operation.
    pub fn regions_mut(&mut self) -> impl Iterator<Item = &mut Region> {
        let regions = match self {
            Op::If(_, then, otherwise) => [Some(then), Some(otherwise)],
            Op::Loop(_, body) | Op::For(.., body) | Op::Block(_, body) => [Some(body), None],
            _ => [None, None],
        };
        regions.into_iter().flatten()
    }

    /// Whether the result depends on the operands alone, with no effect.
    pub fn is_pure(&self) -> bool {
        use Op::*;
        matches!(
            self,
            Builtin(_) | Param(_) | Unary(..) | Binary(..) | Compare(..) | Fma(..) | Select(..)
        ) || matches!(self, Cast(_) | Bitcast(_) | FastUnary(..) | FastBinary(..) | Dp4a(..))
    }

    /// Whether it lets a unit see what another has stored in a buffer.
    pub fn shares_buffers(&self) -> bool {
        matches!(self, Op::Barrier(Barrier::Storage) | Op::Fence(_))
    }
}

impl Inst {
    /// Calls `f` on each instruction of `region` and of the regions nested in it, in order.
    pub fn visit<'a>(region: &'a [Inst], f: &mut impl FnMut(&'a Inst)) {
        for inst in region {
            f(inst);
            inst.op.regions().for_each(|nested| Self::visit(nested, f));
        }
    }
}
