//! The kernel IR, its passes and target capabilities.
