//! Conversions and moves.

use super::float::Mode;
use super::{Decoder, action, lanewise};
use crate::fault::{Result, ensure, fault};
use crate::kernel::{Action, Flow};
use crate::machine::{LANES, Row};
use crate::number::{Format, Rounding, Type};

const TO_INTEGER: &[(&str, Rounding)] = &[
    ("rni", Rounding::Nearest),
    ("rzi", Rounding::Zero),
    ("rmi", Rounding::Down),
    ("rpi", Rounding::Up),
];

pub fn convert(d: &mut Decoder) -> Result<Action> {
    let (to, from) = (d.ty()?, d.ty()?);
    d.require(oldest_target(to, from).max(oldest_target(from, to)))?;
    match (to.format(), from.format()) {
        (None, None) if d.flag("sat") => d.compute(from, move |[a]| to.saturate(from.integer(a))),
        (None, None) => d.compute(from, move |[a]| to.extend(from.extend(a))),
        (Some(format), None) => {
            let mode = Mode::decode(d, format);
            d.compute(from, move |[a]| mode.write(from.integer(a).into()))
        }
        (None, Some(format)) => float_to_integer(d, to, format),
        (Some(output), Some(input)) => float_to_float(d, (to, output), (from, input)),
    }
}

fn oldest_target(ty: Type, other: Type) -> u32 {
    match ty.format() {
        Some(Format::E4m3 | Format::E5m2) => 89,
        Some(Format::Bf16) if other != Type::F32 => 90,
        Some(Format::Bf16 | Format::Tf32) => 80,
        _ if ty.is_pair() => 80,
        _ => 0,
    }
}

fn float_to_integer(d: &mut Decoder, to: Type, format: Format) -> Result<Action> {
    let rounding =
        d.choice(TO_INTEGER).ok_or_else(|| fault!(InvalidPtx, "no integer rounding is given"))?;
    let mode = Mode { flushes: d.flag("ftz"), ..Mode::plain(format) };
    d.ignore(&["sat"]);
    // NaN gives zero, except that where either side has 64 bits it gives the top bit alone.
    let nan =
        if format == Format::F64 || to.bits == 64 { to.extend(1 << (to.bits - 1)) } else { 0 };
    d.compute(Type::float(format), move |[a]| match mode.read(a) {
        value if value.is_nan() => nan,
        value => to.saturate(rounding.to_integer(value) as i128),
    })
}

fn float_to_float(
    d: &mut Decoder,
    (to, output): (Type, Format),
    (from, input): (Type, Format),
) -> Result<Action> {
    let (to_integer, mode) = (d.choice(TO_INTEGER), Mode::decode(d, output));
    // Only f32 values are flushed.
    let reader = Mode { flushes: mode.flushes && input == Format::F32, ..Mode::plain(input) };
    let writer = Mode { flushes: mode.flushes && output == Format::F32, ..mode };
    let limit = if d.flag("satfinite") { output.max_finite() } else { f64::INFINITY };
    let one = move |bits| {
        let value = reader.read(bits).clamp(-limit, limit);
        writer.write(to_integer.map_or(value, |rounding| rounding.to_integer(value)).into())
    };
    match (to.is_pair(), from.is_pair()) {
        (true, true) => {
            d.compute(from, move |[a]| one(a) | one(a >> input.bits()) << output.bits())
        }
        (true, false) => d.compute(from, move |[high, low]| one(low) | one(high) << output.bits()),
        (false, false) => d.compute(from, move |[a]| one(a)),
        (false, true) => Err(fault!(InvalidPtx, "a pair converts only to a pair")),
    }
}

/// A plain move, or one that packs or unpacks a `{..}`.
pub fn mov(d: &mut Decoder) -> Result<Action> {
    let ty = d.ty()?;
    let targets = d.targets()?;
    let sources = d.source_list(ty)?;
    let count = targets.len().max(sources.len()) as u32;
    let fits = matches!((targets.len(), sources.len()), (1, 1) | (1, 2 | 4) | (2 | 4, 1));
    ensure!(fits && count <= ty.bits, InvalidPtx, "a move packs or unpacks two or four registers");
    let (width, mask) = (ty.bits / count, Type::unsigned(ty.bits / count).mask());
    match (&targets[..], &sources[..]) {
        (&[to], &[from]) => lanewise(to, [from], |[a]| a),
        (&[to], &[low, high]) => {
            lanewise(to, [low, high], move |[low, high]| low & mask | high << width)
        }
        (&[to], &[a, b, c, e]) => lanewise(to, [a, b, c, e], move |parts| {
            parts.iter().rev().fold(0, |bits, part| bits << width | part & mask)
        }),
        _ => action(move |cx, lanes| {
            let mut rest: Row = cx.warp[sources[0]];
            for &target in &targets {
                cx.warp.assign(target, lanes, &rest);
                (0..LANES).for_each(|lane| rest[lane] >>= width);
            }
            Ok(Flow::Next)
        }),
    }
}
