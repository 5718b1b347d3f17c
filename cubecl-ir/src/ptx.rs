//! Inline PTX.

use crate::{Elem, Value};

/// Instructions that a user has written, and what they read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ptx {
    /// The text, in which `%0` is the first result, and the inputs follow the last. Every other
    /// percent sign is doubled.
    pub template: String,
    /// What it reads.
    pub inputs: Vec<Value>,
}

impl Ptx {
    /// Checks a template for so many `results`, and doubles the sign of a register such as `%laneid`.
    /// The error says what is wrong with it.
    pub fn new(text: &str, results: usize, inputs: Vec<Value>) -> Result<Self, String> {
        if let Some(letter) =
            text.chars().find(|c| !c.is_ascii_graphic() && !c.is_ascii_whitespace())
        {
            return Err(format!("PTX is printable ASCII, and the template has {letter:?}"));
        }
        let (operands, mut template, mut rest) = (results + inputs.len(), String::new(), text);
        while let Some((before, after)) = rest.split_once('%') {
            let number = &after[..after.bytes().take_while(u8::is_ascii_digit).count()];
            if !number.is_empty() && !number.parse().is_ok_and(|at: usize| at < operands) {
                let last = operands - 1;
                return Err(format!(
                    "the template names `%{number}`, and its operands end at `%{last}`"
                ));
            }
            template.extend([before, if number.is_empty() { "%%" } else { "%" }]);
            rest = after.strip_prefix('%').unwrap_or(after);
        }
        Ok(Self { template: template + rest, inputs })
    }

    /// Whether an input or a result may be an `elem`.
    pub fn takes(elem: Elem) -> bool {
        matches!(elem.bits(), 32 | 64)
    }
}
