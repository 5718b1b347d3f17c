//! CUDA C++ code generator and CUDA runtime.
