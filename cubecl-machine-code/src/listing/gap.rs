//! What a persistent kernel's warpgroup does between one tile's `wgmma` and the next tile's.

use super::{Hot, Instruction, Kind, Multiplier, Wait, loops};
use std::collections::HashMap;

/// In cycles for which its instructions stall. Waits for memory and barriers are not known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gap {
    /// From the wait for the last product to the next tile's first.
    cycles: u32,
    /// If warpgroups take turns on the tensor cores, the part of a turn that comes before its
    /// first product and after its last.
    handover: Option<u32>,
}

impl Gap {
    /// There is none unless another loop is around a hot one of `wgmma`.
    pub fn of(code: &[Instruction], hot: &Hot<'_>) -> Option<Self> {
        hot.multiplier().filter(|&multiplier| multiplier == Multiplier::Wgmma)?;
        // What follows the last exit is slow paths, whose jumps back are not loops.
        let last_exit = code.iter().rposition(|one| one.kind == Kind::Exit)?;
        let around = loops(&code[..last_exit]).into_iter();
        let around = around.filter(|span| span.start < hot.span.start && span.end > hot.span.end);
        let tile = around.min_by_key(|span| span.len())?;

        let is_product = |one: &Instruction| matches!(one.kind, Kind::Matrix(_));
        let (after, before) = (&code[hot.span.end..tile.end], &code[tile.start..hot.span.start]);
        let after = after.rsplit(is_product).next()?;
        let between = [after, before.split(is_product).next()?].concat();
        let drained = between.iter().position(|one| one.waits == Wait::Products).unwrap_or(0);

        let turn = |among: &[Instruction], arrive: Kind, wait: Kind| {
            let passes = among.iter().position(|one| one.kind == arrive);
            let takes = between.iter().rposition(|one| one.kind == wait);
            passes.zip(takes).filter(|(passes, takes)| passes < takes)
        };
        // An arrival at an mbarrier after the last wait only releases a stage.
        let handover = turn(&between, Kind::Arrive, Kind::Barrier).or(turn(
            &between[..drained],
            Kind::PhaseArrive,
            Kind::PhaseWait,
        ));
        let handover = handover.map(|(passes, takes)| {
            longest_path(&between[drained.min(passes)..passes]) + longest_path(&between[takes..])
        });
        Some(Self { cycles: longest_path(&between[drained..]), handover })
    }

    /// The cycles in which the tensor cores are idle, where a tile keeps them busy for `multiplying`.
    pub fn exposed(self, multiplying: u32) -> u32 {
        match self.handover {
            Some(handover) => handover.max(self.cycles.saturating_sub(multiplying)),
            None => self.cycles,
        }
    }
}

/// The stall cycles of the slowest way from start to end, with one pass of each loop.
fn longest_path(code: &[Instruction]) -> u32 {
    let labels = code.iter().enumerate().filter_map(|(at, one)| match &one.kind {
        Kind::Label(name) => Some((name, at)),
        _ => None,
    });
    let labels: HashMap<_, _> = labels.collect();
    let mut rest = vec![0; code.len() + 1];
    for (at, one) in code.iter().enumerate().rev() {
        let target = match &one.kind {
            Kind::Jump(name) => labels.get(name).filter(|&&target| target > at),
            _ => None,
        };
        rest[at] = one.stall
            + match target {
                Some(&target) if one.is_conditional => rest[target].max(rest[at + 1]),
                Some(&target) => rest[target],
                None => rest[at + 1],
            };
    }
    rest[0]
}

#[cfg(test)]
mod tests {
    use super::super::nvidia::listed;
    use super::*;

    const PRODUCT: &str = "HGMMA.64x256x16.F32.BF16 R24, gdesc[UR4], R24";

    /// Of a loop over tiles, with this before and after its hot loop.
    fn gap(before: &str, after: &str) -> Option<Gap> {
        let code = listed(&format!(
            "9 MOV; .tile:; {before}; .step:; 15 MOV; .ready:; 4 {PRODUCT}; 4 {PRODUCT};
             2 WARPGROUP.DEPBAR.LE gsb0, 0x1; 5 @P0 BRA `(.step); {after}; 5 @P1 BRA `(.tile);
             5 EXIT; 5 BRA `(.ready)"
        ));
        Gap::of(&code, &Hot::of(&code, false))
    }

    fn exposed(before: &str, after: &str, multiplying: u32) -> u32 {
        gap(before, after).unwrap().exposed(multiplying)
    }

    #[test]
    fn it_runs_from_the_last_wait_to_the_first_product() {
        let after = "9 MOV; 1 WARPGROUP.DEPBAR.LE gsb0, 0x0; 10 STS";
        assert_eq!(exposed("7 CS2R", after, 1000), 1 + 10 + 5 + 7);
        assert_eq!(exposed(&format!("7 CS2R; 4 {PRODUCT}; 8 MOV"), after, 1000), 1 + 10 + 5 + 7);
    }

    #[test]
    fn only_the_slower_arm_of_a_branch_counts() {
        let after = "1 @P2 BRA `(.else); 10 STS; 1 BRA `(.end); .else:; 14 STG; .end:";
        assert_eq!(exposed("", after, 0), 1 + 14 + 5);
    }

    #[test]
    fn another_warpgroups_turn_hides_it() {
        let before = "7 CS2R; 2 BAR.SYNC.DEFER_BLOCKING R2, 0x100; 3 MOV";
        let after = "1 BAR.ARV R3, 0x100; 1 WARPGROUP.DEPBAR.LE gsb0, 0x0; 15 STS; 15 STS";
        assert_eq!([1000, 20, 0].map(|cycles| exposed(before, after, cycles)), [5, 28, 48]);
    }

    #[test]
    fn a_turn_may_pass_by_an_mbarrier_and_a_release_is_no_turn() {
        let before = "7 CS2R; 2 SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [UR12], R4; 3 MOV";
        let (arrive, wait) = ("1 SYNCS.ARRIVE.TRANS64.A1T0 RZ", "1 WARPGROUP.DEPBAR.LE gsb0, 0x0");
        assert_eq!(exposed(before, &format!("{arrive}; {wait}; 15 STS"), 1000), 5);
        assert_eq!(exposed(before, &format!("{wait}; {arrive}; 15 STS"), 1000), 34);
    }

    #[test]
    fn a_kernel_of_one_tile_has_none() {
        let code =
            listed(&format!(".a:; 1 MOV; .b:; 4 {PRODUCT}; 5 @P0 BRA `(.b); 5 EXIT; 5 BRA `(.a)"));
        assert_eq!(Gap::of(&code, &Hot::of(&code, false)), None);
    }
}
