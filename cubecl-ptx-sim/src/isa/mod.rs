//! The instruction set.
//!
//! Each instruction has one function, which reads its modifiers and operands once and returns a
//! closure that does the work. A modifier or operand that the function leaves unread is an
//! error, so nothing is silently ignored.

mod atomic;
mod barrier;
mod bits;
mod bulk;
mod collective;
mod compare;
mod control;
mod convert;
mod copy;
mod decoder;
mod float;
mod fragment;
mod integer;
mod mbarrier;
mod memory;
mod mma;
mod wgmma;

use crate::fault::{Result, bail};
use crate::kernel::{Action, Flow, Label, Reach};
use crate::machine::{ALL_LANES, Context, Mask, Reg, lanes_of};
use crate::ptx::Builder;
use crate::ptx::syntax::Statement;
use decoder::Decoder;

pub struct Decoded {
    pub action: Action,
    pub registers: Vec<Reg>,
    pub reach: Reach,
    pub jumps: Vec<Label>,
    pub falls_through: bool,
}

impl Decoded {
    pub fn new(action: Action) -> Self {
        Self {
            action,
            registers: Vec::new(),
            reach: Reach::None,
            jumps: Vec::new(),
            falls_through: true,
        }
    }
}

type Decode = fn(&mut Decoder) -> Result<Action>;

/// The oldest target that has the instruction, and its decoder.
fn lookup(name: &str, is_float: bool) -> Option<(u32, Decode)> {
    Some(match name {
        "add" | "sub" | "mul" | "fma" | "mad" | "div" | "rcp" | "sqrt" if is_float => {
            (0, float::arithmetic)
        }
        "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" => (0, float::approximate),
        "abs" | "neg" | "copysign" if is_float => (0, float::sign),
        "min" | "max" if is_float => (0, float::extreme),
        "testp" => (0, float::test),
        "add" | "sub" | "addc" | "subc" => (0, integer::add),
        "mul" | "mad" | "madc" | "mul24" | "mad24" => (0, integer::multiply),
        "div" | "rem" | "abs" | "neg" | "min" | "max" | "sad" => (0, integer::other),
        "dp4a" | "dp2a" => (0, integer::dot),
        "and" | "or" | "xor" | "not" | "cnot" | "lop3" => (0, bits::logic),
        "shl" | "shr" => (0, bits::shift),
        "shf" => (0, bits::funnel_shift),
        "popc" | "clz" | "brev" | "bfind" => (0, bits::count),
        "bfe" | "bfi" => (0, bits::field),
        "prmt" => (0, bits::permute),
        "setp" | "set" => (0, compare::compare),
        "selp" | "slct" => (0, compare::select),
        "cvt" => (0, convert::convert),
        "mov" => (0, convert::mov),
        "ld" | "ldu" => (0, memory::load),
        "st" => (0, memory::store),
        "cvta" => (0, memory::convert_address),
        "isspacep" => (0, memory::is_in_space),
        "mapa" => (90, memory::map_to_rank),
        "prefetch" | "prefetchu" => (0, memory::prefetch),
        "atom" | "red" => (0, atomic::atomic),
        "bra" => (0, control::branch),
        "brx.idx" => (0, control::indexed_branch),
        "ret" | "exit" | "trap" => (0, control::leave),
        "nanosleep" => (0, control::sleep),
        "shfl.sync" => (0, collective::shuffle),
        "vote.sync" => (0, collective::vote),
        "match" => (0, collective::matching),
        "redux.sync" => (80, collective::reduce),
        "elect.sync" => (90, collective::elect),
        "activemask" => (0, collective::active_mask),
        "bar" | "barrier" => (0, barrier::named),
        "bar.warp.sync" => (0, barrier::warp),
        "barrier.cluster" => (90, barrier::cluster),
        "griddepcontrol" => (90, barrier::grid_dependency),
        "fence" | "membar" => (0, barrier::fence),
        "mbarrier.init" | "mbarrier.inval" => (80, mbarrier::init),
        "mbarrier.arrive" => (80, mbarrier::arrive),
        "mbarrier.expect_tx" | "mbarrier.complete_tx" => (90, mbarrier::count_bytes),
        "mbarrier.test_wait" => (80, mbarrier::wait),
        "mbarrier.try_wait" => (90, mbarrier::wait),
        "cp.async" => (80, copy::copy),
        "cp.async.commit_group" | "cp.async.wait_group" | "cp.async.wait_all" => (80, copy::group),
        "cp.async.mbarrier.arrive" => (80, copy::arrive),
        "cp.async.bulk" | "cp.reduce.async.bulk" => (90, bulk::copy),
        "cp.async.bulk.commit_group" => (90, bulk::commit),
        "cp.async.bulk.wait_group" => (90, bulk::wait),
        "ldmatrix.sync.aligned" => (75, mma::move_matrices),
        "stmatrix.sync.aligned" => (90, mma::move_matrices),
        "movmatrix.sync.aligned" => (75, mma::transpose),
        "mma.sync.aligned" => (75, mma::multiply),
        "wgmma.mma_async.sync.aligned" => (90, wgmma::multiply),
        "wgmma.fence.sync.aligned" => (90, wgmma::fence),
        "wgmma.commit_group.sync.aligned" => (90, wgmma::commit),
        "wgmma.wait_group.sync.aligned" => (90, wgmma::wait),
        "setmaxnreg" => (90, wgmma::set_register_limit),
        _ => return None,
    })
}

/// The steps of `statement`: one for each operand like `!p` or `name+4`, then the instruction.
pub fn decode<'a>(builder: &mut Builder<'a>, statement: &'a Statement<'a>) -> Result<Vec<Decoded>> {
    let opcode = statement.opcode;
    let last = opcode.rsplit('.').next().and_then(crate::number::Type::named);
    let is_float = last.is_some_and(|ty| ty.format().is_some());
    // The longest known prefix is the name, and the rest are modifiers.
    let mut ends = [opcode.len()].into_iter().chain(opcode.rmatch_indices('.').map(|(at, _)| at));
    let Some((end, (oldest, decode))) =
        ends.find_map(|end| Some((end, lookup(&opcode[..end], is_float)?)))
    else {
        bail!(InvalidPtx, "unknown instruction `{opcode}`");
    };
    let mut decoder = Decoder::new(builder, statement, end);
    decoder.require(oldest)?;
    let action = decode(&mut decoder)?;
    let mut steps = decoder.finish(action)?;
    if let Some(last) = steps.last_mut() {
        last.reach = reach(opcode);
    }
    Ok(steps)
}

fn reach(opcode: &str) -> Reach {
    let has = |word: &str| opcode.split('.').any(|part| part.split("::").next() == Some(word));
    let is_elsewhere = ["shared", "local", "param", "const"].into_iter().any(has);
    match opcode.split('.').next() {
        Some("ld") if has("nc") => Reach::Noncoherent,
        Some("ldu") => Reach::Noncoherent,
        Some("ld" | "st" | "atom" | "red") if !is_elsewhere => Reach::Global,
        Some("cp") if has("global") => Reach::Global,
        _ => Reach::None,
    }
}

fn action(
    run: impl Fn(&mut Context, Mask) -> Result<Flow> + Send + Sync + 'static,
) -> Result<Action> {
    Ok(Box::new(run))
}

/// An instruction that sets `target` to a function of `sources`, in each lane by itself.
fn lanewise<const N: usize>(
    target: Reg,
    sources: [Reg; N],
    f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
) -> Result<Action> {
    action(move |cx, lanes| {
        let warp = &mut *cx.warp;
        if lanes == ALL_LANES {
            let rows = sources.map(|source| &warp[source]);
            let mut results = [0; 32];
            for (lane, result) in results.iter_mut().enumerate() {
                *result = f(std::array::from_fn(|source| rows[source][lane]));
            }
            warp[target] = results;
        } else {
            for lane in lanes_of(lanes) {
                warp[target][lane] = f(std::array::from_fn(|source| warp[sources[source]][lane]));
            }
        }
        Ok(Flow::Next)
    })
}

/// As [`lanewise`], with two results.
fn lanewise_pair<const N: usize>(
    targets: [Reg; 2],
    sources: [Reg; N],
    f: impl Fn([u64; N]) -> [u64; 2] + Send + Sync + 'static,
) -> Result<Action> {
    action(move |cx, lanes| {
        for lane in lanes_of(lanes) {
            let [first, second] = f(sources.map(|source| cx.warp[source][lane]));
            cx.warp[targets[0]][lane] = first;
            cx.warp[targets[1]][lane] = second;
        }
        Ok(Flow::Next)
    })
}
