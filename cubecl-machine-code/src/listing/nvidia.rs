//! SASS, as `nvdisasm --print-instruction-encoding` writes it.

use super::{Instruction, Kind, Wait, number_after};

/// Where the second word of an instruction has the scoreboard that it sets, and those it waits for.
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
            None => Wait::Tokens((word >> WAITS & 0x3f) as u32),
        };
        if opcode != "NOP" {
            let kind = kind(opcode, text, (word >> SETS & 7) as u32);
            code.push(Instruction { kind, is_free: false, waits, paired_fmas: 0 });
        }
    }
    code
}

fn kind(opcode: &str, text: &str, token: u32) -> Kind {
    let parts: Vec<_> = opcode.split('.').collect();
    let widths = [("128", 16), ("64", 8), ("U16", 2), ("S16", 2), ("U8", 1), ("S8", 1)];
    let bytes = widths.iter().find(|width| parts.contains(&width.0)).map_or(4, |width| width.1);
    match parts[..] {
        ["FFMA", ..] => Kind::Fma,
        ["IMAD"] | ["IDP", ..] => Kind::Multiply,
        ["HMMA", "1688", ..] if !parts.contains(&"TF32") => Kind::Matrix(1024),
        ["IMMA", "8816", ..] => Kind::Matrix(512),
        ["HMMA" | "IMMA", ..] => Kind::Matrix(2048),
        // Each plane has 16 rows, and 32 bytes of k.
        ["HGMMA" | "IGMMA", shape, ..] => Kind::Matrix(256 * number_after(shape, "x").unwrap_or(0)),
        ["LDS" | "LDSM" | "STS" | "STSM" | "SHFL", ..] => Kind::Shared,
        // The fault word is read that way.
        ["LDG", ..] if !parts.contains(&"STRONG") => Kind::Load { bytes, token },
        ["LDGSTS", ..] => Kind::Copy(bytes),
        ["UTMALDG", ..] => Kind::BulkCopy,
        ["BRA", ..] => {
            Kind::Jump(text.rsplit('(').next().unwrap_or("").trim_end_matches([')', ' ']).into())
        }
        _ => Kind::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
    }
}
