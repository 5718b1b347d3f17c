//! Clients, buffers and the interface that backends implement.
