//! Counts words. Put your own work in its place, and describe that in the contract.

use belay_protocol::agent as belay;

use belay::{Call, Failure};
use serde::{Deserialize, Serialize};

const EMPTY_TEXT: u16 = 101;

#[derive(Deserialize)]
struct Input {
    texts: Vec<String>,
}

#[derive(Serialize)]
struct Output {
    words: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct Progress {
    done: usize,
    words: usize,
}

fn handle(input: Input, call: &Call) -> Result<Output, Failure> {
    let mut progress: Progress = call.resumed().unwrap_or_default();
    for text in input.texts.iter().skip(progress.done) {
        progress.done += 1;
        if text.trim().is_empty() {
            return Err(Failure::new(EMPTY_TEXT, format!("text {} has no words", progress.done)));
        }
        progress.words += text.split_whitespace().count();
        call.save(&progress);
    }
    eprintln!("read {} texts", progress.done);
    Ok(Output { words: progress.words })
}

fn main() -> std::io::Result<()> {
    belay::serve(handle)
}
