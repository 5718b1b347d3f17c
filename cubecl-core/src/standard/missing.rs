//! The standard types' methods that a kernel does not have. A call of one fails on a bound that says what to write.

#![allow(missing_docs, reason = "each stands for the standard item of its name")]

use crate::trace::Items;
use cubecl_macros::refused_methods;
use std::ops::{Range, RangeInclusive};

macro_rules! missing {
    ($($Methods:ident $Bound:ident $remedy:literal $([$($generics:tt)*] $ty:ty),* => { $($name:ident)* })*) => {
        $(
            #[diagnostic::on_unimplemented(message = "a kernel does not have this method", label = $remedy)]
            pub trait $Bound {
                type Result;
            }

            pub trait $Methods {
                refused_methods!($Bound $($name)*);
            }

            $(impl<$($generics)*> $Methods for $ty {})*
        )*

        pub(crate) mod methods {
            pub use super::{$($Methods as _),*};
        }
    };
}

missing! {
    HeapMethods HasHeap "a kernel has no heap: copy to an array, or move this into `comptime!`"
    [T] [T] => { to_vec to_owned repeat concat join to_ascii_uppercase to_ascii_lowercase }

    PointerMethods HasPointers "a kernel has no raw pointers: use an index, or `with_vector_size`"
    [T] [T] => {
        as_ptr as_mut_ptr as_ptr_range as_mut_ptr_range align_to align_to_mut element_offset
    }

    ChunkMethods HasChunks "use `chunks`, `chunks_exact` or `windows`, with `rev` or `as_array`"
    [T] [T] => {
        as_chunks as_chunks_mut as_chunks_unchecked as_chunks_unchecked_mut as_rchunks as_rchunks_mut
        array_windows rchunks rchunks_mut rchunks_exact rchunks_exact_mut
    }

    SortMethods HasSort "use `sort`, `sort_by` or `sort_by_key`"
    [T] [T] => {
        select_nth_unstable select_nth_unstable_by select_nth_unstable_by_key sort_by_cached_key
    }

    SliceMethods HasSliceMethod "write it with indices, ranges and `split_at`"
    [T] [T] => {
        split split_mut split_inclusive split_inclusive_mut rsplit rsplit_mut splitn splitn_mut
        rsplitn rsplitn_mut chunk_by chunk_by_mut strip_prefix strip_suffix split_at_unchecked
        split_at_mut_unchecked split_first_chunk split_first_chunk_mut split_last_chunk
        split_last_chunk_mut split_off split_off_mut split_off_first split_off_first_mut split_off_last
        split_off_last_mut get_disjoint_mut get_disjoint_unchecked_mut as_flattened as_flattened_mut
        clone_from_slice is_ascii eq_ignore_ascii_case make_ascii_uppercase make_ascii_lowercase
        trim_ascii trim_ascii_start trim_ascii_end
    }

    ArrayMethods HasArrayMethod "use `iter`, or `std::array::from_fn`"
    [T, const N: usize] [T; N] => { each_ref each_mut }

    IteratorMethods HasIteratorMethod "walk the items with `for`"
    [S, T] Items<S, T>, [T] Range<T>, [T] RangeInclusive<T> => {
        collect partition unzip peekable fuse cycle size_hint try_fold try_for_each rposition rfind rfold
        nth_back is_sorted is_sorted_by is_sorted_by_key cmp partial_cmp eq ne lt le gt ge
    }

    RemainderMethods HasRemainder "take it from the slice: `&x[x.len() / size * size..]`"
    [S, T] Items<S, T> => { remainder into_remainder }

    OptionMethods HasOptionMethod "write a `match`"
    [T] Option<T> => {
        as_slice as_mut_slice unwrap_unchecked inspect as_deref as_deref_mut get_or_insert_default
        get_or_insert_with take_if unzip transpose
    }

    ResultMethods HasResultMethod "write a `match`"
    [T, E] Result<T, E> => {
        is_err_and inspect inspect_err as_ref as_mut as_deref as_deref_mut expect_err unwrap_err
        unwrap_unchecked unwrap_err_unchecked transpose map_or_else and or or_else copied cloned flatten
    }

    ByteOrderMethods HasByteOrder "use `to_le_bytes`, `to_be_bytes` or `swap_bytes`, of an integer or of `to_bits()`"
    [T: crate::prelude::Numeric] T => { to_be to_le to_ne_bytes }

    FloatMethods HasFloatMethod "use `as`, `to_bits`, or `is_nan` and its kin"
    [] f32, [] f64 => { classify to_int_unchecked to_le_bytes to_be_bytes }

    AsciiMethods HasAscii "compare the byte with ranges, as in `matches!(byte, b'0'..=b'9')`"
    [] u8 => {
        is_ascii is_ascii_alphabetic is_ascii_alphanumeric is_ascii_control is_ascii_digit is_ascii_graphic
        is_ascii_hexdigit is_ascii_lowercase is_ascii_punctuation is_ascii_uppercase is_ascii_whitespace
        to_ascii_lowercase to_ascii_uppercase eq_ignore_ascii_case
    }

    IntegerMethods HasIntegerMethod "use a `checked_`, `wrapping_` or `overflowing_` method, with `as`"
    [T: super::integer::Integer] T => {
        strict_add strict_sub strict_mul strict_div strict_rem strict_div_euclid strict_rem_euclid
        strict_neg strict_abs strict_shl strict_shr strict_pow strict_add_signed strict_sub_signed
        strict_add_unsigned strict_sub_unsigned unchecked_add unchecked_sub unchecked_mul unchecked_neg
        unchecked_shl unchecked_shr checked_sub_signed checked_signed_diff saturating_sub_signed
        wrapping_sub_signed overflowing_sub_signed
    }
}
