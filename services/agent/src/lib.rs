//! What built-in agents share. None of it touches the engine, so an agent outside could do the same.

pub mod failures;
pub mod feed;
// `belay new agent` copies this file into projects, so it must stand alone.
pub mod protocol;
