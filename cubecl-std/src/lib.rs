//! Tensors, layouts and views.
