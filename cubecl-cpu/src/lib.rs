//! Runs kernels on the host by interpreting their IR.
