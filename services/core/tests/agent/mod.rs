//! The rules of the `agent` action. Each test plays the model, the tools and the people.

mod attachments;
mod budgets;
use belay_core::{Answer, Command};
use belay_protocol::{Code, Outcome, Report};
mod context_window;
mod replies;
mod rig;
mod roles;
mod story;
mod threads;
use belay_spec::Catalog;
use belay_spec::chat::{MODEL_AGENT, Message};
use serde_json::{Value, json};

use crate::{contract, workflow};
use rig::{Rig, assert_replays, project, project_with};
