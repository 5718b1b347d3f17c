//! Matrix multiplication for every device.
