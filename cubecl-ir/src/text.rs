//! The text form of a kernel: what `Display` prints, and `FromStr` reads back.
//!
//! ```text
//! kernel scale, cube_dim [64, 1, 1], index u32, params 2 {
//!     binding(0) x_m0: &mut [f32]
//!     fault f0: "index out of bounds" at src/main.rs:7
//!     let len_v0: u32 = param(1)
//!     let i_v1: u32 = UNIT_POS_X
//!     let v2: bool = lt(i_v1, len_v0)
//!     assert(f0, v2, i_v1, len_v0)
//!     let v3: f32 = x_m0[i_v1] if v2
//!     let v4: f32 = mul(v3, 2.0_f32)
//!     x_m0[i_v1] = v4 if v2
//! }
//! ```
//!
//! Each line has one declaration or instruction, or is a `//` comment. A name ends with its id. A
//! NaN is written as its bits. The text holds all that decides what a device computes, and so leaves
//! out instructions' ids and locations, a memory's owners, the formats of prints, [`Assumptions`], and
//! the fault sites of a kernel that has no `Assert` left.
//!
//! [`Assumptions`]: crate::Assumptions

mod names;
mod parse;
mod print;

pub(crate) use names::function_name;
pub use parse::ParseError;
