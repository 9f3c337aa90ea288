//! Who holds which secret.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Spanned;

/// The variable that holds one operator's token, for a server or for a client.
pub const TOKEN_VARIABLE: &str = "BELAY_TOKEN";
pub(super) const FILE_VARIABLE: &str = "BELAY_TOKENS_FILE";
const MIN_SECRET_CHARS: usize = 16;

/// A viewer may only read, and an operator may also send commands. A worker may only take tasks.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Role {
    Viewer,
    Operator,
    Worker,
}

/// The holder of a token.
pub(super) struct Caller {
    pub name: String,
    pub role: Role,
    /// The groups whose approvals the holder may answer.
    pub groups: Vec<String>,
    /// The only agents that a worker may serve, if its token lists any.
    agents: Option<Vec<String>>,
}

impl Caller {
    /// Whether this worker may take the tasks of an agent.
    pub fn may_serve(&self, agent: &str) -> bool {
        self.agents.as_ref().is_none_or(|agents| agents.iter().any(|it| it == agent))
    }
}

/// The holders by the hashes of their secrets, since hashes compare in constant time and strings do
/// not.
#[derive(Default)]
pub(super) struct Tokens(Vec<(blake3::Hash, Arc<Caller>)>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    token: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    role: Role,
    agents: Option<Vec<String>>,
    #[serde(default)]
    groups: Vec<String>,
    /// This takes any type of value, since the parser's error for a wrong type would quote the
    /// secret.
    secret: Spanned<toml::Value>,
}

impl Tokens {
    /// Reads the tokens that the environment gives, which may be none.
    pub fn from_environment() -> Result<Self> {
        let mut tokens = Self::default();
        let set = |name| std::env::var_os(name).filter(|it| !it.is_empty());
        if let Some(path) = set(FILE_VARIABLE) {
            tokens.read(Path::new(&path))?;
        }
        if let Some(secret) = set(TOKEN_VARIABLE) {
            let caller = Caller {
                name: "operator".to_owned(),
                role: Role::Operator,
                groups: Vec::new(),
                agents: None,
            };
            tokens.add(&secret.to_string_lossy(), caller).context(TOKEN_VARIABLE)?;
        }
        Ok(tokens)
    }

    fn read(&mut self, path: &Path) -> Result<()> {
        let place = path.display();
        let text = belay_node::project::read_text(path, &place.to_string())
            .with_context(|| format!("{FILE_VARIABLE} must name a file of tokens"))?;
        let line = |offset: usize| text[..offset].matches('\n').count() + 1;
        // The parser's own message is not used, since it shows the line and so perhaps a secret.
        let File { token: entries } = toml::from_str(&text).map_err(|mistake| {
            let line = line(mistake.span().map_or(0, |it| it.start));
            let cause = mistake.message();
            anyhow!("{place}:{line}: {cause}; write [[token]] tables of name, role and secret")
        })?;
        ensure!(
            !entries.is_empty(),
            "{place}:1: it has no [[token]]; add one, or unset {FILE_VARIABLE}"
        );
        for Entry { name, role, groups, agents, secret } in entries {
            let added = match secret.get_ref().as_str() {
                Some(secret) => {
                    self.add(secret, Caller { name: name.trim().to_owned(), role, groups, agents })
                }
                None => Err(anyhow!("a secret is text; put it in quotes")),
            };
            added.with_context(|| format!("{place}:{}", line(secret.span().start)))?;
        }
        Ok(())
    }

    fn add(&mut self, secret: &str, caller: Caller) -> Result<()> {
        let secret = secret.trim();
        let advice = "make one with `openssl rand -hex 24`";
        ensure!(
            secret.len() >= MIN_SECRET_CHARS && secret.bytes().all(|it| it.is_ascii_graphic()),
            "a secret needs at least {MIN_SECRET_CHARS} ASCII characters and no spaces; {advice}"
        );
        ensure!(!caller.name.is_empty(), "the name is empty; write who holds the token");
        ensure!(
            caller.agents.is_none() || caller.role == Role::Worker,
            "`agents` limits only a worker's token; remove it"
        );
        if let Some(other) = self.holder(secret) {
            anyhow::bail!("`{}` has the same secret; {advice}", other.name);
        }
        self.0.push((blake3::hash(secret.as_bytes()), Arc::new(caller)));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Finds whose secret this is.
    pub fn holder(&self, secret: &str) -> Option<&Arc<Caller>> {
        let given = blake3::hash(secret.as_bytes());
        self.0.iter().find(|(hash, _)| *hash == given).map(|(_, caller)| caller)
    }
}
