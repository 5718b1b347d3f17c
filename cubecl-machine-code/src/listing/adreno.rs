//! Adreno's ir3, as Turnip writes it. Flags in brackets come before an opcode.

use super::{Instruction, Kind, Wait, number_after};

pub fn parse(text: &str) -> Vec<Instruction> {
    let lines = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with([';', '@']));
    lines.flat_map(instructions).collect()
}

/// What one line issues: an instruction that may repeat, and the empty cycles after it.
fn instructions(line: &str) -> Vec<Instruction> {
    let mut rest = line;
    while let Some((_, after)) = rest.strip_prefix('(').and_then(|flag| flag.split_once(')')) {
        rest = after.trim_start();
    }
    let kind = match rest.split([' ', '.']).next().unwrap_or("") {
        label if label.ends_with(':') => Kind::Label(label.trim_end_matches(':').into()),
        "jump" | "br" => Kind::Jump(rest.rsplit('#').next().unwrap_or("").into()),
        "mad" if rest.starts_with("mad.f") => Kind::Fma,
        "mad" | "mull" => Kind::Multiply,
        "ldl" | "stl" | "shfl" => Kind::Shared,
        "isam" | "ldib" => Kind::Load { bytes: bytes(rest), token: 0 },
        _ => Kind::Other,
    };
    let waits = if line.contains("(sy)") { Wait::AllBut(0) } else { Wait::Nothing };
    let [repeats, empty] =
        ["(rpt", "(nop"].map(|flag| number_after(line, flag).unwrap_or(0) as usize);
    let mut issued = vec![Instruction { kind, waits, ..Default::default() }; 1 + repeats];
    issued.resize(1 + repeats + empty, Instruction::default());
    issued
}

fn bytes(text: &str) -> u32 {
    let masks = ["(x)", "(xy)", "(xyz)", "(xyzw)"].iter().zip(1..);
    let lanes = masks.filter(|(mask, _)| text.contains(*mask)).map(|(_, lanes)| lanes).next();
    let lanes = lanes.or(number_after(text, "32.")).or(number_after(text, "16.")).unwrap_or(1);
    lanes * if text.contains("u16") || text.contains("f16") { 2 } else { 4 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_empty_cycles_are_counted() {
        let code =
            parse("isam.v (u32)(xyzw)r6.w, r4.y\n(sy)(rpt1)mad.f32 r1.x, r2.x\n(nop2) add.u r0.x");
        assert_eq!(code[0].kind, Kind::Load { bytes: 16, token: 0 });
        assert_eq!((&code[2].kind, code[1].waits, code.len()), (&Kind::Fma, Wait::AllBut(0), 6));
    }
}
