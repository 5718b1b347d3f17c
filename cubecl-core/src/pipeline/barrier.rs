//! Barriers whose arrival and waiting are separate.

use super::{Cluster, Spot, emit};
use crate::intrinsic;
use crate::prelude::*;
use crate::slice::{SliceItem, check};
use crate::trace::{Address, Footprint, Parts, Scope, Traced, Walk};
use cubecl_ir::{BinaryOp, CompareOp, Step, Value};

/// The hardware counts arrivals and bytes in 20 bits.
const MAX_COUNT: u32 = (1 << 20) - 1;

/// An mbarrier: a barrier in shared memory, as in `Shared::<[Barrier]>::new_slice(n)`. Needs `barriers`.
///
/// It goes through *phases*, numbered from 0. One ends when it has had all its arrivals and all the
/// bytes that they expected, and then the next begins.
#[doc(alias = "mbarrier")]
pub struct Barrier(());

/// The expanded form of a [`Barrier`].
pub struct BarrierExpand(Address);

crate::expands_to!([] Barrier => BarrierExpand, Expanded {
    fn footprint(_: &[crate::Elem]) -> Option<Footprint> {
        Some(Footprint::of_barrier())
    }

    fn assemble(parts: &mut Parts<'_>) -> Option<Self> {
        parts.address().map(Self)
    }
});

impl SliceItem for Barrier {
    type Primitive = u64;
}

impl Traced for BarrierExpand {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        Self(walk.address(&self.0, &other.0))
    }
}

impl BarrierExpand {
    pub(super) fn spot(&self, scope: &Scope) -> Option<Spot> {
        Spot::item(self.0, "a barrier", scope)
    }

    /// Emits `step`. An operand out of range faults with `cause` and becomes the least, since
    /// skipping the step would leave units waiting.
    fn emit(
        &self,
        step: Step,
        operand: Value,
        [least, most]: [u32; 2],
        cause: &'static str,
        scope: &Scope,
    ) -> Option<()> {
        let spot = self.spot(scope)?;
        let (least, within) = scope.build(|b| {
            let (least, spread) = (b.constant(least), b.constant(most - least));
            let above = b.binary(BinaryOp::Sub, operand, least);
            (least, b.compare(CompareOp::Le, above, spread))
        });
        let within = check(within, cause, scope);
        emit(step, &[spot], &[scope.build(|b| b.select(within, operand, least))], scope);
        Some(())
    }
}

#[cube]
impl Barrier {
    /// Sets the arrivals that each phase takes. One unit calls this, and the cube or the cluster
    /// synchronises before any other use.
    pub fn init(&self, arrivals: u32) {
        intrinsic!(|scope| {
            let cause = "a barrier takes 1 to 1,048,575 arrivals";
            self.emit(Step::InitBarrier, arrivals.value(scope), [1, MAX_COUNT], cause, scope)?
        })
    }

    /// Arrives.
    pub fn arrive(&self) {
        intrinsic!(|scope| emit(Step::Arrive, &[self.spot(scope)?], &[], scope))
    }

    /// Arrives, and makes the phase wait for `bytes` of tile loads too.
    pub fn arrive_expecting(&self, bytes: u32) {
        intrinsic!(|scope| {
            let cause = "a barrier expects at most 1,048,575 bytes";
            self.emit(Step::ArriveExpecting, bytes.value(scope), [0, MAX_COUNT], cause, scope)?
        })
    }

    /// Arrives at this barrier's counterpart in another cube of the cluster, or in this one. That
    /// cube must not end first.
    pub fn arrive_in(&self, cluster: &Cluster, cube: u32) {
        intrinsic!(|scope| {
            let (cause, last) = ("the cluster has no such cube", cluster.cubes - 1);
            self.emit(Step::ArriveInCube, cube.value(scope), [0, last], cause, scope)?
        })
    }

    /// Waits for the end of a phase, which is the current one or the one before: only its parity
    /// counts. A new barrier lets `wait(1)` through, and holds `wait(0)`.
    pub fn wait(&self, phase: u32) {
        intrinsic!(|scope| {
            let (phase, spot) = (phase.value(scope), self.spot(scope)?);
            let parity = scope.build(|b| {
                let one = b.constant(1_u32);
                b.binary(BinaryOp::And, phase, one)
            });
            emit(Step::WaitPhase, &[spot], &[parity], scope)
        })
    }
}
