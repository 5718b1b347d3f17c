//! Runs a launch: which cluster, which warp and which lanes go next.

use super::special::{Position, unflatten};
use super::warp::Path;
use super::{Block, Cluster, Context, GlobalMemory, LANES, Mask, Warp};
use crate::fault::{Fault, Result, ensure, fault};
use crate::kernel::{Flow, Instruction, Kernel, Reach};
use crate::launch::Launch;
use crate::random::Random;

/// Instructions per turn. Short turns interleave warps finely; long ones let one run far ahead.
const TURN_LENGTHS: [u32; 4] = [3, 40, 1000, 100_000];
/// After this many fruitless polls, the lanes that poll let the rest of their warp run.
const POLLS_PER_PAUSE: u32 = 1 << 10;
const POLLS_PER_DEADLOCK: u32 = 1 << 20;
/// The polls that one round of time-outs counts as, so that endless time-outs are a deadlock too.
const POLLS_PER_SLEEP: u32 = 1 << 14;

/// Returns how many instructions the warps executed.
pub fn run(
    kernel: &Kernel,
    launch: &Launch,
    parameters: &[u8],
    global: &mut GlobalMemory,
    seed: u64,
) -> Result<u64> {
    let shape = launch.cluster_shape(kernel);
    let clusters = [0, 1, 2].map(|axis| launch.grid[axis] / shape[axis]);
    let threads = launch.block.iter().product::<u32>() as usize;
    let shared_bytes = (kernel.static_shared + launch.dynamic_shared) as usize;
    let ranks = 0..shape.iter().product::<u32>() as usize;
    let mut warps: Vec<_> = (ranks.clone())
        .flat_map(|rank| {
            (0..threads.div_ceil(LANES)).map(move |index| Warp::new(kernel, rank, index))
        })
        .collect();
    let random = Random::new(seed);
    let mut scheduler = Scheduler { kernel, launch, parameters, random, executed: 0 };

    let count: u64 = clusters.into_iter().map(u64::from).product();
    let first = scheduler.random.below(count);
    for step in 0..count {
        let step = if seed.is_multiple_of(2) { step } else { count - step };
        let cluster = unflatten((first + step) % count, clusters);
        let blocks = ranks.clone().map(|rank| {
            let within = unflatten(rank as u64, shape);
            let id = [0, 1, 2].map(|axis| cluster[axis] * shape[axis] + within[axis]);
            Block::new(id, threads, shared_bytes)
        });
        let mut cluster = Cluster { blocks: blocks.collect(), idle_polls: 0, time_passes: false };
        for warp in &mut warps {
            scheduler.start(warp, &cluster.blocks[warp.rank]);
        }
        scheduler.run_cluster(&mut cluster, &mut warps, global)?;
    }
    Ok(scheduler.executed)
}

struct Scheduler<'a> {
    kernel: &'a Kernel,
    launch: &'a Launch,
    parameters: &'a [u8],
    random: Random,
    executed: u64,
}

/// What the warps did in one turn each.
#[derive(Default)]
struct Round {
    advanced: bool,
    polled: bool,
}

impl Scheduler<'_> {
    fn start(&self, warp: &mut Warp, block: &Block) {
        warp.restart(self.kernel, block.live[warp.index]);
        warp.early = if self.launch.is_dependent { block.live[warp.index] } else { 0 };
        let mut position = Position {
            grid: self.launch.grid,
            cluster_shape: self.launch.cluster_shape(self.kernel),
            block_shape: self.launch.block,
            block: block.id,
            rank: warp.rank as u32,
            thread: 0,
            dynamic_shared: self.launch.dynamic_shared,
        };
        for &(register, special) in &self.kernel.specials {
            for lane in 0..LANES {
                position.thread = warp.thread(lane) as u32;
                warp[register][lane] = special.value(&position);
            }
        }
    }

    fn run_cluster(
        &mut self,
        cluster: &mut Cluster,
        warps: &mut [Warp],
        global: &mut GlobalMemory,
    ) -> Result<()> {
        let mut running: Vec<_> = warps.iter_mut().collect();
        while !running.is_empty() {
            self.random.shuffle(&mut running);
            let mut round = Round::default();
            for warp in &mut running {
                let parameters = self.parameters;
                self.turn(&mut Context { warp, cluster, global, parameters }, &mut round)?;
            }
            running.retain(|warp| !warp.paths.is_empty());
            let time_passed = std::mem::take(&mut cluster.time_passes);
            // Loads land only when the warps can do nothing else, and time passes only after that.
            if round.polled || !round.advanced {
                let landed = cluster.land_awaited(&mut self.random)?;
                if !landed && !round.advanced {
                    if time_passed || cluster.idle_polls >= POLLS_PER_DEADLOCK / 2 {
                        return Err(self.deadlock(cluster, &mut running));
                    }
                    cluster.idle_polls += POLLS_PER_SLEEP;
                    cluster.time_passes = true;
                    while cluster.land_awaited(&mut self.random)? {}
                }
            }
        }
        Ok(())
    }

    fn turn(&mut self, cx: &mut Context, round: &mut Round) -> Result<()> {
        cx.warp.paths.iter_mut().for_each(|path| path.paused = false);
        for _ in 0..TURN_LENGTHS[self.random.below(TURN_LENGTHS.len() as u64) as usize] {
            let ready = cx.warp.paths.iter().enumerate().filter(|(_, path)| !path.paused);
            let Some((index, _)) = ready.min_by_key(|(_, path)| self.kernel.ranks[path.pc]) else {
                break;
            };
            let path = cx.warp.paths.swap_remove(index);
            let instruction = &self.kernel.code[path.pc];
            let active = match instruction.guard {
                None => path.lanes,
                Some((predicate, false)) => path.lanes & cx.warp.truth(predicate),
                Some((predicate, true)) => path.lanes & !cx.warp.truth(predicate),
            };
            self.executed += 1;
            self.step(cx, path, active, round).map_err(|fault| {
                let lane = fault.lane().unwrap_or(active.trailing_zeros() as usize);
                fault.at(self.describe(cx.cluster, cx.warp, lane, instruction))
            })?;
        }
        Ok(())
    }

    #[inline(always)]
    fn step(
        &self,
        cx: &mut Context,
        Path { pc, lanes, .. }: Path,
        active: Mask,
        round: &mut Round,
    ) -> Result<()> {
        let instruction = &self.kernel.code[pc];
        let flow = if active == 0 {
            Flow::Next
        } else {
            ensure!(
                cx.warp.early & active == 0 || instruction.reach != Reach::Global,
                MissingFence,
                "a dependent launch reaches global memory before `griddepcontrol.wait`"
            );
            cx.warp.check_ownership(&instruction.registers)?;
            (instruction.action)(cx, active)?
        };
        round.advanced |= !matches!(flow, Flow::Wait(waiting) if waiting == lanes);
        match flow {
            Flow::Next => cx.warp.place(pc + 1, lanes, false),
            Flow::Woken => cx.warp.place(pc + 1, lanes, true),
            Flow::Poll => {
                cx.cluster.idle_polls += 1;
                let polls = cx.cluster.idle_polls;
                ensure!(
                    polls < POLLS_PER_DEADLOCK,
                    Deadlock,
                    "deadlock: polling for a change that no thread of the cluster makes"
                );
                let pauses = polls.is_multiple_of(POLLS_PER_PAUSE);
                round.polled |= pauses;
                cx.warp.place(pc + 1, lanes, pauses);
            }
            Flow::Jump(jumping, label) => {
                cx.warp.place(self.kernel.labels[label.0 as usize], jumping, false);
                cx.warp.place(pc, active & !jumping, false);
                cx.warp.place(pc + 1, lanes & !active, false);
            }
            Flow::Wait(waiting) => {
                cx.warp.place(pc, waiting, true);
                cx.warp.place(pc + 1, lanes & !waiting, false);
            }
            Flow::Exit => {
                cx.warp.place(pc + 1, lanes & !active, false);
                let block = &mut cx.cluster.blocks[cx.warp.rank];
                block.live[cx.warp.index] &= !active;
                block.has_waited |= active & !cx.warp.early != 0;
                if block.has_exited() {
                    ensure!(
                        block.has_waited,
                        MissingFence,
                        "a block of a dependent launch ends without `griddepcontrol.wait`, so the next \
                         kernel could overtake the one before"
                    );
                    block.retire(cx.global)?;
                }
            }
        }
        Ok(())
    }

    fn describe(
        &self,
        cluster: &Cluster,
        warp: &Warp,
        lane: usize,
        instruction: &Instruction,
    ) -> String {
        let thread = unflatten(warp.thread(lane) as u64, self.launch.block);
        let block = cluster.blocks[warp.rank].id;
        format!("block {block:?}, thread {thread:?}, {}", instruction.quote)
    }

    /// Names the first thread of each block at each instruction where some wait.
    fn deadlock(&self, cluster: &Cluster, warps: &mut [&mut Warp]) -> Fault {
        warps.sort_by_key(|warp| (warp.rank, warp.index));
        let mut fault = fault!(Deadlock, "deadlock: every thread that is left is waiting");
        let mut named = std::collections::HashSet::new();
        for warp in warps {
            for path in warp.paths.iter().filter(|path| named.insert((warp.rank, path.pc))) {
                let lane = path.lanes.trailing_zeros() as usize;
                fault = fault.at(self.describe(cluster, warp, lane, &self.kernel.code[path.pc]));
            }
        }
        cluster.blocks.iter().flat_map(Block::awaited).fold(fault, Fault::at)
    }
}
