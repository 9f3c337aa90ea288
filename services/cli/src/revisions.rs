//! Lets an application lay what people have since corrected over the outputs that a command prints.

use anyhow::Result;
use belay_protocol::Json;
use futures_util::future::LocalBoxFuture;

use crate::client::Client;

/// Finds the corrections of one application's outputs, for the length of one command.
pub trait Reviser {
    /// Returns an output of the run, or of one of its steps, as it stands now. The result is None if
    /// nobody has reviewed it, or it is not this application's.
    fn revise<'a>(
        &'a self,
        client: &'a Client,
        run_id: &'a str,
        output: &'a Json,
    ) -> LocalBoxFuture<'a, Result<Option<Json>>>;
}

/// The revisers of all applications. The default has none.
#[derive(Default)]
pub(crate) struct Revisers(Vec<Box<dyn Reviser>>);

impl FromIterator<Box<dyn Reviser>> for Revisers {
    fn from_iter<I: IntoIterator<Item = Box<dyn Reviser>>>(revisers: I) -> Self {
        Self(revisers.into_iter().collect())
    }
}

impl Revisers {
    pub async fn revise(
        &self,
        client: &Client,
        run_id: &str,
        output: &Json,
    ) -> Result<Option<Json>> {
        for reviser in &self.0 {
            if let Some(revised) = reviser.revise(client, run_id, output).await? {
                return Ok(Some(revised));
            }
        }
        Ok(None)
    }
}
