//! What an instruction can reach, and how addresses lead to memory.

use super::{Block, Cluster, GlobalMemory, LANES, Mask, Row, SHARED_BASE, Warp, lanes_of};
use crate::fault::{Result, bail, ensure, fault};

/// Generic addresses below the global ones are cut into windows, one for each other space.
const WINDOW_BITS: u32 = 40;
/// Above these bits a shared address holds 0 for "this block", or else a rank plus one.
const OFFSET_BITS: u32 = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Generic,
    Global,
    Shared,
    ClusterShared,
    Local,
    Parameter,
}

impl Space {
    /// The generic address of this space's address 0.
    pub fn window(self) -> u64 {
        let index = match self {
            Self::Generic | Self::Global => 0,
            Self::Shared | Self::ClusterShared => 1,
            Self::Local => 2,
            Self::Parameter => 3,
        };
        index << WINDOW_BITS
    }

    #[inline]
    pub fn of_generic(address: u64) -> Self {
        match address >> WINDOW_BITS {
            1 => Self::ClusterShared,
            2 => Self::Local,
            3 => Self::Parameter,
            _ => Self::Global,
        }
    }

    /// The same shared address, generic or not, in the block of another rank.
    pub fn in_rank(address: u64, rank: u32) -> u64 {
        address & !(0xff << OFFSET_BITS) | u64::from(rank + 1) << OFFSET_BITS
    }
}

#[derive(Clone, Copy)]
pub enum Place {
    Global(u64),
    Shared { rank: usize, address: u32 },
    Local(u32),
    Parameter(u32),
}

pub struct Context<'a> {
    pub warp: &'a mut Warp,
    pub cluster: &'a mut Cluster,
    pub global: &'a mut GlobalMemory,
    pub parameters: &'a [u8],
}

impl Context<'_> {
    #[inline]
    pub fn block(&mut self) -> &mut Block {
        &mut self.cluster.blocks[self.warp.rank]
    }

    /// The lanes of this warp that exist and have not exited.
    pub fn live(&self) -> Mask {
        self.cluster.blocks[self.warp.rank].live[self.warp.index]
    }

    /// Notes that the warp has passed a barrier, for the proxy fences that follow.
    pub fn note_sync(&mut self) {
        self.warp.synced_at = self.block().shared.tick();
    }

    /// `alignment` is a power of two.
    #[inline(always)]
    pub fn locate(&self, space: Space, address: u64, alignment: usize) -> Result<Place> {
        ensure!(
            address & (alignment as u64 - 1) == 0,
            Misaligned,
            "misaligned address: {address:#x} is not a multiple of {alignment}"
        );
        let space = if space == Space::Generic { Space::of_generic(address) } else { space };
        let low = address as u32;
        Ok(match space {
            Space::Generic | Space::Global => Place::Global(address),
            Space::Local => Place::Local(low),
            Space::Parameter => Place::Parameter(low),
            Space::ClusterShared if low >> OFFSET_BITS != 0 => {
                let rank = (low >> OFFSET_BITS) as usize - 1;
                self.check_peer(rank)?;
                Place::Shared { rank, address: low & ((1 << OFFSET_BITS) - 1) }
            }
            Space::Shared | Space::ClusterShared => {
                Place::Shared { rank: self.warp.rank, address: low }
            }
        })
    }

    pub fn check_peer(&self, rank: usize) -> Result<()> {
        let Some(peer) = self.cluster.blocks.get(rank) else {
            bail!(OutOfRange, "out of range: the cluster has no block of rank {rank}");
        };
        ensure!(!peer.has_exited(), OutOfRange, "the block of rank {rank} has already exited");
        Ok(())
    }

    /// The rank and the address within that block.
    pub fn locate_shared(
        &self,
        space: Space,
        address: u64,
        alignment: usize,
    ) -> Result<(usize, u32)> {
        match self.locate(space, address, alignment)? {
            Place::Shared { rank, address } => Ok((rank, address)),
            _ => bail!(OutOfRange, "out of range: {address:#x} is not a shared address"),
        }
    }

    /// A shortcut for loads: the address and the bytes of one stretch of memory, if every lane can
    /// read its `size` bytes from it with no further check.
    pub fn plain_bytes(
        &self,
        space: Space,
        addresses: &Row,
        lanes: Mask,
        size: usize,
    ) -> Option<(u64, &[u8])> {
        let (start, bytes, significant) = match space {
            Space::Global | Space::Generic => {
                let (start, bytes) = self.global.allocation(addresses[lanes_of(lanes).next()?])?;
                (start, bytes, u64::MAX)
            }
            Space::Shared => {
                let bytes = self.cluster.blocks[self.warp.rank].shared.if_settled()?;
                (SHARED_BASE.into(), bytes, u32::MAX.into())
            }
            Space::Parameter => (0, self.parameters, u32::MAX.into()),
            Space::ClusterShared | Space::Local => return None,
        };
        let last = bytes.len().checked_sub(size)? as u64;
        let is_plain = |lane: usize| {
            let offset = addresses[lane].wrapping_sub(start) & significant;
            offset <= last && offset & (size as u64).wrapping_sub(1) == 0
        };
        lanes_of(lanes).all(is_plain).then_some((start, bytes))
    }

    #[inline(always)]
    pub fn read(&mut self, place: Place, lane: usize, size: usize) -> Result<&[u8]> {
        match place {
            Place::Global(address) => Ok(self.global.bytes(address, size)?),
            Place::Shared { rank, address } => self.cluster.blocks[rank].shared.read(address, size),
            Place::Local(offset) => Ok(self.local(offset, lane, size)?),
            Place::Parameter(offset) => {
                let bytes = self.parameters.get(offset as usize..offset as usize + size);
                bytes.ok_or_else(|| {
                    fault!(OutOfRange, "out of range: {size} bytes at parameter offset {offset}")
                })
            }
        }
    }

    #[inline(always)]
    pub fn write(&mut self, place: Place, lane: usize, size: usize) -> Result<&mut [u8]> {
        match place {
            Place::Global(address) => {
                self.cluster.idle_polls = 0;
                self.global.bytes(address, size)
            }
            Place::Shared { rank, address } => {
                self.cluster.idle_polls = 0;
                self.cluster.blocks[rank].shared.write(address, size, self.warp.thread(lane))
            }
            Place::Local(offset) => self.local(offset, lane, size),
            Place::Parameter(_) => bail!(OutOfRange, "a kernel's parameters cannot be written"),
        }
    }

    #[inline]
    fn local(&mut self, offset: u32, lane: usize, size: usize) -> Result<&mut [u8]> {
        let (offset, frame) = (offset as usize, self.warp.local.len() / LANES);
        ensure!(
            offset + size <= frame,
            OutOfRange,
            "out of range: {size} bytes at offset {offset} of {frame} bytes of local memory"
        );
        Ok(&mut self.warp.local[lane * frame + offset..][..size])
    }
}
