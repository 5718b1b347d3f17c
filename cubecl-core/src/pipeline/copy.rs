//! Asynchronous copies from a buffer to shared memory.

use super::{Spot, emit};
use crate::intrinsic;
use crate::prelude::*;
use crate::slice::{check_index_by, is_below};
use crate::trace::Place;
use cubecl_ir::{BinaryOp, Space, Step, UnaryOp};

/// Starts to copy `source[index]`, in a buffer, to `destination`, in shared memory. Unless it is
/// `wanted`, zeros are written and `index` is ignored. The two types must be the same.
///
/// The copy belongs to this unit's next [`commit_copies`], and is done after [`wait_copies`]. Other
/// units see it after a [`sync_cube`] that follows. Without `async_copies`, or if the item is not
/// 4, 8 or 16 bytes, it is a plain load and store.
#[cube]
#[doc(alias = "cp.async")]
pub fn copy_async<D: CubePrimitive, S: CubePrimitive>(
    destination: &mut D,
    source: &[S],
    index: usize,
    wanted: bool,
) {
    intrinsic!(|scope| {
        let (source, index, wanted) = (source.raw(), index.value(scope), wanted.value(scope));
        let from_buffer =
            matches!(scope.build(|b| b.kernel[source.memory].space), Space::Global { .. });
        let same = (scope.elem::<D>(), D::width()) == (scope.elem::<S>(), S::width());
        let (Place::Memory(address), true) = (&destination.0, from_buffer && same) else {
            scope.error("`copy_async` goes from a buffer to the same type in shared memory");
            return None;
        };
        if address.packed.is_some() || source.stride.is_some() {
            scope.error("`copy_async` cannot copy a part of a struct or of a nested array");
            return None;
        }
        let to = Spot::item(*address, "a copy's destination", scope)?;
        let (position, len) = (source.position(index, scope), source.bounds(scope).1);
        let inside = is_below(index, len, scope);
        let harmless = scope.build(|b| {
            let unwanted = b.unary(UnaryOp::Not, wanted);
            b.binary(BinaryOp::Or, inside, unwanted)
        });
        let harmless = check_index_by(harmless, index, len, scope);
        let wanted = scope.build(|b| b.binary(BinaryOp::And, wanted, harmless));
        let from = Spot { memory: source.memory, position, ..to };
        emit(Step::Copy(source.width), &[to, from], &[wanted], scope)
    })
}

/// Closes this unit's group of copies, even an empty one.
#[cube]
pub fn commit_copies() {
    intrinsic!(|scope| emit(Step::CommitCopies, &[], &[], scope))
}

/// Waits until at most `unfinished` of this unit's newest groups of copies are not done.
#[cube]
pub fn wait_copies(#[comptime] unfinished: u32) {
    intrinsic!(|scope| emit(Step::WaitCopies(unfinished), &[], &[], scope))
}
