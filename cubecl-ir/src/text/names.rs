//! What operations are called. The parser learns its names from the printer's.

use crate::*;
use rustc_hash::FxHashMap;
use std::fmt::Debug;
use std::sync::LazyLock;

/// The name of an enum's variant as Rust spells a method: `CountOnes` is `count_ones`.
pub(super) fn method_name(variant: impl Debug) -> String {
    let mut name = String::new();
    for letter in format!("{variant:?}").chars().take_while(char::is_ascii_alphanumeric) {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

/// The name of an operation, without its operands.
pub(crate) fn function_name(op: &Op) -> String {
    match *op {
        Op::Builtin(builtin @ (Builtin::UnitPos(axis) | Builtin::CubePos(axis))) => {
            format!("{}_{axis:?}", method_name(builtin).to_uppercase())
        }
        Op::Builtin(builtin) => method_name(builtin).to_uppercase(),
        Op::Unary(op, _) => method_name(op),
        Op::Binary(op, ..) => method_name(op),
        Op::FastUnary(op, _) => format!("fast_{}", method_name(op)),
        Op::FastBinary(op, ..) => format!("fast_{}", method_name(op)),
        Op::Compare(op, ..) => method_name(op),
        Op::Atomic(AtomicOp::Update(op, _), _) => format!("atomic_{}", method_name(op)),
        Op::Atomic(op, _) => format!("atomic_{}", method_name(op)),
        Op::Barrier(barrier) => format!("sync_{}", method_name(barrier)),
        Op::Fence(fence) => format!("fence_{}", method_name(fence)),
        Op::Plane(
            op @ (PlaneOp::Reduce(how, _)
            | PlaneOp::InclusiveScan(how, _)
            | PlaneOp::ExclusiveScan(how, _)),
        ) => format!("plane_{}_{}", method_name(op), method_name(how)),
        Op::Plane(op) => format!("plane_{}", method_name(op)),
        _ => method_name(op),
    }
}

/// The operation that [`function_name`] calls `name`, whose operands are yet to be filled in.
pub(super) fn function(name: &str) -> Option<Op> {
    static FUNCTIONS: LazyLock<FxHashMap<String, Op>> =
        LazyLock::new(|| functions().into_iter().map(|op| (function_name(&op), op)).collect());
    FUNCTIONS.get(name).cloned()
}

/// One of each operation that its name and its operands describe in full.
fn functions() -> Vec<Op> {
    use {AtomicOp::*, Builtin::*, CompareOp::*, PlaneOp::*};
    let x = Value(0);
    let atomic = |op| Op::Atomic(op, Access { memory: MemoryId(0), index: x, guard: None });
    let mut ops =
        vec![Op::Fma(x, x, x), Op::Dp4a(x, x, x), Op::Select(x, x, x), Op::Cast(x), Op::Bitcast(x)];
    ops.extend([PlaneDim, PlanePos, UnitPosPlane].map(Op::Builtin));
    ops.extend([Eq, Ne, Lt, Le].map(|op| Op::Compare(op, x, x)));
    ops.extend([Load, Store(x), Swap(x), CompareSwap { expected: x, new: x }].map(atomic));
    ops.extend([All(x), Any(x), Ballot(x), Elect, Shuffle { value: x, lane: x }].map(Op::Plane));
    ops.extend([Barrier::Cube, Barrier::Storage, Barrier::Plane].map(Op::Barrier));
    ops.extend(Fence::ALL.iter().copied().map(Op::Fence));
    for axis in Axis::ALL {
        ops.extend([UnitPos(axis), CubePos(axis)].map(Op::Builtin));
    }
    for &op in UnaryOp::ALL {
        ops.extend([Op::Unary(op, x), Op::FastUnary(op, x)]);
    }
    for &op in BinaryOp::ALL {
        ops.extend([Op::Binary(op, x, x), Op::FastBinary(op, x, x), atomic(Update(op, x))]);
    }
    for &how in Reduction::ALL {
        ops.extend([Reduce(how, x), InclusiveScan(how, x), ExclusiveScan(how, x)].map(Op::Plane));
    }
    ops
}

pub(super) fn elem(name: &str) -> Option<Elem> {
    Elem::VALUES
        .iter()
        .copied()
        .chain([Elem::TF32, Elem::I128, Elem::U128])
        .find(|elem| elem.name() == name)
}

/// A pipeline step's name, with its immediates in angle brackets.
pub(super) fn step_name(step: Step) -> String {
    use Step::*;
    let immediates = match step {
        Copy(n) | WaitCopies(n) | TmaStore(n) | WaitStores(n) | WgmmaWait(n) => n.to_string(),
        ReleaseRegisters(n) | AcquireRegisters(n) => n.to_string(),
        GetAccumulator(n) | SetAccumulator(n) => n.to_string(),
        TmaLoad { map, multicast: false } => map.to_string(),
        TmaLoad { map, multicast: true } => format!("{map}, multicast"),
        Wgmma { input, slabs } => {
            let [a, b] = slabs.map(|slab| slab.map_or("k_major".into(), |bytes| bytes.to_string()));
            format!("{input}, {a}, {b}")
        }
        CommitCopies | InitBarrier | Arrive | ArriveExpecting | ArriveInCube | WaitPhase
        | TryPhase | CommitStores | ProxyFence | SyncCluster | SyncWarpgroup | Stop
        | WgmmaFence | WgmmaCommit => return method_name(step),
    };
    format!("{}<{immediates}>", method_name(step))
}

/// The inverse of [`step_name`].
pub(super) fn step(name: &str, immediates: &[&str]) -> Option<Step> {
    use Step::*;
    let slab =
        |word: &str| if word == "k_major" { Some(None) } else { word.parse().ok().map(Some) };
    let candidates: &[Step] = match *immediates {
        [] => &[
            CommitCopies,
            InitBarrier,
            Arrive,
            ArriveExpecting,
            ArriveInCube,
            WaitPhase,
            TryPhase,
            CommitStores,
            ProxyFence,
            SyncCluster,
            SyncWarpgroup,
            Stop,
            WgmmaFence,
            WgmmaCommit,
        ],
        [number] => {
            let number = number.parse().ok()?;
            &[
                Copy,
                WaitCopies,
                |map| TmaLoad { map, multicast: false },
                TmaStore,
                WaitStores,
                ReleaseRegisters,
                AcquireRegisters,
                GetAccumulator,
                SetAccumulator,
                WgmmaWait,
            ]
            .map(|step| step(number))
        }
        [map, "multicast"] => &[TmaLoad { map: map.parse().ok()?, multicast: true }],
        [input, a, b] => &[Wgmma { input: elem(input)?, slabs: [slab(a)?, slab(b)?] }],
        _ => &[],
    };
    candidates.iter().copied().find(|step| method_name(step) == name)
}
