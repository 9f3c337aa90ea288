//! A command that is sent again with its key counts once.

use belay_protocol::Json;
use belay_protocol::json::digest;

use super::Decider;
use crate::{Command, Fact, Refusal};

impl Decider<'_> {
    pub(super) fn handle_once(&mut self, key: &str, command: Command) -> Result<(), Refusal> {
        let key = digest(&[key])[..16].to_owned();
        let digest = digest(&[&key, &meaning(&command)?.digest()])[..8].to_owned();
        match self.run.command_keys.iter().find(|(known, _)| *known == key) {
            Some((_, earlier)) if *earlier == digest => return self.handle(Command::Wake),
            Some(_) => {
                let cause = "that idempotency key came with another command; give each its own";
                return Err(Refusal::NotAllowed(cause.to_owned()));
            }
            None => {}
        }
        // The key is recorded only with the command's first event, so that a refusal uses up no
        // key.
        self.pending_key = Some(Fact::CommandKeyed { key, digest });
        self.handle(command)?;
        // A command that changed nothing now might change something if it came again later.
        if let Some(keyed) = self.pending_key.take().filter(|_| !self.run.has_ended()) {
            self.record(keyed);
        }
        Ok(())
    }
}

/// Returns what must be equal in a repeat of a command. Its sender and reason may differ.
fn meaning(command: &Command) -> Result<Json, Refusal> {
    Ok(match command {
        Command::Resolve { request, answer, .. } => Json::of(&("resolve", request, answer)),
        Command::ResolveEach { answer, .. } => Json::of(&("resolve each", answer)),
        Command::Signal { name, value, .. } => Json::of(&("signal", name, value)),
        Command::Cancel { .. } => Json::of(&"cancel"),
        Command::Amend { patch, .. } => Json::of(&("amend", patch)),
        _ => {
            let cause = "only resolve, signal, cancel and amend take an idempotency key";
            return Err(Refusal::NotAllowed(cause.to_owned()));
        }
    })
}
