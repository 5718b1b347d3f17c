//! The kernels that most programs need.
//!
//! All but the random fill work on *lines*: the runs of a tensor along one axis. `lines` finds them,
//! `plan` deals them to *teams* of units, `worker` moves a unit's share between memory and
//! registers, and `team` combines the shares.

mod fft;
mod fold;
mod lines;
mod normalize;
mod overflow;
mod plan;
mod random;
mod reduce;
mod scan;
mod team;
mod worker;

pub use fft::{fft, ifft};
pub use normalize::{LayerNorm, RmsNorm, softmax, softmax_in_place, softmax_into};
pub use random::{Random, philox};
pub use reduce::{
    argmax, argmax_into, argmin, argmin_into, max, max_into, mean, mean_into, min, min_into, sum,
    sum_into,
};
pub use scan::{exclusive_prefix_sum, exclusive_prefix_sum_into, prefix_sum, prefix_sum_into};
pub use team::{cube_exclusive_sum, cube_inclusive_sum, cube_max, cube_min, cube_sum};
