//! Which role each route needs, and what it shows to a caller who is limited to some workflows.
//!
//! Invariant: a route that is not listed here is only for admins. A test fails until a new route
//! has its row.

use axum::http::{Method, Uri};
use percent_encoding::percent_decode_str;

use super::caller::Role::{self, Admin, Operator, Viewer, Worker};
use super::caller::{Caller, Scope};
use Reach::{Filter, Handler, Path, Whole};

/// How a route keeps to the caller's workflows.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// Its path names each run or workflow that it is about.
    Path,
    /// Its query is a filter of runs, which is narrowed here.
    Filter,
    /// Its handler takes the [`Scope`], or shows nothing of any workflow.
    Handler,
    /// It cannot, so the caller's role must hold for all workflows.
    Whole,
}

/// The options of a query that name a run.
const RUN_OPTIONS: [&str; 3] = ["run", "after", "through"];

const RULES: &[(&str, Role, Reach)] = &[
    ("POST /v1/workflows/{workflow}/runs", Operator, Path),
    ("POST /v1/runs/{run}/resolve", Operator, Path),
    ("POST /v1/runs/{run}/signals/{name}", Operator, Path),
    ("POST /v1/runs/{run}/cancel", Operator, Path),
    ("POST /v1/runs/{run}/amend", Operator, Path),
    ("POST /v1/runs/{run}/fork", Operator, Path),
    ("POST /v1/resolve", Operator, Filter),
    ("POST /v1/signals/{name}", Operator, Filter),
    ("POST /v1/cancel", Operator, Filter),
    ("GET /v1/runs", Viewer, Filter),
    ("GET /v1/runs/{run}", Viewer, Path),
    ("GET /v1/runs/{run}/events", Viewer, Path),
    ("GET /v1/runs/{run}/events/{seq}", Viewer, Path),
    ("GET /v1/runs/{run}/stream", Viewer, Path),
    ("GET /v1/runs/{run}/steps/{state}", Viewer, Path),
    ("GET /v1/runs/{run}/diff/{other}", Viewer, Path),
    ("GET /v1/runs/{run}/story", Viewer, Path),
    ("GET /v1/runs/{run}/not-undone", Viewer, Path),
    ("GET /v1/runs/{run}/effects", Viewer, Path),
    ("GET /v1/runs/{run}/graph", Viewer, Path),
    ("GET /v1/runs/{run}/threads/{seq}", Viewer, Handler),
    ("GET /v1/threads", Viewer, Handler),
    ("GET /v1/queues", Viewer, Handler),
    ("GET /v1/stream", Viewer, Handler),
    ("POST /v1/replay", Operator, Filter),
    ("GET /v1/export", Viewer, Filter),
    ("GET /v1/redo/preview", Viewer, Filter),
    ("POST /v1/redo/jobs", Operator, Filter),
    ("GET /v1/redo/jobs", Viewer, Handler),
    ("GET /v1/redo/jobs/{job}", Viewer, Handler),
    ("POST /v1/redo/jobs/{job}/stop", Operator, Handler),
    ("POST /v1/redo/jobs/{job}/resume", Operator, Handler),
    ("GET /v1/workflows", Viewer, Handler),
    ("GET /v1/workflows/{workflow}", Viewer, Path),
    ("GET /v1/workflows/{workflow}/graph", Viewer, Path),
    ("POST /v1/workflows/{workflow}/pause", Operator, Path),
    ("POST /v1/workflows/{workflow}/resume", Operator, Path),
    ("GET /v1/agents", Viewer, Handler),
    ("POST /v1/agents/{agent}/pause", Operator, Whole),
    ("POST /v1/agents/{agent}/resume", Operator, Whole),
    ("GET /v1/pace", Viewer, Handler),
    ("GET /v1/triggers", Viewer, Handler),
    ("POST /v1/erasures", Admin, Whole),
    ("POST /v1/erasures/preview", Admin, Whole),
    ("GET /v1/erasures", Viewer, Whole),
    ("GET /v1/node", Viewer, Handler),
    ("GET /v1/nodes", Viewer, Handler),
    ("GET /v1/caller", Viewer, Handler),
    ("GET /openapi.json", Viewer, Handler),
    ("GET /metrics", Viewer, Whole),
    ("POST /v1/reload", Operator, Whole),
    ("POST /v1/verify", Operator, Whole),
    ("POST /v1/archive", Operator, Whole),
    ("POST /v1/check", Operator, Whole),
    ("POST /v1/test", Operator, Whole),
    // The role that a tool needs is checked when it is called.
    ("POST /mcp", Viewer, Handler),
    ("GET /mcp", Viewer, Handler),
    ("DELETE /mcp", Viewer, Handler),
    ("POST /v1/workers", Worker, Whole),
    ("POST /v1/workers/{connection}/input", Worker, Whole),
    ("POST /v1/workers/{connection}/output", Worker, Whole),
    ("POST /v1/workers/{connection}/exit", Worker, Whole),
];

/// The rules of Belay's own routes, and of those that applications add.
#[derive(Default)]
pub(super) struct Policy {
    /// Each application's name, with the workflows whose data its routes show.
    pub applications: Vec<(&'static str, &'static [&'static str])>,
}

impl Policy {
    /// Returns the workflows that a request is allowed for, or says why it is refused. A filter in
    /// `uri` is narrowed to them.
    pub fn authorize(
        &self,
        caller: &Caller,
        method: &Method,
        uri: &mut Uri,
    ) -> Result<Scope, String> {
        let method = if method == Method::HEAD { &Method::GET } else { method };
        let path = uri.path();
        let application = (self.applications.iter())
            .find(|(name, _)| path.split('/').skip(1).take(2).eq(["v1", name]));
        let (template, needed, reach) = match (rule_for(method.as_str(), path), application) {
            (Some(rule), _) => rule,
            (None, Some((_, workflows))) => {
                let needed = if method == Method::GET { Viewer } else { Operator };
                ("", needed, if workflows.is_empty() { Whole } else { Handler })
            }
            (None, None) => ("", Admin, Whole),
        };
        let scope = caller.scope(needed).ok_or_else(|| lacks_role(caller, needed, template))?;
        if scope.is_whole() {
            return Ok(scope);
        }
        let mut named = template.split('/').zip(path.split('/'));
        let is_allowed = reach != Whole
            && application.iter().flat_map(|it| it.1).all(|workflow| scope.has(workflow))
            && named.all(|(part, given)| match part {
                "{workflow}" => scope.has(&percent_decode_str(given).decode_utf8_lossy()),
                "{run}" | "{other}" => {
                    scope.has_run(&percent_decode_str(given).decode_utf8_lossy())
                }
                _ => true,
            });
        let narrowed = if reach == Filter { narrow(uri, &scope) } else { Some(uri.clone()) };
        *uri = narrowed.filter(|_| is_allowed).ok_or_else(|| {
            format!("`{}` may do this only for the workflows {}", caller.name, scope.names())
        })?;
        Ok(scope)
    }
}

/// Returns the row of a route, with its path alone.
fn rule_for(method: &str, path: &str) -> Option<(&'static str, Role, Reach)> {
    let fits = |template: &str| {
        let mut pairs = template.split('/').zip(path.split('/'));
        template.split('/').count() == path.split('/').count()
            && pairs.all(|(part, given)| part == given || part.starts_with('{'))
    };
    RULES.iter().find_map(|(route, role, reach)| {
        let template = route.strip_prefix(method)?.strip_prefix(' ')?;
        fits(template).then_some((template, *role, *reach))
    })
}

/// Whether a route of the OpenAPI document has a row of its own.
#[cfg(test)]
pub(super) fn is_listed(method: &str, template: &str) -> bool {
    rule_for(method, template).is_some_and(|(listed, ..)| listed == template)
}

fn lacks_role(caller: &Caller, needed: Role, template: &str) -> String {
    let cause = match (caller.role(), needed) {
        (None, _) => "is in no group that has a role here; add one to [[oidc.roles]]",
        (Some(Worker), _) => "may only take tasks; use another token",
        (_, Worker) => "may not take tasks; use a worker's token",
        (_, Admin) if template.is_empty() => "may use only the routes that /openapi.json lists",
        (_, Admin) => "is no admin; use an admin's token",
        _ => "may only view; use an operator's token",
    };
    format!("`{}` {cause}", caller.name)
}

/// Adds the scope to a query's filter. It returns `None` if the query names anything outside it.
fn narrow(uri: &Uri, scope: &Scope) -> Option<Uri> {
    let mut options: Vec<(String, String)> =
        serde_urlencoded::from_str(uri.query().unwrap_or("")).ok()?;
    let is_inside = |(name, value): &(String, String)| match name.as_str() {
        "workflow" | "workflows" => value.split(',').all(|workflow| scope.has(workflow)),
        name => !RUN_OPTIONS.contains(&name) || scope.has_run(value),
    };
    options.iter().all(is_inside).then_some(())?;
    if options.iter().all(|(name, _)| name != "workflows") {
        options.push(("workflows".to_owned(), scope.names()));
    }
    format!("{}?{}", uri.path(), serde_urlencoded::to_string(options).ok()?).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_who_views_two_workflows_and_operates_one_gets_no_further() {
        let only = |name: &str| Scope(Some([name.to_owned()].into()));
        let roles = vec![(Viewer, only("b")), (Operator, only("a"))];
        let caller = Caller { name: "kim".into(), roles, groups: Vec::new(), agents: None };
        let policy = Policy { applications: vec![("shop", &["b"]), ("vault", &[])] };
        for (request, expected) in [
            ("GET /v1/runs/b%3A1", Some("/v1/runs/b%3A1")),
            ("HEAD /v1/runs/c:1", None),
            ("GET /v1/runs/a", None),
            ("GET /v1/runs/a:1/diff/c:1", None),
            ("POST /v1/runs/a:1/cancel", Some("/v1/runs/a:1/cancel")),
            ("POST /v1/runs/b:1/cancel", None),
            ("GET /v1/runs", Some("/v1/runs?workflows=a%2Cb")),
            ("GET /v1/runs?workflows=b", Some("/v1/runs?workflows=b")),
            ("GET /v1/runs?w%6Frkflows=a,c", None),
            ("GET /v1/runs?workflows=", None),
            ("GET /v1/export?run=c:1", None),
            ("POST /v1/cancel?yes=true", Some("/v1/cancel?yes=true&workflows=a")),
            ("GET /metrics", None),
            ("GET /v1/shop/stock", Some("/v1/shop/stock")),
            ("POST /v1/shop/stock", None),
            ("GET /v1/vault/keys", None),
            ("GET /v1/new", None),
            ("DELETE /v1/runs/a:1", None),
        ] {
            let (method, uri) = request.split_once(' ').unwrap();
            let mut uri = uri.parse().unwrap();
            let verdict = policy.authorize(&caller, &method.parse().unwrap(), &mut uri);
            assert_eq!(verdict.ok().map(|_| uri.to_string()).as_deref(), expected, "{request}");
        }
    }
}
