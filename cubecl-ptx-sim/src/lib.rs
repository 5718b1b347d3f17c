//! A PTX simulator that stands in for the CUDA driver in tests.
