//! The options of `belay eval` and `belay mcp`.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand, value_parser};

#[derive(Args)]
pub struct Eval {
    pub workflow: String,
    /// JSON or JSON Lines, each case as {"name", "input", "expect": {"status", "output", "schema"}}
    pub file: PathBuf,
    /// How many times to run each case
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub repeat: u16,
    /// How many runs are under way at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(1..))]
    pub concurrency: u16,
    /// Exit with 1 if a smaller share of the runs passes
    #[arg(long, value_name = "0..1", default_value_t = 1.0, value_parser = share)]
    pub min_success: f64,
}

#[derive(Subcommand)]
pub enum Mcp {
    /// Write a contract for each tool of an MCP server
    #[command(after_help = "Example:\n  belay mcp import -- mcp-server-time")]
    Import(McpImport),
}

#[derive(Args)]
#[command(group(ArgGroup::new("mcp_server").required(true).args(["url", "command"])))]
pub struct McpImport {
    /// A server that speaks streamable HTTP
    #[arg(long)]
    pub url: Option<String>,
    /// A header for --url, and the variable that holds its value
    #[arg(long, value_name = "HEADER=VARIABLE", value_parser = header, requires = "url")]
    pub header_env: Vec<(String, String)>,
    /// A variable that the server's command needs
    #[arg(long, value_name = "VARIABLE")]
    pub env: Vec<String>,
    /// [default: all]
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub tools: Vec<String>,
    /// Put before each contract's name
    #[arg(long, default_value = "", hide_default_value = true)]
    pub prefix: String,
    /// A server that speaks on standard input and output
    #[arg(last = true)]
    pub command: Vec<String>,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("give a number from 0 to 1")
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let parts = super::files::mapping(text).ok().filter(|(_, variable)| !variable.is_empty());
    parts.ok_or("write it as HEADER=VARIABLE")
}
