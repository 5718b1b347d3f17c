//! What a buffer holds, and its bytes.

use cubecl_ir::Elem;
use half::{bf16, f16};
use std::borrow::Cow;
use std::fmt;

/// What a [`Buffer`](crate::Buffer) can hold: an [`Element`], or an array or a `#[repr(C)]` struct
/// of such types. A struct implements it only by deriving `CubeType`.
#[diagnostic::on_unimplemented(
    message = "a buffer cannot hold a `{Self}`",
    note = "it holds numbers of a fixed size, and arrays and `#[repr(C)]` `CubeType` structs of them"
)]
pub trait Storable: Sized + Send + Sync + 'static {
    /// The type in which a binding counts.
    #[doc(hidden)]
    const UNIT: Elem = Elem::U8;

    /// Writes the value at the start of `bytes`, and leaves its padding as it is.
    #[doc(hidden)]
    fn store_bytes(&self, bytes: &mut [u8]);

    /// Reads the value at the start of `bytes`.
    #[doc(hidden)]
    fn load_bytes(bytes: &[u8]) -> Self;

    #[doc(hidden)]
    fn to_bytes(items: &[Self]) -> Cow<'_, [u8]> {
        let mut bytes = vec![0; size_of_val(items)];
        store_each(items, &mut bytes);
        bytes.into()
    }

    /// Adds the first `len` values in `bytes` to `items`.
    #[doc(hidden)]
    fn append_bytes(bytes: &[u8], len: usize, items: &mut Vec<Self>) {
        items.extend((0..len).map(|at| Self::load_bytes(&bytes[at * size_of::<Self>()..])));
    }

    #[doc(hidden)]
    fn name() -> &'static str {
        std::any::type_name::<Self>()
    }
}

fn store_each<T: Storable>(items: &[T], bytes: &mut [u8]) {
    for (at, item) in items.iter().enumerate() {
        item.store_bytes(&mut bytes[at * size_of::<T>()..]);
    }
}

impl<T: Storable, const N: usize> Storable for [T; N] {
    fn store_bytes(&self, bytes: &mut [u8]) {
        store_each(self, bytes);
    }

    fn load_bytes(bytes: &[u8]) -> Self {
        std::array::from_fn(|at| T::load_bytes(&bytes[at * size_of::<T>()..]))
    }
}

/// A number type that a [`Buffer`](crate::Buffer) or a tensor can hold.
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
    i128 => I128, u128 => U128, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64
);
