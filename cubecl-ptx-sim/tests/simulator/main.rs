//! Hand-written PTX run through the simulator: planted faults, and results known in advance.

mod clusters;
mod driver;
mod faults;
mod instructions;
mod matrices;
mod rig;
mod warps;
