//! What a kernel prints. A unit appends numbers to a buffer, and the host turns them into text.
//!
//! The buffer is of 32-bit words, and starts as zeros:
//!
//! ```text
//! buffer: words claimed, records dropped, record, record, ..
//! record: launch, cube z, cube y, cube x, unit, site, one, two or four words for each scalar
//! ```

use crate::{Const, Elem, e4m3, e5m2};
use half::{bf16, f16};
use std::fmt::{self, Formatter};
use std::sync::Arc;

/// The size of the buffer.
pub const PRINT_BYTES: u32 = 1 << 20;

pub(crate) const CLAIMED_WORD: u32 = 0;
pub(crate) const DROPPED_WORD: u32 = 1;
pub(crate) const FIRST_RECORD: u32 = 2;
/// Words for records.
pub(crate) const ROOM: u32 = PRINT_BYTES / 4 - FIRST_RECORD;

/// One `print!` or its kin.
#[derive(Clone, Debug)]
pub struct PrintSite {
    /// Whether it goes to standard error.
    pub to_stderr: bool,
    /// The text, in order.
    pub pieces: Vec<Piece>,
}

/// A part of what a site prints.
#[derive(Clone, Debug)]
pub enum Piece {
    /// What was known while compiling.
    Text(String),
    /// The next operand, or a vector of the next several.
    Value {
        /// The operands' type.
        elem: Elem,
        /// How many, if they are a vector.
        lanes: Option<usize>,
        /// The width and the precision, where the placeholder takes them from arguments.
        sizes: [usize; 2],
        /// Rust's own formatting, with the placeholder's flags.
        format: fn(&Printed, [usize; 2]) -> String,
    },
}

/// A scalar or a vector from a device, which formats as the Rust value would.
pub struct Printed {
    lanes: Vec<Const>,
    is_vector: bool,
}

impl Printed {
    fn show(
        &self,
        f: &mut Formatter,
        lane: fn(Const, &mut Formatter) -> fmt::Result,
    ) -> fmt::Result {
        if !self.is_vector {
            return lane(self.lanes[0], f);
        }
        f.debug_list()
            .entries(self.lanes.iter().map(|&x| fmt::from_fn(move |f| lane(x, f))))
            .finish()
    }
}

/// Formats the types that have each trait. Rustc has refused the others in the original function.
macro_rules! formats {
    ($($trait:ident)*: $others:tt) => {$(formats!(@one $trait $others);)*};
    (@one $trait:ident [$($elem:ident $from_bits:expr),*]) => {
        impl fmt::$trait for Printed {
            fn fmt(&self, f: &mut Formatter) -> fmt::Result {
                self.show(f, |x, f| match (x.elem(), x.bits()) {
                    (Elem::I8, bits) => fmt::$trait::fmt(&(bits as i8), f),
                    (Elem::I16, bits) => fmt::$trait::fmt(&(bits as i16), f),
                    (Elem::I32, bits) => fmt::$trait::fmt(&(bits as i32), f),
                    (Elem::I64, bits) => fmt::$trait::fmt(&(bits as i64), f),
                    (Elem::I128, _) => fmt::$trait::fmt(&x.to_int(), f),
                    (Elem::U128, _) => fmt::$trait::fmt(&(x.to_int() as u128), f),
                    (Elem::F16, bits) => fmt::$trait::fmt(&f16::from_bits(bits as u16), f),
                    (Elem::BF16, bits) => fmt::$trait::fmt(&bf16::from_bits(bits as u16), f),
                    $((Elem::$elem, bits) => fmt::$trait::fmt(&$from_bits(bits), f),)*
                    (_, bits) => fmt::$trait::fmt(&bits, f),
                })
            }
        }
    };
}

fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

const E4M3: fn(u64) -> e4m3 = |bits| e4m3::from_bits(bits as u8);
const E5M2: fn(u64) -> e5m2 = |bits| e5m2::from_bits(bits as u8);

formats!(Display Debug: [E4M3 E4M3, E5M2 E5M2, F32 single, F64 f64::from_bits, Bool |bits| bits != 0]);
formats!(LowerExp UpperExp: [E4M3 E4M3, E5M2 E5M2, F32 single, F64 f64::from_bits]);
formats!(LowerHex UpperHex Binary Octal: []);

/// What one unit printed at one site.
pub struct Print {
    /// Whether it goes to standard error.
    pub to_stderr: bool,
    /// The text.
    pub text: String,
}

impl Print {
    /// Reads a buffer that was written by `launches`, which are numbered from 1. The prints come by
    /// launch, then by cube, then by unit, so their order is the same on every device. If some did
    /// not fit, a last one says so.
    pub fn all_in(buffer: &[u32], launches: &[Arc<[PrintSite]>]) -> Vec<Self> {
        let mut words = buffer[FIRST_RECORD as usize..].iter().copied();
        let mut records = Vec::from_iter(std::iter::from_fn(|| record(&mut words, launches)));
        records.sort_by_key(|&(writer, _)| writer);
        let mut prints = Vec::from_iter(records.into_iter().map(|(_, print)| print));
        if buffer[CLAIMED_WORD as usize] > ROOM {
            let (dropped, mebibytes) = (buffer[DROPPED_WORD as usize], PRINT_BYTES >> 20);
            let text = format!(
                "cubecl: {dropped} prints were dropped, since the device keeps {mebibytes} MiB of \
                 them between reads: print from fewer units, or sync more often\n"
            );
            prints.push(Self { to_stderr: true, text });
        }
        prints
    }
}

/// The next record and who wrote it. The zeros after the last one name no launch.
fn record(
    words: &mut impl Iterator<Item = u32>,
    launches: &[Arc<[PrintSite]>],
) -> Option<([u32; 5], Print)> {
    let writer = [words.next()?, words.next()?, words.next()?, words.next()?, words.next()?];
    let site = launches.get(writer[0].checked_sub(1)? as usize)?.get(words.next()? as usize)?;
    let mut scalar = |elem: Elem| {
        let join = |bits, at| Some(bits | u128::from(words.next()?) << at);
        Some(Const::from_wide_bits(elem, (0..elem.bits()).step_by(32).try_fold(0, join)?))
    };
    let mut text = String::new();
    for piece in &site.pieces {
        match *piece {
            Piece::Text(ref known) => text += known,
            Piece::Value { elem, lanes, sizes, format } => {
                let is_vector = lanes.is_some();
                let lanes = (0..lanes.unwrap_or(1)).map(|_| scalar(elem)).collect::<Option<_>>()?;
                text += &format(&Printed { lanes, is_vector }, sizes);
            }
        }
    }
    Some((writer, Print { to_stderr: site.to_stderr, text }))
}
