//! Who accesses memory.

use std::fmt;

/// A [`Kind`] and a number, packed so that the history of a scalar stays small.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Actor(u16);

/// The last three are asynchronous. The operations of such an actor are awaited in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Unit,
    /// A plane in a matrix operation, numbered by its first unit.
    Plane,
    /// A warpgroup's wgmmas.
    Wgmmas,
    /// A unit's TMA stores.
    TmaStores,
    /// The TMA loads that signal one mbarrier.
    TmaLoads,
}

const NUMBER_BITS: u32 = 13;

impl Actor {
    fn new(kind: Kind, number: u32) -> Self {
        Self((kind as u16) << NUMBER_BITS | number as u16)
    }

    pub(crate) fn unit(unit: u32) -> Self {
        Self::new(Kind::Unit, unit)
    }

    pub(crate) fn plane(first_unit: u32) -> Self {
        Self::new(Kind::Plane, first_unit)
    }

    pub(crate) fn wgmmas(warpgroup: u32) -> Self {
        Self::new(Kind::Wgmmas, warpgroup)
    }

    pub(crate) fn tma_stores(unit: u32) -> Self {
        Self::new(Kind::TmaStores, unit)
    }

    /// `None` if the mbarrier's number does not fit.
    pub(crate) fn tma_loads(mbarrier: usize) -> Option<Self> {
        (mbarrier < 1 << NUMBER_BITS).then(|| Self::new(Kind::TmaLoads, mbarrier as u32))
    }

    #[inline]
    pub(crate) fn kind(self) -> Kind {
        match self.0 >> NUMBER_BITS {
            0 => Kind::Unit,
            1 => Kind::Plane,
            2 => Kind::Wgmmas,
            3 => Kind::TmaStores,
            _ => Kind::TmaLoads,
        }
    }

    #[inline]
    pub(crate) fn number(self) -> usize {
        usize::from(self.0) % (1 << NUMBER_BITS)
    }

    #[inline]
    pub(crate) fn is_plane(self) -> bool {
        self.0 >> NUMBER_BITS == Kind::Plane as u16
    }

    #[inline]
    pub(crate) fn is_async(self) -> bool {
        self.0 >= (Kind::Wgmmas as u16) << NUMBER_BITS
    }

    /// Whether both are units of one plane of `width`, or that plane. At most one is asynchronous.
    #[inline]
    pub(crate) fn shares_plane(self, other: Self, width: usize) -> bool {
        usize::from((self.0 ^ other.0) & !((Kind::Plane as u16) << NUMBER_BITS)) < width
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = self.number();
        match self.kind() {
            Kind::Unit => write!(f, "unit {number}"),
            Kind::Plane => write!(f, "the plane of unit {number}"),
            Kind::Wgmmas => write!(f, "a wgmma of warpgroup {number}"),
            Kind::TmaStores => write!(f, "a TMA store of unit {number}"),
            Kind::TmaLoads => write!(f, "a TMA load"),
        }
    }
}
