//! `[oidc]`: logins with an OpenID Connect provider. The server reads it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;

use belay_spec::suggest::InvalidSetting;
use belay_spec::units::Duration;
use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The provider that says who a caller is, and what its groups may do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    /// The provider's address, exactly as its tokens have it in `iss`.
    pub issuer: String,
    /// The `aud` of access tokens for the API. Without it, the API takes none.
    pub audience: Option<String>,
    /// The claim that lists a person's groups, `groups` by default. Dots lead into an object.
    pub groups_claim: Option<String>,
    /// The claim that names a person in the log. By default it is the first of
    /// `preferred_username`, `email` and `sub`.
    pub name_claim: Option<String>,
    /// A PEM file with the private CA of the provider's certificate.
    pub ca_file: Option<PathBuf>,
    pub console: Option<OidcConsole>,
    /// A person has the role of each entry whose group they are in.
    #[serde(default)]
    pub roles: Vec<GroupRole>,
    /// The provider's groups that may answer for each group that approvals ask.
    #[serde(default)]
    pub approval_groups: BTreeMap<String, Vec<String>>,
}

/// The console, as a client of the provider.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OidcConsole {
    /// The address at which people open the console. The redirect URI is `URL/auth/callback`.
    pub url: String,
    pub client_id: String,
    /// The variable that holds the client's secret. A public client has none.
    pub client_secret_env: Option<String>,
    /// The variable that holds the keys which seal cookies. Every api node needs the same.
    pub cookie_key_env: String,
    /// The scopes to ask for beside `openid`, by default `profile` and `email`.
    pub scopes: Option<Vec<String>>,
    /// How long a sign-in lasts, 8h by default.
    pub session: Option<Duration>,
}

/// The role of one of the provider's groups.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupRole {
    pub group: String,
    pub role: PersonRole,
    /// The only workflows that the role holds for. By default it holds for all.
    pub workflows: Option<BTreeSet<String>>,
}

/// The roles that a login can have.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PersonRole {
    Viewer,
    Operator,
    Admin,
}

/// Whether nobody on the network can read or change what is sent to this address.
pub fn is_private(url: &Url) -> bool {
    let host = url.host_str().unwrap_or("").trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    url.scheme() == "https" || url.scheme() == "http" && is_loopback
}

impl Oidc {
    /// Finds the mistakes that the table has by itself.
    pub(super) fn errors(&self) -> Vec<InvalidSetting> {
        let mut errors = Vec::new();
        let mut check = |is_wrong: bool, key: &str, cause: &str, fix| {
            let error = InvalidSetting { key: key.to_owned(), cause: cause.to_owned(), fix };
            errors.extend(is_wrong.then_some(error));
        };
        let console = self.console.as_ref();
        let console_url = console.map(|it| ("url", &it.url));
        for (key, address) in [("issuer", &self.issuer)].into_iter().chain(console_url) {
            let is_sound = Url::parse(address)
                .is_ok_and(|it| is_private(&it) && it.query().or(it.fragment()).is_none());
            let cause = format!("`{key}` is not an address that is safe for logins");
            check(
                !is_sound,
                key,
                &cause,
                "write it as https://HOST/PATH; only loopback may be http",
            );
        }
        check(
            self.audience.is_none() && console.is_none(),
            "issuer",
            "nothing uses this provider",
            "add `audience` for the API, or [oidc.console] for the console",
        );
        check(
            console.is_some_and(|it| Some(&it.client_id) == self.audience.as_ref()),
            "audience",
            "the audience is the console's client id, so ID tokens would open the API",
            "give the API an audience of its own",
        );
        check(
            console.and_then(|it| it.session).is_some_and(|it| it.ms < 1000),
            "session",
            "a sign-in would end at once",
            "write it as 8h",
        );
        check(
            self.roles.is_empty(),
            "issuer",
            "no group has a role, so nobody could log in",
            "add [[oidc.roles]] with a `group` and its `role`",
        );
        for GroupRole { role, workflows, .. } in &self.roles {
            check(
                workflows.as_ref().is_some_and(BTreeSet::is_empty),
                "workflows",
                "`workflows` is empty",
                "name some, or remove it to allow all",
            );
            check(
                *role == PersonRole::Admin && workflows.is_some(),
                "admin",
                "an admin cannot be limited to some workflows",
                "remove `workflows`, or use the role `operator`",
            );
        }
        errors
    }
}
