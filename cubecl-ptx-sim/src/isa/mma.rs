//! A warp's matrix instructions.

use super::Decoder;
use super::collective::whole_warp;
use super::fragment::{self, Accumulator, read_panel};
use crate::fault::{Result, ensure};
use crate::kernel::{Action, Flow};
use crate::machine::{ALL_LANES, CHUNK, LANES, Place, Row, each_lane};
use crate::number::{Format, Type, from_bytes, to_bytes};

pub fn multiply(d: &mut Decoder) -> Result<Action> {
    let [m, n, k] = fragment::shape(d)?;
    let layouts = (d.one_of(&["row", "col"])?, d.one_of(&["row", "col"])?);
    let accumulator = Accumulator { saturates: d.flag("satfinite"), ty: d.ty()? };
    let (a_type, b_type, c_type) = (d.ty()?, d.ty()?, d.ty()?);
    let (k_bytes, is_integer) = (k * a_type.bytes(), a_type.format().is_none());
    let known =
        matches!((m, n, k_bytes), (16, 8, 16 | 32)) || is_integer && (m, n, k) == (8, 8, 16);
    ensure!(
        known
            && layouts == ("row", "col")
            && c_type == accumulator.ty
            && accumulator.takes(a_type, b_type),
        InvalidPtx,
        "unknown instruction: no `mma` has this shape, layout and types"
    );
    d.require(match (a_type.format(), m, k) {
        (Some(Format::F16), 16, 8) | (None, 8, _) => 75,
        (Some(Format::E4m3 | Format::E5m2), ..) => 89,
        _ => 80,
    })?;
    let results = d.targets()?;
    let (a, b, c) =
        (d.source_list(Type::U32)?, d.source_list(Type::U32)?, d.source_list(Type::U32)?);
    let (blocks, steps, per_block) = (m / 8, k_bytes / 16, accumulator.registers_per_block());
    let expected = [blocks * per_block, blocks * steps, steps, blocks * per_block];
    let given = [&results, &a, &b, &c].map(Vec::len);
    ensure!(
        given == expected,
        InvalidPtx,
        "the operands have {given:?} registers, not {expected:?}"
    );

    whole_warp(move |cx| {
        let b = read_panel(cx.warp, b_type, b.iter());
        let mut accumulators = [[0; LANES]; 4];
        accumulators.iter_mut().zip(&c).for_each(|(row, &register)| *row = cx.warp[register]);
        for (block, accumulators) in accumulators.chunks_mut(per_block).take(blocks).enumerate() {
            let a = read_panel(cx.warp, a_type, a.iter().skip(block).step_by(blocks));
            accumulator.add(&fragment::multiply(&a, &b, k), accumulators);
        }
        results.iter().zip(&accumulators).for_each(|(&register, row)| cx.warp[register] = *row);
        Ok(Flow::Next)
    })
}

/// Transposes the 8×8 matrix of 16-bit values in a register.
fn transposed(matrix: &Row) -> Row {
    let element =
        |row: usize, column: usize| matrix[4 * row + column / 2] >> (column % 2 * 16) & 0xffff;
    std::array::from_fn(|lane| {
        let (row, column) = (lane / 4, lane % 4 * 2);
        element(column, row) | element(column + 1, row) << 16
    })
}

/// `ldmatrix` and `stmatrix`. Lanes `8q..8q+8` give the addresses of the rows of matrix `q`.
pub fn move_matrices(d: &mut Decoder) -> Result<Action> {
    d.one_of(&["m8n8"])?;
    d.one_of(&["b16"])?;
    let count = usize::from(d.one_of(&["x1", "x2", "x4"])?.as_bytes()[1] - b'0');
    let (transposes, space, loads) = (d.flag("trans"), d.space()?, d.name.starts_with("ld"));
    let (registers, address) = if loads {
        (d.targets()?, d.address(space)?)
    } else {
        let address = d.address(space)?;
        (d.source_list(Type::U32)?, address)
    };
    ensure!(registers.len() == count, InvalidPtx, "expected {count} registers");
    let orient = move |matrix: &Row| if transposes { transposed(matrix) } else { *matrix };

    whole_warp(move |cx| {
        let mut matrices = [[0; LANES]; 4];
        if !loads {
            matrices
                .iter_mut()
                .zip(&registers)
                .for_each(|(matrix, &from)| *matrix = orient(&cx.warp[from]));
        }
        each_lane(ALL_LANES >> (LANES - 8 * count), |lane| {
            let place =
                Place::Shared { rank: cx.warp.rank, address: address.own_shared(cx, lane, CHUNK)? };
            let quad = &mut matrices[lane / 8][lane % 8 * 4..][..4];
            if loads {
                let words = cx.read(place, lane, CHUNK)?.as_chunks::<4>().0;
                quad.iter_mut().zip(words).for_each(|(value, word)| *value = from_bytes(word));
            } else {
                let words = cx.write(place, lane, CHUNK)?.as_chunks_mut::<4>().0;
                quad.iter().zip(words).for_each(|(value, word)| to_bytes(*value, word));
            }
            Ok(())
        })?;
        if loads {
            matrices.iter().zip(&registers).for_each(|(matrix, &to)| cx.warp[to] = orient(matrix));
        }
        Ok(Flow::Next)
    })
}

pub fn transpose(d: &mut Decoder) -> Result<Action> {
    for modifier in ["m8n8", "trans", "b16"] {
        d.one_of(&[modifier])?;
    }
    let (target, source) = (d.target()?, d.source(Type::U32)?);
    whole_warp(move |cx| {
        cx.warp[target] = transposed(&cx.warp[source]);
        Ok(Flow::Next)
    })
}
