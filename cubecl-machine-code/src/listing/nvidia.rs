//! SASS, as `nvdisasm --print-instruction-encoding` writes it.

use super::{Instruction, Kind, Multiplier, Wait, number_after};

/// Where the second word of an instruction has its stall, the scoreboard that it sets, and those
/// that it waits for.
const STALL: u32 = 41;
const SETS: u32 = 46;
const WAITS: u32 = 52;

pub fn parse(text: &str) -> Vec<Instruction> {
    let (mut code, mut lines) = (Vec::new(), text.lines().map(str::trim));
    while let Some(line) = lines.next() {
        if let Some(label) = line.strip_suffix(':') {
            code.push(Instruction { kind: Kind::Label(label.into()), ..Default::default() });
        }
        let Some((text, _)) = line.split_once("*/").and_then(|(_, rest)| rest.split_once(';'))
        else {
            continue;
        };
        let word = lines.next().and_then(|line| line.split_once("0x")?.1.get(..16));
        let word = word.and_then(|word| u64::from_str_radix(word, 16).ok()).unwrap_or(0);
        let opcode = text.split_whitespace().find(|part| !part.starts_with('@')).unwrap_or("");
        let waits = match number_after(text, "DEPBAR.LE SB0, ") {
            Some(left) => Wait::CopiesBut(left),
            None if text.contains("DEPBAR.LE gsb0, 0x0") => Wait::Products,
            None => Wait::Tokens((word >> WAITS & 0x3f) as u32),
        };
        if opcode != "NOP" {
            code.push(Instruction {
                kind: kind(opcode, text, (word >> SETS & 7) as u32),
                waits,
                stall: (word >> STALL & 0xf) as u32,
                // A branch may also have its condition as an operand.
                is_conditional: text.contains('@')
                    || opcode.starts_with("BRA") && text.contains(','),
                multiplier: multiplier(opcode),
                shared_bytes: shared_bytes(opcode, text),
                ..Default::default()
            });
        }
    }
    code
}

/// Of each unit's access to memory.
fn width(parts: &[&str]) -> u32 {
    let widths = [("128", 16), ("64", 8), ("U16", 2), ("S16", 2), ("U8", 1), ("S8", 1)];
    widths.iter().find(|width| parts.contains(&width.0)).map_or(4, |width| width.1)
}

fn multiplier(opcode: &str) -> Option<Multiplier> {
    match opcode.split('.').next()? {
        "HMMA" | "IMMA" | "QMMA" => Some(Multiplier::MmaSync),
        "HGMMA" | "IGMMA" | "QGMMA" => Some(Multiplier::Wgmma),
        _ => None,
    }
}

/// What a plane moves through shared memory's port, where the narrowest access takes a word for each unit.
fn shared_bytes(opcode: &str, text: &str) -> u32 {
    let parts: Vec<_> = opcode.split('.').collect();
    match parts[..] {
        ["LDSM" | "STSM", .., last] => 128 * last.parse().unwrap_or(1),
        ["LDS" | "STS" | "SHFL", ..] => 32 * width(&parts).max(4),
        // Four planes share the reading of 32 bytes of k for each column, and for each of 64 rows
        // unless the left operand is in registers.
        ["HGMMA" | "IGMMA" | "QGMMA", shape, ..] => {
            let is_shared = text.split(',').nth(1).is_some_and(|left| left.contains("gdesc"));
            8 * (number_after(shape, "x").unwrap_or(0) + if is_shared { 64 } else { 0 })
        }
        _ => 0,
    }
}

fn kind(opcode: &str, text: &str, token: u32) -> Kind {
    let parts: Vec<_> = opcode.split('.').collect();
    let bytes = width(&parts);
    match parts[..] {
        ["FFMA", ..] => Kind::Fma,
        ["IMAD"] | ["IDP", ..] => Kind::Multiply,
        ["HMMA", "1688", ..] if !parts.contains(&"TF32") => Kind::Matrix(1024),
        ["IMMA", "8816", ..] => Kind::Matrix(512),
        ["HMMA" | "IMMA" | "QMMA", ..] => Kind::Matrix(2048),
        // Each plane has 16 rows, and 32 bytes of k.
        ["HGMMA" | "IGMMA" | "QGMMA", shape, ..] => {
            Kind::Matrix(256 * number_after(shape, "x").unwrap_or(0))
        }
        ["LDS" | "LDSM" | "STS" | "STSM" | "SHFL", ..] => Kind::Shared,
        // The fault word is read that way.
        ["LDG", ..] if !parts.contains(&"STRONG") => Kind::Load { bytes, token },
        ["LDGSTS", ..] => Kind::Copy(bytes),
        ["UTMALDG", ..] => Kind::BulkCopy,
        ["BAR", "ARV", ..] => Kind::Arrive,
        ["BAR", ..] => Kind::Barrier,
        ["SYNCS", "PHASECHK", ..] => Kind::PhaseWait,
        ["SYNCS", "ARRIVE", ..] => Kind::PhaseArrive,
        ["EXIT", ..] => Kind::Exit,
        ["BRA", ..] => {
            Kind::Jump(text.rsplit('(').next().unwrap_or("").trim_end_matches([')', ' ']).into())
        }
        _ => Kind::Other,
    }
}

/// Parses labels and instructions that `;` separates, each instruction after its stall.
#[cfg(test)]
pub fn listed(text: &str) -> Vec<Instruction> {
    let line = |text: &str| match text.trim().split_once(' ') {
        Some((stall, text)) => {
            let word = stall.parse::<u64>().unwrap() << STALL;
            format!("/*0000*/ {text} ; /* 0x0 */\n/* 0x{word:016x} */\n")
        }
        None => format!("{}\n", text.trim()),
    };
    parse(&String::from_iter(text.split(';').map(line)))
}

#[cfg(test)]
mod tests {
    use super::super::Hot;
    use super::*;

    #[test]
    fn shared_memory_is_counted_for_each_m16n8k16() {
        let measured = |body: &str| {
            let code = listed(&format!(".a:; {body}; 5 @P0 BRA `(.a)"));
            let hot = Hot::of(&code, false);
            (hot.multiplier().unwrap(), hot.shared_cycles_per_product())
        };
        let twice = "1 HMMA.16816.F32 R0, R4, R8, R0; 1 HMMA.16816.F32 R0, R4, R8, R0";
        let reads =
            "1 LDSM.16.MT88.4 R4, [R2]; 1 LDSM.16.M88 R8, [R2]; 1 STS.64 [R2], R4; 1 LDS.U8 R1";
        assert_eq!(measured(&format!("{reads}; {twice}")), (Multiplier::MmaSync, Some(4.0)));
        let both_shared = "1 HGMMA.64x128x16.F32 R24, gdesc[UR4], R24";
        assert_eq!(measured(both_shared), (Multiplier::Wgmma, Some(0.75)));
        let left_in_registers = "1 HGMMA.64x128x16.F32 R24, R4, gdesc[UR4].tnspB, R24";
        assert_eq!(measured(left_in_registers), (Multiplier::Wgmma, Some(0.5)));
        assert_eq!(measured("1 LDS R1, [R2]; 1 FFMA R0, R1, R1, R0"), (Multiplier::Fma, None));
    }

    #[test]
    fn scoreboards_are_read_from_the_second_word() {
        let code = parse(
            ".L_x_1:
             /*0100*/  LDG.E.128.CONSTANT R4, desc[UR4][R2.64] ; /* 0x0000000402047981 */
                                                                 /* 0x000ea2000c1e9d00 */
             /*0110*/  FFMA R8, R4, R5, R8 ;                     /* 0x0000000504087223 */
                                                                 /* 0x004fe20000000008 */
             /*0120*/  @P0 BRA `(.L_x_1) ;                       /* 0xfffffffc00f40947 */
                                                                 /* 0x000fea000383ffff */",
        );
        let label = || ".L_x_1".to_owned();
        let load = Kind::Load { bytes: 16, token: 2 };
        let kinds = [Kind::Label(label()), load, Kind::Fma, Kind::Jump(label())];
        assert_eq!(Vec::from_iter(code.iter().map(|one| one.kind.clone())), kinds);
        assert_eq!(code[2].waits, Wait::Tokens(1 << 2));
        assert_eq!((code[2].stall, code[3].stall, code[3].is_conditional), (1, 5, true));
    }
}
