//! What the warps of a block, and the blocks of a cluster, have in common.

use std::collections::BTreeMap;

use super::barrier::{Barrier, Rendezvous};
use super::global::GlobalMemory;
use super::mbarrier::Mbarrier;
use super::shared::{CHUNK, SHARED_BASE, SharedMemory};
use super::transfer::{Arrival, BulkStore, Cargo, Copy, Groups};
use super::warp::{ALL_LANES, LANES, Mask};
use crate::fault::{Result, ensure, fault};
use crate::random::Random;

pub struct Block {
    pub id: [u32; 3],
    /// For each warp, the lanes that have not exited.
    pub live: Vec<Mask>,
    pub shared: SharedMemory,
    /// The named barriers that have been used.
    barriers: BTreeMap<u32, Barrier>,
    mbarriers: BTreeMap<u32, Mbarrier>,
    /// For each warp.
    pub cluster_barrier: Vec<Rendezvous>,
    /// For each thread. Empty until needed.
    copies: Vec<Groups<Copy>>,
    pub copies_issued: u64,
    /// For each thread that has used them.
    pub stores: BTreeMap<usize, Groups<BulkStore>>,
    /// For each warp, the shared chunks that each of its `wgmma`s reads.
    pub wgmmas: Vec<Groups<Vec<u32>>>,
    pub arrivals: Vec<Arrival>,
    /// Registers per lane that `setmaxnreg` has given back, summed over warps.
    pub spare_registers: u32,
    /// Whether a thread that has exited came after the kernel ahead.
    pub has_waited: bool,
}

impl Block {
    pub fn new(id: [u32; 3], threads: usize, shared_bytes: usize) -> Self {
        let warps = threads.div_ceil(LANES);
        let missing = |warp: usize| ((warp + 1) * LANES).saturating_sub(threads);
        Self {
            id,
            live: (0..warps).map(|warp| ALL_LANES >> missing(warp)).collect(),
            shared: SharedMemory::new(shared_bytes, threads),
            barriers: BTreeMap::new(),
            mbarriers: BTreeMap::new(),
            cluster_barrier: vec![Rendezvous::default(); warps],
            copies: Vec::new(),
            copies_issued: 0,
            stores: BTreeMap::new(),
            wgmmas: (0..warps).map(|_| Groups::default()).collect(),
            arrivals: Vec::new(),
            spare_registers: 0,
            has_waited: false,
        }
    }

    pub fn has_exited(&self) -> bool {
        self.live.iter().all(|&lanes| lanes == 0)
    }

    /// A named barrier, and the live lanes that it needs to know.
    pub fn barrier(&mut self, id: u32) -> (&mut Barrier, &[Mask]) {
        let barrier = self.barriers.entry(id).or_insert_with(|| Barrier::new(self.live.len()));
        (barrier, &self.live)
    }

    pub fn init_mbarrier(&mut self, address: u32, count: u32) -> Result<()> {
        self.shared.mark_barrier(address)?;
        self.mbarriers.insert(address, Mbarrier::new(count)?);
        Ok(())
    }

    pub fn invalidate_mbarrier(&mut self, address: u32) -> Result<()> {
        self.mbarrier(address)?;
        self.mbarriers.remove(&address);
        Ok(())
    }

    pub fn mbarrier(&mut self, address: u32) -> Result<&mut Mbarrier> {
        let intact = self.shared.holds_barrier(address)?;
        self.mbarriers.get_mut(&address).filter(|_| intact).ok_or_else(|| {
            let offset = address - SHARED_BASE;
            fault!(
                IllegalInstruction,
                "the mbarrier at shared offset {offset} is uninitialised or overwritten"
            )
        })
    }

    /// Describes the mbarriers that threads wait for.
    pub fn awaited(&self) -> impl Iterator<Item = String> {
        let awaited = self.mbarriers.iter().filter(|(_, barrier)| barrier.awaited);
        awaited.map(|(address, barrier)| {
            let (id, offset) = (self.id, address - SHARED_BASE);
            format!("block {id:?}: the mbarrier at shared offset {offset} has {barrier}")
        })
    }

    pub fn copies(&mut self, thread: usize) -> &mut Groups<Copy> {
        self.copies.resize_with(self.live.len() * LANES, Groups::default);
        &mut self.copies[thread]
    }

    /// Lands the thread's copies, oldest first, while `is_due` accepts their group and serial.
    pub fn land_copies(&mut self, thread: usize, is_due: impl Fn(u64, u64) -> bool) {
        let Some(Groups { items: copies, .. }) = self.copies.get_mut(thread) else { return };
        while let Some((_, copy)) = copies.pop_front_if(|(group, copy)| is_due(*group, copy.serial))
        {
            self.shared.land(copy.address, &copy.data[..copy.size], Some(thread));
        }
    }

    fn land(&mut self, Arrival { barrier, cargo }: Arrival) -> Result<()> {
        match cargo {
            Cargo::Chunks(chunks) => {
                for (address, data) in &chunks {
                    self.shared.land(*address, data, None);
                }
                self.mbarrier(barrier)?.update(0, -((chunks.len() * CHUNK) as i64))
            }
            Cargo::Copies { thread, before } => {
                self.land_copies(thread, |_, serial| serial < before);
                self.mbarrier(barrier)?.update(1, 0)
            }
        }
    }

    /// Checks that nothing still needs the shared memory of a block whose last thread is gone.
    pub fn retire(&mut self, global: &mut GlobalMemory) -> Result<()> {
        let loading = self.arrivals.iter().any(|arrival| matches!(arrival.cargo, Cargo::Chunks(_)));
        ensure!(!loading, InFlight, "the block exits while a bulk load into it is in flight");
        let multiplying = self.wgmmas.iter().any(|groups| !groups.items.is_empty());
        ensure!(!multiplying, InFlight, "the block exits while a wgmma is in flight");
        for (_, store) in self.stores.values().flat_map(|groups| &groups.items) {
            ensure!(
                store.sources.is_empty(),
                InFlight,
                "the block exits while a bulk store from it is in flight"
            );
            store.land(global)?;
        }
        Ok(())
    }
}

pub struct Cluster {
    /// By rank.
    pub blocks: Vec<Block>,
    /// Polls since anything was written that could end them.
    pub idle_polls: u32,
    /// Whether sleeps and time limits end in this round.
    pub time_passes: bool,
}

impl Cluster {
    /// Releases the cluster barrier if every live thread has arrived.
    pub fn settle_barrier(&mut self) {
        let complete = self.blocks.iter().all(|block| {
            (block.live.iter().zip(&block.cluster_barrier))
                .all(|(live, own)| live & !own.arrived == 0)
        });
        if complete {
            let warps = self.blocks.iter_mut().flat_map(|block| &mut block.cluster_barrier);
            warps.for_each(|warp| warp.release(ALL_LANES));
        }
    }

    /// Lands one piece of work that a thread waits for, or any while time passes, if there is one.
    pub fn land_awaited(&mut self, random: &mut Random) -> Result<bool> {
        let mut awaited = Vec::new();
        for (rank, block) in self.blocks.iter().enumerate() {
            for (index, arrival) in block.arrivals.iter().enumerate() {
                let barrier = block.mbarriers.get(&arrival.barrier);
                if self.time_passes || barrier.is_some_and(|barrier| barrier.awaited) {
                    awaited.push((rank, index));
                }
            }
        }
        let Some(&(rank, index)) = awaited.get(random.below(awaited.len() as u64) as usize) else {
            return Ok(false);
        };
        self.idle_polls = 0;
        let block = &mut self.blocks[rank];
        let arrival = block.arrivals.remove(index);
        let id = block.id;
        block
            .land(arrival)
            .map_err(|fault| fault.at(format_args!("as a copy lands in block {id:?}")))?;
        Ok(true)
    }
}
