//! The kernel language and typed launch.
