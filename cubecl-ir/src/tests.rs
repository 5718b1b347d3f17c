//! Passes are tested on the text form, and against a run of the kernel that they started from.

mod machine;
mod numbers;
mod passes;
mod pipeline;
mod text;
mod uniformity;

use crate::*;

/// A device with every type, library function and width.
fn rich() -> Capabilities {
    let types = Elem::VALUES.iter().copied().collect();
    let planes = Some(PlaneWidths { min: 32, max: 32 });
    Capabilities { types, planes, math_library: true, mixed_widths: true, ..Default::default() }
}

fn without(names: &[&str]) -> Capabilities {
    let mut device = rich();
    names.iter().for_each(|name| device.remove(name).unwrap());
    device
}

#[track_caller]
fn parse(text: &str) -> Kernel {
    text.parse().unwrap_or_else(|error| panic!("{error}"))
}

fn builder() -> Builder {
    Builder::new(Kernel::new("test", [64, 1, 1], Elem::U32))
}

fn at(memory: MemoryId, index: Value) -> Access {
    Access { memory, index, guard: None }
}

/// Marsaglia's xorshift.
struct Random(u64);

impl Random {
    fn bits(&mut self) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0
    }

    fn below(&mut self, count: usize) -> usize {
        (self.bits() >> 16) as usize % count
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
