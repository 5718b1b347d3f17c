//! Atomic operations.

use std::sync::Arc;

use super::float::{self, Mode};
use super::{Decoder, action};
use crate::fault::{Result, bail, ensure};
use crate::kernel::{Action, Flow};
use crate::machine::{CHUNK, Combine, Place, each_lane};
use crate::number::{Exact, Format, Type, from_bytes, to_bytes};

pub const REDUCTIONS: &[&str] = &["add", "min", "max", "and", "or", "xor", "inc", "dec"];

/// One of [`REDUCTIONS`], or `exch`. Only global memory flushes f32 subnormals.
pub fn combine(operation: &str, ty: Type, in_global: bool) -> Result<Combine> {
    let less = move |a, b| ty.sort_key(a) < ty.sort_key(b);
    let Some(format) = ty.format() else {
        return Ok(match operation {
            "add" => Arc::new(u64::wrapping_add),
            "min" => Arc::new(move |old, new| if less(old, new) { old } else { new }),
            "max" => Arc::new(move |old, new| if less(old, new) { new } else { old }),
            "and" => Arc::new(|old, new| old & new),
            "or" => Arc::new(|old, new| old | new),
            "xor" => Arc::new(|old, new| old ^ new),
            "inc" => Arc::new(move |old, top| if less(old, top) { old + 1 } else { 0 }),
            "dec" => {
                Arc::new(move |old, top| if old == 0 || less(top, old) { top } else { old - 1 })
            }
            _ => Arc::new(|_, new| new),
        });
    };
    let f: fn(f64, f64) -> Exact = match operation {
        "add" => Exact::sum,
        "min" if format.bits() == 16 => |a, b| float::pick(a, b, false).into(),
        "max" if format.bits() == 16 => |a, b| float::pick(a, b, true).into(),
        _ => bail!(InvalidPtx, "unknown instruction: no atomic `{operation}` for this type"),
    };
    let mode = Mode { flushes: in_global && format == Format::F32, ..Mode::plain(format) };
    Ok(Arc::new(move |old, new| {
        ty.each_half([old, new], |[a, b]| mode.write(f(mode.read(a), mode.read(b))))
    }))
}

/// `atom` and `red`.
pub fn atomic(d: &mut Decoder) -> Result<Action> {
    d.ignore_ordering();
    d.ignore_caching();
    d.ignore(&["noftz"]);
    let (space, ty) = (d.space()?, d.ty()?);
    let count = d.choice(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1);
    if count > 1 || ty.format() == Some(Format::Bf16) {
        d.require(90)?;
    }
    let operation = d.any_of(&["cas", "exch"]).map_or_else(|| d.one_of(REDUCTIONS), Ok)?;
    let (in_shared, in_global) = (combine(operation, ty, false)?, combine(operation, ty, true)?);
    let targets = if d.name == "atom" { d.targets()? } else { Vec::new() };
    let address = d.address(space)?;
    let expected = (operation == "cas").then(|| d.source(ty)).transpose()?;
    let operands = d.source_list(ty)?;
    let (element, size) = (ty.bytes(), ty.bytes() * count);
    let fits =
        size <= CHUNK && operands.len() == count && (targets.is_empty() || targets.len() == count);
    ensure!(fits, InvalidPtx, "the operands do not match the vector size");

    action(move |cx, lanes| {
        let mut changed = false;
        each_lane(lanes, |lane| {
            let place = address.locate(cx, lane, size)?;
            let combine = match place {
                Place::Global(_) => &in_global,
                Place::Shared { .. } => &in_shared,
                _ => bail!(OutOfRange, "atomics reach only global and shared memory"),
            };
            let mut before = [0; CHUNK];
            before[..size].copy_from_slice(cx.read(place, lane, size)?);
            let mut after = before;
            for (bytes, &operand) in after.chunks_mut(element).zip(&operands) {
                let old = from_bytes(bytes);
                if expected.is_none_or(|expected| cx.warp[expected][lane] & ty.mask() == old) {
                    to_bytes(combine(old, cx.warp[operand][lane]), bytes);
                }
            }
            if after != before {
                changed = true;
                cx.write(place, lane, size)?.copy_from_slice(&after[..size]);
            }
            for (bytes, &target) in before.chunks(element).zip(&targets) {
                cx.warp[target][lane] = from_bytes(bytes);
            }
            Ok(())
        })?;
        Ok(if changed || targets.is_empty() { Flow::Next } else { Flow::Poll })
    })
}
