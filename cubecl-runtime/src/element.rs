//! What a buffer holds, and its bytes.

mod compound;
mod layout;

pub use layout::ByteLayout;

use cubecl_ir::{Elem, e4m3, e5m2};
use half::{bf16, f16};
use std::borrow::Cow;
use std::fmt;

/// What a [`Buffer`](crate::Buffer) can hold: a number, a `bool`, a vector or an atomic; or an array, a
/// tuple, an `Option`, an enum or a `#[repr(C)]` struct of such types. An enum or a struct implements it
/// only by deriving `CubeType`.
///
/// Any bytes are read as a valid value, so what a kernel writes cannot make one that Rust forbids.
#[diagnostic::on_unimplemented(
    message = "a buffer cannot hold a `{Self}`",
    note = "it holds numbers, `bool`s, vectors and atomics, and arrays, tuples, `Option`s, `CubeType` enums and `#[repr(C)]` `CubeType` structs of them"
)]
pub trait Storable: Sized + Send + Sync + 'static {
    /// The type in which a binding counts.
    #[doc(hidden)]
    const UNIT: Elem = Elem::U8;

    /// What it takes up as a part of another value, as [`store_bytes`](Self::store_bytes) writes it.
    #[doc(hidden)]
    const LAYOUT: ByteLayout = ByteLayout::of_number(size_of::<Self>());

    /// What it takes up as a buffer's element, as [`to_bytes`](Self::to_bytes) writes it.
    #[doc(hidden)]
    const STRIDE: usize = Self::LAYOUT.size;

    /// Writes the value at the start of `bytes`, and leaves its padding as it is.
    #[doc(hidden)]
    fn store_bytes(&self, bytes: &mut [u8]);

    /// Reads the value at the start of `bytes`.
    #[doc(hidden)]
    fn load_bytes(bytes: &[u8]) -> Self;

    #[doc(hidden)]
    fn to_bytes(items: &[Self]) -> Cow<'_, [u8]> {
        let mut bytes = vec![0; items.len() * Self::LAYOUT.size];
        store_each(items, &mut bytes);
        bytes.into()
    }

    /// Adds the first `len` values in `bytes` to `items`.
    #[doc(hidden)]
    fn append_bytes(bytes: &[u8], len: usize, items: &mut Vec<Self>) {
        items.extend((0..len).map(|at| Self::load_bytes(&bytes[at * Self::LAYOUT.size..])));
    }

    #[doc(hidden)]
    fn name() -> &'static str {
        std::any::type_name::<Self>()
    }
}

fn store_each<T: Storable>(items: &[T], bytes: &mut [u8]) {
    for (at, item) in items.iter().enumerate() {
        item.store_bytes(&mut bytes[at * T::LAYOUT.size..]);
    }
}

/// A number type that a [`Buffer`](crate::Buffer) or a tensor can hold.
#[diagnostic::on_unimplemented(
    message = "a tensor cannot hold a `{Self}`",
    note = "it holds floats and integers of a fixed size, and a `Buffer` also holds `bool`, `usize` and records"
)]
pub trait Element: Storable + bytemuck::Pod + fmt::Debug + sealed::Sealed {
    /// The type, as a value.
    const ELEM: Elem;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($ty:ty => $elem:ident),*) => {$(
        impl sealed::Sealed for $ty {}

        impl Element for $ty {
            const ELEM: Elem = Elem::$elem;
        }

        impl Storable for $ty {
            const UNIT: Elem = Elem::$elem;

            fn store_bytes(&self, bytes: &mut [u8]) {
                bytes[..size_of::<Self>()].copy_from_slice(bytemuck::bytes_of(self));
            }

            fn load_bytes(bytes: &[u8]) -> Self {
                bytemuck::pod_read_unaligned(&bytes[..size_of::<Self>()])
            }

            fn to_bytes(items: &[Self]) -> Cow<'_, [u8]> {
                Cow::Borrowed(bytemuck::cast_slice(items))
            }

            fn append_bytes(bytes: &[u8], len: usize, items: &mut Vec<Self>) {
                let chunks = bytes[..len * size_of::<Self>()].chunks_exact(size_of::<Self>());
                match bytemuck::try_cast_slice(&bytes[..len * size_of::<Self>()]) {
                    Ok(aligned) => items.extend_from_slice(aligned),
                    Err(_) => items.extend(chunks.map(Self::load_bytes)),
                }
            }

            fn name() -> &'static str {
                stringify!($ty)
            }
        }
    )*};
}

elements!(
    i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64,
    i128 => I128, u128 => U128, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64, e4m3 => E4M3,
    e5m2 => E5M2
);

macro_rules! sizes {
    ($($ty:ty => $stored:ty),*) => {$(
        impl Storable for $ty {
            const UNIT: Elem = <$stored>::UNIT;
            const LAYOUT: ByteLayout = <$stored>::LAYOUT;

            fn store_bytes(&self, bytes: &mut [u8]) {
                (*self as $stored).store_bytes(bytes);
            }

            fn load_bytes(bytes: &[u8]) -> Self {
                <$stored>::load_bytes(bytes) as Self
            }
        }
    )*};
}

#[cfg(target_pointer_width = "64")]
sizes!(usize => u64, isize => i64);
#[cfg(target_pointer_width = "32")]
sizes!(usize => u32, isize => i32);

/// It is a byte in a buffer of its own, and a word in a record. Only zero is false.
impl Storable for bool {
    const UNIT: Elem = Elem::Bool;
    const LAYOUT: ByteLayout = u32::LAYOUT;
    const STRIDE: usize = 1;

    fn store_bytes(&self, bytes: &mut [u8]) {
        u32::from(*self).store_bytes(bytes);
    }

    fn load_bytes(bytes: &[u8]) -> Self {
        u32::load_bytes(bytes) != 0
    }

    fn to_bytes(items: &[Self]) -> Cow<'_, [u8]> {
        Cow::Borrowed(bytemuck::cast_slice(items))
    }

    fn append_bytes(bytes: &[u8], len: usize, items: &mut Vec<Self>) {
        items.extend(bytes[..len].iter().map(|&byte| byte != 0));
    }
}
