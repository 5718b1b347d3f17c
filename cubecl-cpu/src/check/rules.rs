//! The context in which one instruction's accesses are checked, and the words of their faults.

use super::actor::Kind;
use super::{Actor, Fault, Order, SiteId, Stamp, Touch};
use crate::program::{Array, Program};

/// The time of a `copy_async`'s accesses until its unit waits. It precedes nothing, even in that unit.
pub(crate) const IN_FLIGHT: u32 = u32::MAX;

/// What two cubes lack, in a kernel that tries to order them.
const UNORDERED: &str = "no release and acquire of one atomic between, or no `sync_storage` with the units that make them";

/// What stays the same for all the accesses of one instruction.
pub(crate) struct Rules<'a> {
    pub program: &'a Program,
    pub order: &'a Order,
    pub array: &'a Array,
    pub global: bool,
    pub site: SiteId,
}

impl Rules<'_> {
    #[inline]
    pub(crate) fn stamp(&self, actor: Actor) -> Stamp {
        Stamp { time: self.order.now, actor, site: self.site }
    }

    #[inline]
    pub(crate) fn precedes(&self, earlier: Stamp, actor: Actor) -> bool {
        earlier.time != IN_FLIGHT && self.order.precedes(earlier, actor, self.global)
    }

    /// Whether `earlier` happens before an asynchronous operation that `issuer` starts now. Devices
    /// with TMA order global memory at every barrier, so it needs no `sync_storage`.
    pub(crate) fn precedes_issue(&self, earlier: Stamp, issuer: Actor) -> bool {
        self.precedes(earlier, issuer)
            || (self.order.cube_start..IN_FLIGHT).contains(&earlier.time)
                && self.order.precedes(earlier, issuer, false)
    }

    #[cold]
    pub(crate) fn race(&self, earlier: Stamp, actor: Actor, at: usize) -> Fault {
        let touch = self.program.sites[usize::from(earlier.site)].touch;
        let (problem, missing) = match earlier.actor.kind() {
            _ if earlier.time == IN_FLIGHT => {
                ("unawaited copy", "no `wait_copies` for its group between")
            }
            _ if earlier.time < self.order.cube_start => {
                return self.conflict("data race", earlier, actor, at, None);
            }
            Kind::TmaLoads => ("unawaited TMA load", "no `wait` for its mbarrier's phase between"),
            Kind::TmaStores => {
                ("unawaited TMA store", "no `wait_stores` for its group and then a barrier between")
            }
            Kind::Wgmmas if actor.kind() == Kind::TmaLoads => (
                "stage refilled too early",
                "no `wait` for that wgmma and then a barrier or an awaited arrival between",
            ),
            Kind::Wgmmas => {
                ("unawaited wgmma", "no `wait` for its group and then a barrier between")
            }
            _ if actor.kind() == Kind::TmaLoads && touch == Touch::Load => {
                ("stage refilled too early", "no barrier or awaited arrival between")
            }
            _ if touch == Touch::Copy => ("data race", "no barrier after its `wait_copies`"),
            _ if self.global => ("data race", "no `sync_storage` between"),
            _ => ("data race", "no barrier for both between"),
        };
        self.conflict(problem, earlier, actor, at, Some(missing))
    }

    #[cold]
    pub(crate) fn unfenced(&self, write: Stamp, actor: Actor, at: usize) -> Fault {
        let missing = match self.program.sites[usize::from(write.site)].touch {
            Touch::Copy => "no `publish_shared` after its `wait_copies` and before the barrier",
            _ => "no `publish_shared` after the write and before the barrier",
        };
        self.conflict("missing proxy fence", write, actor, at, Some(missing))
    }

    /// Names both accesses, and what is `missing` between them unless they are in different cubes.
    fn conflict(
        &self,
        problem: &str,
        earlier: Stamp,
        actor: Actor,
        at: usize,
        missing: Option<&str>,
    ) -> Fault {
        let [site, other] = [self.site, earlier.site].map(|id| self.program.sites[usize::from(id)]);
        let (whose, why) = match missing {
            Some(missing) => ("", format!(", with {missing}")),
            None if self.program.has_fences => (" of another cube", format!(", with {UNORDERED}")),
            None => (" of another cube", String::new()),
        };
        let cause = format!(
            "{problem}: {actor} {} element {at} of {}, which {}{whose} {} at {}{why}",
            site.touch.verb(),
            self.array.description,
            earlier.actor,
            other.touch.verb(),
            other.location,
        );
        Fault::new(site.location, cause)
    }

    #[cold]
    pub(crate) fn uninitialised(&self, actor: Actor, at: usize) -> Fault {
        let site = self.program.sites[usize::from(self.site)];
        let (verb, memory) = (site.touch.verb(), &self.array.description);
        let hint =
            if self.program.has_waits { " yet: a `wait` may be missing or pass early" } else { "" };
        let cause = format!(
            "uninitialised read: {actor} {verb} element {at} of {memory}, which nothing has \
             written{hint}"
        );
        Fault::new(site.location, cause)
    }
}
