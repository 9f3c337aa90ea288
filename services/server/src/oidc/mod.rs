//! Logins with OpenID Connect: access tokens for the API, and sessions for the console.

mod cookies;
mod provider;
mod sessions;
mod sign_in;
mod signatures;

use std::path::Path;

use anyhow::Result;
use belay_node::settings::{Oidc, PersonRole};
use belay_protocol::Millis;
use belay_protocol::text::one_line;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::caller::{Caller, Role, Scope};
use provider::{CLOCK_SKEW_SECONDS, Provider};

pub(super) use provider::LoginError;
pub(super) use sessions::Sessions;
pub(super) use sign_in::{NAVIGATIONS, OTHER_ROUTES, routes};

const NAME_CLAIMS: [&str; 3] = ["preferred_username", "email", "sub"];
const MAX_NAME_CHARS: usize = 200;

/// The provider of `[oidc]`, and what its groups mean here.
pub(super) struct Logins {
    settings: Oidc,
    provider: Provider,
    /// It is `None` without `[oidc.console]`.
    pub sessions: Option<Sessions>,
}

/// Somebody whom the provider has vouched for.
#[derive(Serialize, Deserialize)]
pub(super) struct Identity {
    name: String,
    /// Only the groups that the settings name are kept, since a cookie has little room.
    groups: Vec<String>,
    pub expires_at_ms: Millis,
}

impl Logins {
    /// Reads the secrets and the files that the settings name.
    pub fn new(settings: &Oidc, project: &Path) -> Result<Self> {
        Ok(Self {
            provider: Provider::new(settings, project)?,
            sessions: settings.console.as_ref().map(Sessions::new).transpose()?,
            settings: settings.clone(),
        })
    }

    /// Checks a bearer token. It returns `None` if that cannot be one of the provider's for the API.
    pub async fn access_token(&self, token: &str) -> Option<Result<Identity, LoginError>> {
        let audience = self.settings.audience.as_ref().filter(|_| token.split('.').count() == 3)?;
        Some(self.provider.verify(token, audience).await.and_then(|claims| {
            if claims.get("cnf").is_some() {
                let cause = "the token is bound to a key, which Belay does not check";
                return Err(LoginError::Invalid(format!("{cause}; ask for a bearer token")));
            }
            let seconds = claims["exp"].as_f64().unwrap_or(0.0) + CLOCK_SKEW_SECONDS as f64;
            self.identity(&claims, (seconds * 1000.0) as Millis)
        }))
    }

    /// Gives the rights that a person's groups have under the present settings.
    pub fn caller(&self, Identity { name, groups, .. }: &Identity) -> Caller {
        let roles = self.settings.roles.iter().filter(|it| groups.contains(&it.group)).map(|it| {
            let role = match it.role {
                PersonRole::Viewer => Role::Viewer,
                PersonRole::Operator => Role::Operator,
                PersonRole::Admin => Role::Admin,
            };
            (role, Scope(it.workflows.clone()))
        });
        let approves_for = (self.settings.approval_groups.iter())
            .filter(|(_, members)| members.iter().any(|it| groups.contains(it)));
        let groups = approves_for.map(|(group, _)| group.clone()).collect();
        Caller { name: name.clone(), roles: roles.collect(), groups, agents: None }
    }

    fn identity(&self, claims: &Value, expires_at_ms: Millis) -> Result<Identity, LoginError> {
        let Oidc { name_claim, roles, approval_groups, .. } = &self.settings;
        let wanted = name_claim.as_deref().map_or(NAME_CLAIMS.to_vec(), |it| vec![it]);
        let name = (wanted.iter())
            .find_map(|name| claim(claims, name)?.as_str().filter(|it| !it.trim().is_empty()))
            .ok_or_else(|| LoginError::Invalid(format!("the token has no `{}`", wanted[0])))?;
        let listed = match self.groups_in(claims) {
            Some(Value::Array(groups)) => groups.iter().collect(),
            single => Vec::from_iter(single),
        };
        let known = roles.iter().map(|it| &it.group).chain(approval_groups.values().flatten());
        let mut groups: Vec<_> =
            known.filter(|group| listed.iter().any(|it| **it == **group)).cloned().collect();
        groups.sort();
        groups.dedup();
        Ok(Identity { name: one_line(name, MAX_NAME_CHARS), groups, expires_at_ms })
    }

    fn groups_in<'c>(&self, claims: &'c Value) -> Option<&'c Value> {
        claim(claims, self.settings.groups_claim.as_deref().unwrap_or("groups"))
    }
}

/// A claim's own name may have dots too, as an address does.
fn claim<'c>(claims: &'c Value, name: &str) -> Option<&'c Value> {
    claims.get(name).or_else(|| name.split('.').try_fold(claims, |value, key| value.get(key)))
}
