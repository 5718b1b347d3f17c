//! Inline PTX, for an instruction that the language lacks.
//!
//! Only CUDA runs it, so a kernel for every device chooses by a capability:
//!
//! ```
//! # use cubecl_core as cubecl;
//! use cubecl::prelude::*;
//! use cubecl::{ptx, target::capabilities};
//!
//! #[cube]
//! fn swap_halves(x: u32) -> u32 {
//!     let device = capabilities();
//!     if comptime!(device.inline_ptx) {
//!         // SAFETY: it writes only its result.
//!         unsafe { ptx::asm::<u32, u32>("prmt.b32 %0, %1, 0, 0x1032;", x) }
//!     } else {
//!         x.rotate_left(16)
//!     }
//! }
//! ```

use crate::intrinsic;
use crate::prelude::*;
use crate::trace::{Expand, Scope};
use cubecl_ir::{Op, Ptx, Value};

/// What [`asm`] reads: nothing, a number, a vector, or a tuple of these.
pub trait Inputs: CubeType {
    #[doc(hidden)]
    fn scalars(inputs: &Self::ExpandType, scope: &Scope) -> Vec<Value>;
}

impl Inputs for () {
    fn scalars(_: &Self::ExpandType, _: &Scope) -> Vec<Value> {
        Vec::new()
    }
}

impl<T: CubePrimitive> Inputs for T {
    fn scalars(input: &Self::ExpandType, scope: &Scope) -> Vec<Value> {
        input.lanes(scope).to_vec()
    }
}

macro_rules! tuples {
    ($(($($part:ident $at:tt),*))*) => {$(
        impl<$($part: CubePrimitive),*> Inputs for ($($part,)*) {
            fn scalars(inputs: &Self::ExpandType, scope: &Scope) -> Vec<Value> {
                [$($part::scalars(&inputs.$at, scope)),*].concat()
            }
        }
    )*};
}

tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

/// Runs the instructions of a `template`, in a scope of their own. A device without
/// [`inline_ptx`](crate::Capabilities::inline_ptx) refuses the launch.
///
/// `%0` is the result, or a vector's first lane, and the inputs are numbered after its last. Each is a
/// register of 32 or 64 bits. A special register is `%laneid` or `%%laneid`. The call is kept even if
/// nothing uses its result.
///
/// # Safety
///
/// The instructions must write every result and no input, touch no memory, and go on to the code after
/// them. One that involves other units must be reached by all that it names.
#[cube]
pub unsafe fn asm<Out: CubePrimitive, In: Inputs>(
    #[comptime] template: &'static str,
    inputs: In,
) -> Out {
    intrinsic!(|scope| {
        let (inputs, elem) = (In::scalars(&inputs, scope), scope.elem::<Out>());
        let types = scope.build(|b| Vec::from_iter(inputs.iter().map(|&input| b.elem(input))));
        let ptx = match types.into_iter().chain([elem]).find(|&elem| !Ptx::takes(elem)) {
            Some(elem) => {
                Err(format!("inline PTX takes numbers of 32 or 64 bits, and not `{elem}`"))
            }
            None => Ptx::new(template, Out::width(), inputs),
        };
        let op = Op::Ptx(Box::new(ptx.map_err(|problem| scope.error(problem)).ok()?));
        Expand::<Out>::new(
            scope.build(|b| b.push_with_results(op, elem, Out::width() as u32)).iter(),
        )
    })
}
