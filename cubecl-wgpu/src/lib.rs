//! WGSL code generator and wgpu runtime.
