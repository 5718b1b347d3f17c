//! The kernels that most programs need.
//!
//! Reductions, scans and norms work on *lines*: the runs of a tensor along one axis. `lines` finds them,
//! `plan` deals them to *teams* of units, `worker` moves a unit's share between memory and
//! registers, and `team` combines the shares. Maps, gathers and scatters `walk` over elements.

mod fft;
mod fold;
mod gather;
mod lines;
mod map;
mod normalize;
mod overflow;
mod plan;
mod random;
mod reduce;
mod rope;
mod sample;
mod scan;
mod sort;
mod team;
mod walk;
mod work;
mod worker;

pub use fft::{fft, ifft};
pub use gather::{gather, gather_into, scatter_add_into, scatter_into};
pub use map::{AnyTensor, Elementwise, copy_into, map, map_in_place, map_into};
pub use normalize::{LayerNorm, RmsNorm, softmax, softmax_in_place, softmax_into};
pub use random::{Random, philox};
pub use reduce::{
    argmax, argmax_into, argmin, argmin_into, max, max_into, mean, mean_into, min, min_into, sum,
    sum_into,
};
pub use rope::{KvCache, Pairing, Rope};
pub use sample::Sampler;
pub use scan::{exclusive_prefix_sum, exclusive_prefix_sum_into, prefix_sum, prefix_sum_into};
pub use sort::{SortOrder, sort, sort_into, sort_pairs, sort_pairs_into, top_k, top_k_into};
pub use team::{cube_exclusive_sum, cube_inclusive_sum, cube_max, cube_min, cube_sum};
