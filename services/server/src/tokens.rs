//! Who holds which secret.
//!
//! Invariant: a change to the file of tokens that is broken or cut short can take rights away, and
//! gives none.

use std::collections::BTreeSet;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use blake3::Hash;
use serde::Deserialize;
use tokio::sync::watch;
use toml::Spanned;

use super::caller::{Caller, Role, Scope};

/// The variable that holds one operator's token, for a server or for a client.
pub const TOKEN_VARIABLE: &str = "BELAY_TOKEN";
pub(super) const FILE_VARIABLE: &str = "BELAY_TOKENS_FILE";
const MIN_SECRET_CHARS: usize = 16;

/// The tokens that the environment gives, as their file has them now.
pub(super) struct Tokens(watch::Receiver<Holders>);

/// The holders by the hashes of their secrets, since hashes compare in constant time and strings do
/// not.
#[derive(Clone, Default)]
struct Holders(HashMap<Hash, Arc<Caller>>);

struct TokenFile {
    path: PathBuf,
    /// The token of [`TOKEN_VARIABLE`], which holds whatever the file says.
    fixed: Holders,
    /// The secrets that have ever had `workflows` or `agents`.
    limited: HashSet<Hash>,
}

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
    workflows: Option<BTreeSet<String>>,
    agents: Option<Vec<String>>,
    #[serde(default)]
    groups: Vec<String>,
    /// This takes any type of value, since the parser's error for a wrong type would quote the
    /// secret.
    secret: Spanned<toml::Value>,
}

impl Tokens {
    /// Reads the tokens, which may be none, and from then on follows changes to their file.
    pub fn from_environment() -> Result<Self> {
        let set = |name| std::env::var_os(name).filter(|it| !it.is_empty());
        let mut fixed = Holders::default();
        if let Some(secret) = set(TOKEN_VARIABLE) {
            let roles = vec![(Role::Operator, Scope::default())];
            let name = "operator".to_owned();
            let caller = Caller { name, roles, groups: Vec::new(), agents: None };
            fixed.add(&secret.to_string_lossy(), caller).context(TOKEN_VARIABLE)?;
        }
        let Some(path) = set(FILE_VARIABLE).map(PathBuf::from) else {
            return Ok(Self(watch::channel(fixed).1));
        };
        let text = read(&path)
            .map_err(|cause| anyhow!("{FILE_VARIABLE} must name a file of tokens: {cause}"))?;
        let mut file = TokenFile { path: path.clone(), fixed, limited: HashSet::new() };
        let (sender, receiver) = watch::channel(file.parse(&text)?);
        let renew = move |text: &_| sender.send_modify(|holders| file.renew(text, holders));
        super::watch::follow(Ok(text), move || read(&path), renew);
        Ok(Self(receiver))
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().0.is_empty()
    }

    /// Finds whose secret has this hash.
    pub fn holder(&self, secret: &Hash) -> Option<Arc<Caller>> {
        self.0.borrow().0.get(secret).cloned()
    }
}

fn read(path: &Path) -> Result<String, String> {
    let text = belay_node::project::read_text(path, &path.display().to_string());
    text.map_err(|cause| format!("{cause:#}"))
}

impl TokenFile {
    /// Takes up a changed file. If it is broken, only the known secrets that it still has go on working.
    fn renew(&mut self, text: &Result<String, String>, holders: &mut Holders) {
        let parsed =
            text.as_ref().map_err(|cause| anyhow!("{cause}")).and_then(|it| self.parse(it));
        match parsed {
            Ok(renewed) => {
                *holders = renewed;
                tracing::info!(tokens = holders.0.len(), "the tokens were read again");
            }
            Err(cause) => {
                let lines = text.iter().flat_map(|text| text.lines());
                let quoted = lines
                    .filter(|line| !line.trim_start().starts_with('#'))
                    .flat_map(|line| ['"', '\''].into_iter().flat_map(|quote| line.split(quote)));
                let left: HashSet<_> =
                    quoted.map(|it| blake3::hash(it.trim().as_bytes())).collect();
                holders.0.retain(|hash, _| left.contains(hash) || self.fixed.0.contains_key(hash));
                tracing::warn!(tokens = holders.0.len(), "no change gives any rights: {cause:#}");
            }
        }
    }

    fn parse(&mut self, text: &str) -> Result<Holders> {
        let place = self.path.display();
        let line = |offset: usize| text[..offset].matches('\n').count() + 1;
        // The parser's own message is not used, since it shows the line and so perhaps a secret.
        let File { token: entries } = toml::from_str(text).map_err(|mistake| {
            let line = line(mistake.span().map_or(0, |it| it.start));
            let cause = mistake.message();
            anyhow!("{place}:{line}: {cause}; write [[token]] tables of name, role and secret")
        })?;
        ensure!(
            !entries.is_empty(),
            "{place}:1: it has no [[token]]; add one, or unset {FILE_VARIABLE}"
        );
        let mut holders = self.fixed.clone();
        let mut limited = Vec::new();
        for entry in entries {
            let at = format!("{place}:{}", line(entry.secret.span().start));
            let has_limit = entry.workflows.is_some() || entry.agents.is_some();
            let hash = entry.add_to(&mut holders).context(at.clone())?;
            // A file that ends just before a token's limit is still valid TOML.
            ensure!(
                has_limit || !self.limited.contains(&hash),
                "{at}: this token has lost its limit; to lift that, give it a new secret or restart"
            );
            limited.extend(has_limit.then_some(hash));
        }
        self.limited.extend(limited);
        Ok(holders)
    }
}

impl Entry {
    fn add_to(self, holders: &mut Holders) -> Result<Hash> {
        let Self { name, role, workflows, agents, groups, secret } = self;
        let secret = secret.get_ref().as_str().context("a secret is text; put it in quotes")?;
        ensure!(!name.trim().is_empty(), "the name is empty; write who holds the token");
        ensure!(
            agents.is_none() || role == Role::Worker,
            "`agents` limits only a worker's token; remove it"
        );
        if let Some(workflows) = &workflows {
            ensure!(
                matches!(role, Role::Viewer | Role::Operator),
                "`workflows` limits only a viewer's or an operator's token; remove it"
            );
            ensure!(!workflows.is_empty(), "`workflows` is empty; name some, or remove it");
            workflows.iter().try_for_each(|name| belay_spec::check_name(name))?;
        }
        let roles = vec![(role, Scope(workflows))];
        holders.add(secret, Caller { name: name.trim().to_owned(), roles, groups, agents })
    }
}

impl Holders {
    fn add(&mut self, secret: &str, caller: Caller) -> Result<Hash> {
        let secret = secret.trim();
        let advice = "make one with `openssl rand -hex 24`";
        ensure!(
            secret.len() >= MIN_SECRET_CHARS && secret.bytes().all(|it| it.is_ascii_graphic()),
            "a secret needs at least {MIN_SECRET_CHARS} ASCII characters and no spaces; {advice}"
        );
        let hash = blake3::hash(secret.as_bytes());
        match self.0.insert(hash, Arc::new(caller)) {
            Some(other) => anyhow::bail!("`{}` has the same secret; {advice}", other.name),
            None => Ok(hash),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &str = "[[token]]\nname = 'a'\nrole = 'viewer'\nsecret = 'the-first-long-secret'\n\
        [[token]]\nname = 'b'\nrole = 'operator'\nsecret = 'the-second-long-secret'\nworkflows = ['w']\n";

    fn renewed(text: Result<String, String>) -> Holders {
        let path = "tokens.toml".into();
        let mut file = TokenFile { path, fixed: Holders::default(), limited: HashSet::new() };
        let mut holders = file.parse(WHOLE).unwrap();
        file.renew(&text, &mut holders);
        holders
    }

    #[test]
    fn a_file_that_is_cut_off_anywhere_gives_no_new_right() {
        let whole = renewed(Ok(WHOLE.to_owned()));
        for length in 0..WHOLE.len() {
            let holders = renewed(Ok(WHOLE[..length].to_owned()));
            assert!(holders.0.iter().all(|(hash, it)| whole.0.get(hash) == Some(it)), "{length}");
        }
    }

    #[test]
    fn a_broken_file_still_revokes_what_it_no_longer_has() {
        let names = |text| Vec::from_iter(renewed(text).0.values().map(|it| it.name.clone()));
        assert_eq!(names(Ok(WHOLE.replace("secret = 'the-first", "# secret = 'the-first"))), ["b"]);
        assert_eq!(names(Ok(WHOLE.replace("the-second", "a-third") + "oops")), ["a"]);
        assert!(names(Err("it is gone".to_owned())).is_empty());
    }
}
