//! Where a value's parts are in a buffer. This must agree with the kernel language's `Footprint`.

/// A size and an alignment, in bytes.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct ByteLayout {
    pub(crate) size: usize,
    pub(super) align: usize,
}

/// An enum's tag, which is the position of its variant.
const TAG: ByteLayout = ByteLayout::of_number(4);

impl ByteLayout {
    pub(super) const fn of_number(size: usize) -> Self {
        Self { size, align: if size == 0 { 1 } else { size } }
    }

    /// That of `fields` in order, as C lays them out, aligned to at least `align`.
    pub const fn of_record(mut fields: &[Self], mut align: usize) -> Self {
        let mut size = 0_usize;
        while let [field, rest @ ..] = fields {
            size = size.next_multiple_of(field.align) + field.size;
            align = if field.align > align { field.align } else { align };
            fields = rest;
        }
        Self { size: size.next_multiple_of(align), align }
    }

    /// Where each of a record's `fields` starts.
    pub fn offsets<const N: usize>(fields: [Self; N]) -> [usize; N] {
        let mut end = 0_usize;
        fields.map(|field| {
            let start = end.next_multiple_of(field.align);
            end = start + field.size;
            start
        })
    }

    /// That of an enum whose variants have these `fields` between them.
    pub const fn of_enum(fields: &[Self]) -> Self {
        Self::of_record(&[TAG, Self::of_list(fields)], 1)
    }

    /// Where each of an enum's `fields` starts.
    pub fn enum_offsets<const N: usize>(fields: [Self; N]) -> [usize; N] {
        let mut end = TAG.size;
        std::array::from_fn(|at| {
            let start = end.next_multiple_of(Self::of_list(&fields[at..]).align);
            end = start + fields[at].size;
            start
        })
    }

    /// That of a record of the first field and the list of the others.
    const fn of_list(mut fields: &[Self]) -> Self {
        let mut list = Self::of_number(0);
        while let [earlier @ .., last] = fields {
            list = Self::of_record(&[*last, list], 1);
            fields = earlier;
        }
        list
    }
}
