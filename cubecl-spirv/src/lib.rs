//! SPIR-V code generator and Vulkan runtime.
