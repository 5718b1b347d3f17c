//! Arrays, tuples and `Option`s in a buffer.

use super::{ByteLayout, Storable, store_each};

impl<T: Storable, const N: usize> Storable for [T; N] {
    const LAYOUT: ByteLayout = ByteLayout { size: N * T::LAYOUT.size, ..T::LAYOUT };

    fn store_bytes(&self, bytes: &mut [u8]) {
        store_each(self, bytes);
    }

    fn load_bytes(bytes: &[u8]) -> Self {
        std::array::from_fn(|at| T::load_bytes(&bytes[at * T::LAYOUT.size..]))
    }
}

macro_rules! tuples {
    ($(($($at:tt $T:ident),*))*) => {$(
        impl<$($T: Storable),*> Storable for ($($T,)*) {
            const LAYOUT: ByteLayout = ByteLayout::of_record(&[$($T::LAYOUT),*], 1);

            fn store_bytes(&self, bytes: &mut [u8]) {
                let offsets = ByteLayout::offsets([$($T::LAYOUT),*]);
                $(self.$at.store_bytes(&mut bytes[offsets[$at]..]);)*
            }

            fn load_bytes(bytes: &[u8]) -> Self {
                let offsets = ByteLayout::offsets([$($T::LAYOUT),*]);
                ($($T::load_bytes(&bytes[offsets[$at]..]),)*)
            }
        }
    )*};
}

tuples! {
    (0 A, 1 B)
    (0 A, 1 B, 2 C)
    (0 A, 1 B, 2 C, 3 D)
    (0 A, 1 B, 2 C, 3 D, 4 E)
}

impl<T: Storable> Storable for Option<T> {
    const LAYOUT: ByteLayout = ByteLayout::of_enum(&[T::LAYOUT]);

    fn store_bytes(&self, bytes: &mut [u8]) {
        let [offset] = ByteLayout::enum_offsets([T::LAYOUT]);
        u32::from(self.is_some()).store_bytes(bytes);
        self.iter().for_each(|value| value.store_bytes(&mut bytes[offset..]));
    }

    fn load_bytes(bytes: &[u8]) -> Self {
        let [offset] = ByteLayout::enum_offsets([T::LAYOUT]);
        (u32::load_bytes(bytes) != 0).then(|| T::load_bytes(&bytes[offset..]))
    }
}
