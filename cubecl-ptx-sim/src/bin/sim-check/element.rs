//! Element types, encoded without the simulator's help so that they check it.

use half::{bf16, f16};
use serde::Deserialize;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Element {
    I8,
    I32,
    E4m3,
    F16,
    Bf16,
    F32,
}

impl Element {
    pub fn bytes(self) -> usize {
        self.encode(0).len()
    }

    /// The `CUtensorMapDataType`.
    pub fn data_type(self) -> u32 {
        match self {
            Self::I8 | Self::E4m3 => 0,
            Self::I32 => 3,
            Self::F16 => 6,
            Self::F32 => 7,
            Self::Bf16 => 9,
        }
    }

    /// The 8-bit types serve as inputs, and take only the values that they hold exactly.
    pub fn encode(self, value: i32) -> Vec<u8> {
        let float = value as f32;
        match self {
            Self::I8 => vec![value as u8],
            Self::I32 => value.to_le_bytes().into(),
            Self::E4m3 => {
                // An f16 that is 256 times smaller has the same exponent and fraction.
                let bits = f16::from_f32(float / 256.0).to_bits();
                vec![(bits >> 8 & 0x80 | bits >> 7 & 0x7f) as u8]
            }
            Self::F16 => f16::from_f32(float).to_le_bytes().into(),
            Self::Bf16 => bf16::from_f32(float).to_le_bytes().into(),
            Self::F32 => float.to_le_bytes().into(),
        }
    }
}
