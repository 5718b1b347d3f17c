//! Decodes asynchronous copies, mbarriers, TMA and warpgroup operations.

use super::{Decoded, Decoder};
use crate::check::{Site, Touch};
use crate::program::*;
use crate::registers::Reg;
use cubecl_ir::{
    self as ir, Elem, Location, MatrixId, MemoryId, PipelineOp, Space, Value, WARPGROUP_ROWS,
};

/// A memory and a position in it.
type Place = (MemoryId, Value);

impl Decoder<'_> {
    pub(super) fn pipeline(
        &mut self,
        op: &PipelineOp,
        results: &[Reg],
        location: Location,
    ) -> Decoded<Step> {
        Ok(match (op.step, &op.places[..], &op.operands[..]) {
            (ir::Step::Copy(width), &[to, from], &[wanted]) => {
                let access = |(memory, index), guard| ir::Access { memory, index, guard };
                Step::Copy(Box::new(Transfer {
                    to: self.access(access(to, None), Touch::Copy, location)?,
                    from: self.access(access(from, Some(wanted)), Touch::Load, location)?,
                    width: width as usize,
                }))
            }
            (ir::Step::CommitCopies, ..) => Step::CommitCopies,
            (ir::Step::WaitCopies(pending), ..) => Step::WaitCopies(pending),
            _ => {
                let step = self.pipeline_step(op, results, location)?;
                self.program.has_pipeline = true;
                self.program.has_waits |= matches!(step, PipelineStep::Wait(..));
                Step::Pipeline(Box::new(step), location)
            }
        })
    }

    fn pipeline_step(
        &mut self,
        op: &PipelineOp,
        results: &[Reg],
        line: Location,
    ) -> Decoded<PipelineStep> {
        use ir::Step::*;
        Ok(match (op.step, &op.places[..], &op.operands[..], results) {
            (InitBarrier, &[barrier], &[count], _) => {
                PipelineStep::Init(self.shared(barrier, Touch::Init, line)?, self.operand(count)?)
            }
            (Arrive | ArriveExpecting, &[barrier], bytes, _) => PipelineStep::Arrive(
                self.shared(barrier, Touch::Mbarrier, line)?,
                bytes.first().map(|&bytes| self.operand(bytes)).transpose()?,
            ),
            (WaitPhase, &[barrier], &[parity], _) => PipelineStep::Wait(
                self.shared(barrier, Touch::Mbarrier, line)?,
                self.operand(parity)?,
            ),
            (TmaLoad { map, multicast: false }, &[tile, barrier], origin, _) => {
                PipelineStep::TmaLoad(
                    self.tma(map, tile, origin, [Touch::Store, Touch::Load], line)?,
                    self.shared(barrier, Touch::Mbarrier, line)?,
                )
            }
            (TmaStore(map), &[tile], origin, _) => PipelineStep::TmaStore(self.tma(
                map,
                tile,
                origin,
                [Touch::Load, Touch::Store],
                line,
            )?),
            (CommitStores, ..) => PipelineStep::CommitStores,
            (WaitStores(pending), ..) => PipelineStep::WaitStores(pending),
            (ProxyFence, ..) => PipelineStep::ProxyFence,
            (GetAccumulator(index), _, _, &[result]) => self.element(op, index, result, false)?,
            (SetAccumulator(index), _, &[value], _) => {
                let value = self.operand(value)?;
                self.element(op, index, value, true)?
            }
            _ => PipelineStep::Warpgroup(self.warpgroup_step(op, line)?),
        })
    }

    fn warpgroup_step(&mut self, op: &PipelineOp, line: Location) -> Decoded<WarpgroupStep> {
        let step = match (op.step, &op.places[..]) {
            (ir::Step::SyncWarpgroup, _) => WarpgroupStep::Sync,
            (ir::Step::ReleaseRegisters(_) | ir::Step::AcquireRegisters(_), _) => {
                WarpgroupStep::TradeRegisters
            }
            (ir::Step::WgmmaFence, _) => WarpgroupStep::Fence(self.accumulator(op)?),
            (ir::Step::Wgmma { input, slabs }, &[.., rhs]) => WarpgroupStep::Wgmma(Wgmma {
                accumulator: self.accumulator(op)?,
                input,
                lhs: match op.lhs {
                    Some(fragment) => LeftOperand::Fragment(fragment),
                    None => LeftOperand::Shared(self.wgmma_operand(
                        op.places[0],
                        slabs[0],
                        input,
                        line,
                    )?),
                },
                rhs: self.wgmma_operand(rhs, slabs[1], input, line)?,
                accumulates: self.operand(*op.operands.first().ok_or("a wgmma has no scale-d")?)?,
            }),
            (ir::Step::WgmmaCommit, _) => WarpgroupStep::Commit,
            (ir::Step::WgmmaWait(pending), _) => WarpgroupStep::Wait(pending),
            (step, _) => return Err(format!("the interpreter has no {step:?}")),
        };
        match self.program.plane_width {
            32 => Ok(step),
            width => Err(format!("a warpgroup needs planes of 32 units, not {width}")),
        }
    }

    fn shared(&mut self, (memory, index): Place, touch: Touch, line: Location) -> Decoded<Access> {
        if !matches!(self.kernel[memory].space, Space::Shared(_)) {
            return Err(format!("{memory} is not shared memory, as {line} needs"));
        }
        self.access(ir::Access { memory, index, guard: None }, touch, line)
    }

    fn require_size(&self, memory: MemoryId, elem: Elem) -> Decoded<()> {
        match self.kernel[memory].elem {
            held if held.size() == elem.size() => Ok(()),
            held => Err(format!("{memory} holds {held}, and is accessed as {elem}")),
        }
    }

    fn tma(
        &mut self,
        map: u32,
        tile: Place,
        origin: &[Value],
        [shared_touch, global_touch]: [Touch; 2],
        location: Location,
    ) -> Decoded<Tma> {
        let kernel = self.kernel;
        let is_valid = |map: &&ir::TensorMap| {
            let words = 2 + 4 * map.tile.len();
            (1..=5).contains(&origin.len())
                && map.tile.len() == origin.len()
                && map.tile.iter().all(|side| (1..=256).contains(side))
                && map.first_word as usize + words <= kernel.param_words as usize
        };
        let map = (kernel.tensor_maps.get(map as usize).filter(is_valid))
            .ok_or_else(|| format!("the tensor map at {location} is not valid"))?;
        let is_tensor = |memory: &ir::Memory| matches!(memory.space, Space::Global { binding, .. } if binding == map.binding);
        let global = (kernel.memories.iter().position(is_tensor))
            .ok_or_else(|| format!("the tensor map at {location} has no buffer"))?;
        let global_id = MemoryId(global as u32);
        self.require_size(global_id, map.elem)?;
        self.require_size(tile.0, map.elem)?;
        Ok(Tma {
            map: map.clone(),
            shared: self.shared(tile, shared_touch, location)?,
            global,
            global_site: self.site(global_id, Site { touch: global_touch, location })?,
            origin: origin.iter().map(|&value| self.operand(value)).collect::<Decoded<_>>()?,
        })
    }

    fn accumulator(&self, op: &PipelineOp) -> Decoded<MatrixId> {
        let is_valid = |id: &MatrixId| {
            let shape = self.kernel.matrices.get(id.index()).map(ir::Matrix::rows_and_columns);
            matches!(shape, Some((WARPGROUP_ROWS, n @ 8..=256)) if n.is_multiple_of(8))
        };
        op.accumulator
            .filter(is_valid)
            .ok_or_else(|| format!("{:?} has no valid accumulator", op.step))
    }

    fn element(
        &self,
        op: &PipelineOp,
        index: u32,
        register: Reg,
        writes: bool,
    ) -> Decoded<PipelineStep> {
        let matrix = self.accumulator(op)?;
        if index >= self.kernel[matrix].shape[1] / 2 {
            return Err(format!("{:?} is out of range", op.step));
        }
        Ok(PipelineStep::Element(AccumulatorElement { matrix, index, register, writes }))
    }

    fn wgmma_operand(
        &mut self,
        start: Place,
        slab_bytes: Option<u32>,
        input: Elem,
        location: Location,
    ) -> Decoded<Operand> {
        self.require_size(start.0, input)?;
        let scalars = |bytes: u32| bytes as usize / input.size();
        let line = scalars(self.kernel[start.0].swizzle);
        if line == 0 {
            return Err(format!("an operand of the wgmma at {location} is not swizzled"));
        }
        Ok(Operand {
            start: self.shared(start, Touch::Load, location)?,
            line,
            slab: slab_bytes.map(scalars),
        })
    }
}
