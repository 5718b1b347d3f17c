//! The cube attribute and its derives.
