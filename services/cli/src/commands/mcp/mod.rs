//! `belay mcp`: both sides of the Model Context Protocol.

pub mod import;
pub mod server;
