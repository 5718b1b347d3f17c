//! Machine code in terms that every instruction set shares, and what can be read from it.

mod adreno;
mod amd;
mod gap;
mod intel;
mod nvidia;

pub use gap::Gap;

use crate::chip::{Chip, Compiler};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

/// The multiply-adds of an m16n8k16, and the bytes that shared memory moves in a cycle.
const M16N8K16: u32 = 2048;
const SHARED_BYTES_PER_CYCLE: u32 = 128;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instruction {
    pub kind: Kind,
    /// Whether it goes through a port of its own, and so takes no cycle from arithmetic.
    pub is_free: bool,
    /// The multiply-adds that are dual-issued as its second half.
    pub paired_fmas: u32,
    /// The loads that must have arrived before it issues.
    pub waits: Wait,
    /// The rest is read only from NVIDIA's code. These are the cycles until the next may issue.
    pub stall: u32,
    pub is_conditional: bool,
    /// Which of the tensor cores' instructions it is.
    pub multiplier: Option<Multiplier>,
    /// What each plane reads or writes of shared memory.
    pub shared_bytes: u32,
}

/// What multiplies, the slowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Multiplier {
    Multiply,
    Fma,
    CooperativeMatrix,
    MmaSync,
    Wgmma,
}

impl Multiplier {
    pub const NAMES: &[&str] = &["mul", "fma", "coop-matrix", "mma.sync", "wgmma"];
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Kind {
    Label(String),
    Jump(String),
    Fma,
    /// Of integers, or of floats by a compiler that does not fuse.
    Multiply,
    /// A product on tensor cores, which takes as long as so many multiply-adds of `f16`.
    Matrix(u32),
    /// An access to shared memory, or a shuffle.
    Shared,
    /// So many bytes for each unit from global memory, whose arrival signals a token.
    Load {
        bytes: u32,
        token: u32,
    },
    /// So many bytes for each unit, straight to shared memory.
    Copy(u32),
    /// A copy by the copy engine.
    BulkCopy,
    /// A wait at a barrier, and an arrival at one that does not wait.
    Barrier,
    Arrive,
    /// The same, at an mbarrier.
    PhaseWait,
    PhaseArrive,
    Exit,
    #[default]
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Wait {
    #[default]
    Nothing,
    /// For those with a token in this mask.
    Tokens(u32),
    /// For all but the latest so many.
    AllBut(usize),
    /// For all but the latest so many groups of copies.
    CopiesBut(u32),
    /// For every `wgmma`.
    Products,
}

pub fn parse(compiler: Compiler, text: &str) -> Vec<Instruction> {
    match compiler {
        Compiler::Nvrtc(_) => nvidia::parse(text),
        Compiler::Radv(_) => amd::parse(text),
        Compiler::Anv(_) => intel::parse(text),
        Compiler::Turnip(_) => adreno::parse(text),
        // It shows no code.
        Compiler::Honeykrisp => Vec::new(),
    }
}

/// The number that follows `before` in `text`.
pub fn number_after(text: &str, before: &str) -> Option<u32> {
    let rest = text.split_once(before)?.1;
    let (digits, radix) = rest.strip_prefix("0x").map_or((rest, 10), |digits| (digits, 16));
    u32::from_str_radix(digits.split(|c: char| !c.is_digit(radix)).next()?, radix).ok()
}

/// Each span from a label to a jump back to it. One that returns from a slow path at the kernel's
/// end is no loop, and is longer than the loop that it returns to.
fn loops(code: &[Instruction]) -> Vec<Range<usize>> {
    let (mut starts, mut spans) = (HashMap::new(), Vec::new());
    for (at, instruction) in code.iter().enumerate() {
        match &instruction.kind {
            Kind::Label(name) => drop(starts.insert(name, at)),
            Kind::Jump(name) => spans.extend(starts.get(name).map(|&start| start..at + 1)),
            _ => {}
        }
    }
    spans
}

/// The stretch of a kernel in which it spends its time.
pub struct Hot<'a> {
    code: &'a [Instruction],
    /// Where that is in the kernel.
    span: Range<usize>,
    is_math: fn(&Kind) -> bool,
}

impl<'a> Hot<'a> {
    /// The innermost loop with the most loads, or else the most multiplications. A kernel that has
    /// no such loop is hot all through.
    pub fn of(code: &'a [Instruction], by_loads: bool) -> Self {
        let has = |test: fn(&Kind) -> bool| {
            loops(code).into_iter().any(|span| count(&code[span], test) > 0)
        };
        let kinds: [fn(&Kind) -> bool; 2] =
            [|kind| matches!(kind, Kind::Matrix(_)), |kind| *kind == Kind::Fma];
        let unfused: fn(&Kind) -> bool = |kind| *kind == Kind::Multiply;
        let is_math = kinds.into_iter().find(|&test| has(test));
        let is_math = is_math.unwrap_or(if has(unfused) { unfused } else { kinds[1] });
        let counted = if by_loads && has(is_load) { is_load } else { is_math };
        let is_innermost = |span: &Range<usize>| {
            let body = &code[span.start + 1..span.end];
            loops(body).into_iter().all(|inner| count(&body[inner], counted) == 0)
        };
        // A slow path that returns to the middle of a loop also spans what follows that.
        let all = loops(code);
        let enters_another = |span: &Range<usize>| {
            let is_entered = |other: &&Range<usize>| {
                other.start < span.start && other.contains(&span.start) && other.end < span.end
            };
            all.iter().filter(is_entered).any(|other| {
                count(&code[other.clone()], |kind| matches!(kind, Kind::Matrix(_))) > 0
            })
        };
        let candidates =
            all.iter().filter(|span| is_innermost(span) && !enters_another(span)).cloned();
        let work = |span: &[Instruction]| {
            let paired = span.iter().map(|one| one.paired_fmas).sum::<u32>();
            count(span, counted) + if counted(&Kind::Fma) { paired } else { 0 }
        };
        let hottest =
            candidates.max_by_key(|span| (work(&code[span.clone()]), Reverse(span.len())));
        let is_hot = |span: &[Instruction]| match by_loads {
            true => count(span, is_load) > 0 || count(code, |kind| *kind == Kind::BulkCopy) > 0,
            false => count(span, counted) > 0,
        };
        let span = hottest.filter(|span| is_hot(&code[span.clone()])).unwrap_or(0..code.len());
        Self { code: &code[span.clone()], span, is_math }
    }

    /// The fastest instruction with which it multiplies.
    pub fn multiplier(&self) -> Option<Multiplier> {
        let of = |one: &Instruction| match one.kind {
            Kind::Matrix(_) => one.multiplier.unwrap_or(Multiplier::CooperativeMatrix),
            Kind::Fma => Multiplier::Fma,
            _ => Multiplier::Multiply,
        };
        self.code.iter().filter(|one| (self.is_math)(&one.kind)).map(of).max()
    }

    /// Orders a call's kernels, so that the one that multiplies comes after those that only
    /// prepare its operands or add up its results.
    pub fn importance(&self, kernel: &[Instruction]) -> impl Ord + use<> {
        let multiplier = self.multiplier();
        (multiplier.is_some() && self.code.len() < kernel.len(), multiplier, self.mix()[1])
    }

    /// Shared memory's cycles for each m16n8k16 that NVIDIA's tensor cores do the work of.
    pub fn shared_cycles_per_product(&self) -> Option<f64> {
        let products = |one: &Instruction| match one.kind {
            Kind::Matrix(products) if one.multiplier.is_some() => products,
            _ => 0,
        };
        let products: u32 = self.code.iter().map(products).sum();
        let bytes: u32 = self.code.iter().map(|one| one.shared_bytes).sum();
        let cycles = f64::from(bytes) / f64::from(SHARED_BYTES_PER_CYCLE);
        (products > 0).then(|| cycles * f64::from(M16N8K16) / f64::from(products))
    }

    /// Its instructions: all of them, the multiplications, and those on shared and global memory.
    pub fn mix(&self) -> [u32; 4] {
        let all: fn(&Kind) -> bool = |kind| !matches!(kind, Kind::Label(_));
        [all, self.is_math, |kind| *kind == Kind::Shared, is_load]
            .map(|test| count(self.code, test))
    }

    /// The cycles for which a pass occupies the multiplying pipeline.
    pub fn math_cycles(&self, chip: &Chip) -> u32 {
        let cycles = |kind: &Kind| match kind {
            Kind::Matrix(products) => products / chip.matrix_rate,
            _ => chip.fma_cycles,
        };
        let kinds = self.code.iter().map(|instruction| &instruction.kind);
        kinds.filter(|kind| (self.is_math)(kind)).map(cycles).sum()
    }

    /// The share of its cycles in which it could multiply, if one instruction issues in each.
    pub fn busy(&self, chip: &Chip) -> f64 {
        let math = self.math_cycles(chip);
        let issued =
            self.code.iter().filter(|one| !one.is_free && !matches!(one.kind, Kind::Label(_)));
        f64::from(math) / f64::from(math.max(issued.count() as u32).max(1))
    }

    /// The bytes that a unit has asked for and not got: those of a pass, over the round trips that
    /// the pass takes because loads wait for one another.
    pub fn bytes_in_flight(&self) -> u32 {
        let (mut loaded, mut copied, mut groups, mut trips) = (0, 0, 1, 0);
        // The token of each load that is on its way, and the trip on which it arrives.
        let mut pending: Vec<(u32, u32)> = Vec::new();
        for Instruction { kind, waits, .. } in self.code {
            let arrived: Vec<_> = match *waits {
                Wait::Tokens(mask) => {
                    pending.extract_if(.., |load| mask >> load.0 & 1 == 1).collect()
                }
                Wait::AllBut(left) => pending.drain(..pending.len().saturating_sub(left)).collect(),
                _ => Vec::new(),
            };
            trips = arrived.iter().map(|load| load.1).fold(trips, u32::max);
            if let Wait::CopiesBut(left) = waits {
                groups = left + 1;
            }
            match *kind {
                Kind::Load { bytes, token } => {
                    loaded += bytes;
                    pending.push((token, trips + 1));
                }
                Kind::Copy(bytes) => copied += bytes,
                _ => {}
            }
        }
        loaded / pending.iter().map(|load| load.1).fold(trips.max(1), u32::max) + copied * groups
    }
}

fn is_load(kind: &Kind) -> bool {
    matches!(kind, Kind::Load { .. } | Kind::Copy(_))
}

fn count(code: &[Instruction], test: fn(&Kind) -> bool) -> u32 {
    code.iter().filter(|instruction| test(&instruction.kind)).count() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn amd(text: &str) -> Vec<Instruction> {
        parse(Compiler::Radv(""), &text.replace(", ", "\n"))
    }

    #[test]
    fn the_hot_loop_is_the_innermost_that_multiplies() {
        let code = amd("BB1:, v_fmac_f32, v_fmac_f32, v_fmac_f32, \
            BB2:, ds_load_b128, v_fmac_f32, v_fmac_f32, v_mov_b32, BB3:, s_cbranch_scc0 BB3, \
            s_cbranch_scc0 BB2, s_branch BB1");
        let hot = Hot::of(&code, false);
        assert_eq!(hot.mix(), [6, 2, 1, 0]);
        assert_eq!(hot.busy(&crate::chip::CHIPS[6]), 2.0 / 3.0);
    }

    #[test]
    fn the_kernel_that_multiplies_in_a_loop_is_the_most_important() {
        let kernels = [
            "v_mul_lo_u32, v_mul_lo_u32, buffer_load_b128",
            "v_fmac_f32, v_fmac_f32, v_fmac_f32, s_endpgm",
            "BB1:, v_fmac_f32, s_cbranch_scc0 BB1, s_endpgm",
            "BB1:, v_fmac_f32, v_fmac_f32, s_cbranch_scc0 BB1, s_endpgm",
            "BB1:, v_wmma_f32, s_cbranch_scc0 BB1, s_endpgm",
        ];
        let ranks = kernels.map(amd).map(|code| Hot::of(&code, false).importance(&code));
        assert!(ranks.is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn loads_that_wait_for_one_another_are_not_in_flight_together() {
        let in_flight = |text| Hot::of(&amd(text), true).bytes_in_flight();
        assert_eq!(in_flight("buffer_load_b128, buffer_load_b128, s_waitcnt vmcnt(0)"), 32);
        assert_eq!(in_flight("buffer_load_b128, s_waitcnt vmcnt(0), buffer_load_b128"), 16);
        assert_eq!(in_flight("buffer_load_b128, s_waitcnt vmcnt(1), buffer_load_b128"), 32);
    }
}
