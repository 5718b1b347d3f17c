//! Exchanges between the active units of each plane.

use crate::memory::POISON;
use crate::program::Exchange;
use crate::registers::{Reg, Registers};
use cubecl_ir::{BinaryOp, Const, Reduction, eval};

/// The active units of each plane that has some. `width` is a power of two.
pub(crate) fn planes(active: &[u32], width: u32) -> impl Iterator<Item = &[u32]> {
    active.chunk_by(move |a, b| a ^ b < width)
}

pub(crate) fn combiner(reduction: Reduction) -> BinaryOp {
    match reduction {
        Reduction::Sum => BinaryOp::Add,
        Reduction::Product => BinaryOp::Mul,
        Reduction::Min => BinaryOp::Min,
        Reduction::Max => BinaryOp::Max,
    }
}

pub(crate) fn exchange(
    registers: &mut Registers,
    op: Exchange,
    results: &[Reg],
    width: u32,
    active: &[u32],
) {
    let result = results[0];
    for units in planes(active, width) {
        let start = units[0] & !(width - 1);
        match op {
            Exchange::Reduce(op, value) => {
                let total = units[1..].iter().fold(registers.get(value, units[0]), |sum, &unit| {
                    eval::binary(op, sum, registers.get(value, unit))
                });
                units.iter().for_each(|&unit| registers.set(result, unit, total.bits()));
            }
            Exchange::Scan { reduction, inclusive, value } => {
                let identity =
                    Const::from_int(value.elem, (reduction == Reduction::Product).into());
                let mut before = None;
                for &unit in units {
                    let own = registers.get(value, unit);
                    let total =
                        before.map_or(own, |sum| eval::binary(combiner(reduction), sum, own));
                    let scanned = if inclusive { total } else { before.unwrap_or(identity) };
                    registers.set(result, unit, scanned.bits());
                    before = Some(total);
                }
            }
            Exchange::Ballot(value) => {
                let vote = |&unit: &u32| u128::from(registers.bits(value, unit)) << (unit - start);
                let votes: u128 = units.iter().map(vote).sum();
                for (word, &result) in results.iter().enumerate() {
                    let bits = (votes >> (32 * word)) as u64;
                    units.iter().for_each(|&unit| registers.set(result, unit, bits));
                }
            }
            Exchange::Elect => {
                units
                    .iter()
                    .for_each(|&unit| registers.set(result, unit, (unit == units[0]).into()));
            }
            Exchange::Shuffle { value, lane } => {
                let full = units.len() == width as usize;
                for &unit in units {
                    let lane = registers.row(lane)[unit as usize];
                    let offered = lane < width && (full || units.contains(&(start + lane)));
                    let bits = if offered { registers.bits(value, start + lane) } else { POISON };
                    registers.set(result, unit, bits);
                }
            }
        }
    }
}
