//! Asynchronous copies, barriers, tensor maps and clusters, as PTX.

use super::text::{emit, list};
use super::{Emitted, Generator, unsupported};
use crate::arch::Arch;
use cubecl_ir::{Inst, MatrixOp, MemoryId, Op, PipelineOp, Results, Step, Value, WARPGROUP_UNITS};

/// The name of a tensor map among the entry point's arguments.
pub(crate) fn map_name(map: u32) -> String {
    format!("tensor_map_{map}")
}

/// An operand of an `asm` statement.
struct Input {
    constraint: char,
    ty: &'static str,
    value: String,
}

impl Input {
    fn new(constraint: char, ty: &'static str, value: String) -> Self {
        Self { constraint, ty, value }
    }

    fn word(value: String) -> Self {
        Self::new('r', "u32", value)
    }
}

impl Generator<'_> {
    pub(super) fn pipeline(&mut self, op: &PipelineOp, results: Results, active: &str) -> Emitted {
        if self.stop_step(op, active) {
            return Ok(());
        }
        if let Some(accumulator) = op.accumulator {
            return self.warpgroup(op, accumulator, results);
        }
        let width = if let Step::Copy(width) = op.step { width as usize } else { 1 };
        let mut inputs: Vec<Input> = match op.step {
            Step::Copy(_) => Vec::new(),
            _ => op.places.iter().map(|&(memory, at)| self.shared_input(memory, at)).collect(),
        };
        inputs.extend(op.operands.iter().map(|&value| Input::word(self.operand(value))));
        let coordinates = |first: usize| {
            let rank = op.operands.len();
            (rank, list((first..first + rank).map(|place| format!("%{place}"))))
        };
        let map_input = |map| Input::new('l', "const TensorMap*", format!("&{}", map_name(map)));
        let (name, ptx): (String, String) = match (op.step, &op.places[..]) {
            (Step::Copy(_), &[(to, at), (from, index)]) => {
                let (bytes, wanted) = (width * self.kernel[to].elem.size(), inputs.remove(0).value);
                let target = self.item_address(to, at, width);
                let (buffer, index) = (self.memory(from), self.operand(index));
                // A copy that fills with zeros reads nothing, so its address need not be valid.
                inputs = vec![
                    Input::word(target),
                    Input::new(
                        'l',
                        "const void*",
                        format!("(const u8*){buffer} + u64({index}) * {bytes}"),
                    ),
                    Input::word(format!("{wanted} ? {bytes} : 0")),
                ];
                // A whole vector is seldom read twice, so it bypasses the L1 cache.
                let cache = if bytes == 16 { "cg" } else { "ca" };
                let ptx =
                    format!("cp.async.{cache}.shared.global.L2::128B [%0], [%1], {bytes}, %2;");
                (format!("copy_{bytes}_bytes"), ptx)
            }
            (Step::CommitCopies, _) => ("commit_copies".into(), "cp.async.commit_group;".into()),
            (Step::WaitCopies(n), _) => {
                (format!("wait_copies_{n}"), format!("cp.async.wait_group {n};"))
            }
            (Step::InitBarrier, _) => {
                let cluster = self.kernel.cluster > 1;
                let fence = if cluster { " fence.mbarrier_init.release.cluster;" } else { "" };
                let ptx = format!("mbarrier.init.shared::cta.b64 [%0], %1;{fence} {PROXY_FENCE}");
                ("init_barrier".into(), ptx)
            }
            (Step::Arrive, _) => {
                ("arrive".into(), "mbarrier.arrive.shared::cta.b64 _, [%0];".into())
            }
            (Step::ArriveExpecting, _) => {
                let ptx = "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;";
                ("arrive_expecting".into(), ptx.into())
            }
            (Step::ArriveInCube, _) => {
                let ptx = "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; \
                           mbarrier.arrive.shared::cluster.b64 _, [remote]; }";
                ("arrive_in_cube".into(), ptx.into())
            }
            (Step::WaitPhase, _) => {
                // The braces give the label a scope of its own wherever this is inlined.
                let ptx = "{ .reg .pred over; again: \
                           mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1; @!over bra again; }";
                ("wait_phase".into(), ptx.into())
            }
            (Step::TryPhase, _) => {
                let body = "u32 over;
                    asm volatile(\"{ .reg .pred over; \
                    mbarrier.try_wait.parity.shared::cta.b64 over, [%1], %2, %3; \
                    selp.u32 %0, 1, 0, over; }\"
                    : \"=r\"(over) : \"r\"(a), \"r\"(b), \"r\"(c) : \"memory\");
                    return over;";
                self.prelude.function("bool", "try_phase", "u32 a, u32 b, u32 c", body);
                let arguments = list(inputs.into_iter().map(|input| input.value));
                self.define(results.first, &format!("try_phase({arguments})"));
                return Ok(());
            }
            (Step::TmaLoad { map, multicast }, _) => {
                let (rank, coordinates) = coordinates(2);
                inputs.push(map_input(map));
                let mut parts = ["", "", ""].map(String::from);
                if multicast {
                    inputs.push(Input::new(
                        'h',
                        "u16",
                        ((1u32 << self.kernel.cluster) - 1).to_string(),
                    ));
                    parts = [
                        "_multicast".into(),
                        ".multicast::cluster".into(),
                        format!(", %{}", rank + 3),
                    ];
                }
                let [suffix, modifier, mask] = parts;
                // For a tile that might go to another cube, ptxas has sm_120 call a routine. Hopper's
                // NVRTC may predate the other form.
                let is_own = !multicast && self.arch >= Arch::BLACKWELL;
                let space = if is_own { "cta" } else { "cluster" };
                let ptx = format!(
                    "cp.async.bulk.tensor.{rank}d.shared::{space}.global.mbarrier::complete_tx::bytes\
                     {modifier} [%0], [%{}, {{{coordinates}}}], [%1]{mask};",
                    rank + 2
                );
                (format!("load_tile_{rank}d{suffix}"), ptx)
            }
            (Step::TmaStore(map), _) => {
                let (rank, coordinates) = coordinates(1);
                inputs.push(map_input(map));
                let ptx = format!(
                    "cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group [%{}, {{{coordinates}}}], [%0];",
                    rank + 1
                );
                (format!("store_tile_{rank}d"), ptx)
            }
            (Step::CommitStores, _) => {
                ("commit_stores".into(), "cp.async.bulk.commit_group;".into())
            }
            (Step::WaitStores(n), _) => {
                (format!("wait_stores_{n}"), format!("cp.async.bulk.wait_group.read {n};"))
            }
            (Step::ProxyFence, _) => ("proxy_fence".into(), PROXY_FENCE.into()),
            (Step::SyncCluster, _) if self.only_barriers_precede(op) => {
                let ptx = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;";
                ("sync_cluster_barriers".into(), ptx.into())
            }
            (Step::SyncCluster, _) => ("sync_cluster".into(), SYNC_CLUSTER.into()),
            (Step::SyncWarpgroup, _) => {
                inputs.push(Input::word(self.warpgroup_barrier()));
                ("sync_warpgroup".into(), format!("bar.sync %0, {WARPGROUP_UNITS};"))
            }
            (Step::ReleaseRegisters(n), _) => {
                (format!("release_registers_{n}"), format!("setmaxnreg.dec.sync.aligned.u32 {n};"))
            }
            (Step::AcquireRegisters(n), _) => {
                (format!("acquire_registers_{n}"), format!("setmaxnreg.inc.sync.aligned.u32 {n};"))
            }
            (step, _) => return unsupported(format_args!("{step:?} with these operands")),
        };
        self.call_asm(&name, &ptx, &inputs);
        Ok(())
    }

    /// Whether a cluster's `sync` has nothing to publish but new mbarriers, which have their own fence. Any other
    /// needs one for the whole device, which takes half a microsecond.
    fn only_barriers_precede(&self, sync: &PipelineOp) -> bool {
        let is_it = |inst: &Inst| matches!(&inst.op, Op::Pipeline(op) if std::ptr::eq::<PipelineOp>(&**op, sync));
        let Some(position) = self.kernel.body.iter().position(is_it) else { return false };
        let mut is_quiet = true;
        Inst::visit(&self.kernel.body[..position], &mut |Inst { op, .. }| {
            is_quiet &= match op {
                Op::Pipeline(op) => op.step == Step::InitBarrier,
                Op::If(..) | Op::Get(_) | Op::Set(..) | Op::Plane(_) => true,
                Op::Matrix(op) => matches!(op, MatrixOp::Fill(..)),
                op => op.is_pure(),
            };
        });
        is_quiet
    }

    /// The number of the warpgroup's named barrier. Barrier 0 is the cube's.
    pub(super) fn warpgroup_barrier(&mut self) -> String {
        format!("1 + {} / {WARPGROUP_UNITS}", self.unit_pos())
    }

    /// Calls a function that is `ptx` alone.
    fn call_asm(&mut self, name: &str, ptx: &str, inputs: &[Input]) {
        let named = || inputs.iter().zip('a'..);
        let params = list(named().map(|(input, name)| format!("{} {name}", input.ty)));
        let bound = list(named().map(|(input, name)| format!("\"{}\"({name})", input.constraint)));
        let body = format!("asm volatile(\"{ptx}\"\n:: {bound} : \"memory\");");
        self.prelude.function("void", name, &params, &body);
        emit!(self.body, "{name}({});", list(inputs.iter().map(|input| input.value.clone())));
    }

    /// The address of a barrier or a tile. The hardware swizzles within a tile by itself.
    fn shared_input(&mut self, memory: MemoryId, offset: Value) -> Input {
        let pointer = format!("{} + {}", self.memory(memory), self.operand(offset));
        Input::word(self.shared_address(&pointer))
    }

    pub(super) fn shared_address(&mut self, pointer: &str) -> String {
        let body = "return u32(__cvta_generic_to_shared(p));";
        self.prelude.function("u32", "shared_address", "const void* p", body);
        format!("shared_address({pointer})")
    }
}

pub(crate) const SYNC_CLUSTER: &str = "barrier.cluster.arrive; barrier.cluster.wait;";
const PROXY_FENCE: &str = "fence.proxy.async.shared::cta;";
