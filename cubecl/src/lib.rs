//! GPU kernels in Rust, for CUDA, Vulkan and wgpu.
