//! Tools for the authors of workflows: the checker, workflow tests and graphs.
//!
//! Invariant: nothing here does I/O. The caller reads the files.

pub mod check;
pub mod graph;
pub mod testing;
