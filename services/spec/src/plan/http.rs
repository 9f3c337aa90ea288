//! A contract's `run.http`, with its expressions compiled.
//!
//! Invariant: compiling refuses an expression wherever its value could not be kept as text: in the
//! host, in a header that frames the request, and among text that Belay cannot escape for.

use serde_json::Value;

use super::SpecError;
use crate::HttpRunner;
use crate::expr::{ExpressionError, Piece, Template, pointer_token};

const AT: &str = "/run/http";
const METHODS_WITHOUT_BODY: [&str; 5] = ["GET", "HEAD", "DELETE", "OPTIONS", "TRACE"];
const FRAMING_HEADERS: [&str; 4] = ["host", "content-type", "content-length", "transfer-encoding"];

/// The request that each call makes, and how its reply becomes the output.
#[derive(Debug)]
pub struct HttpTemplate {
    pub method: String,
    pub url: Template,
    pub query: Vec<(String, Template)>,
    pub headers: Vec<(String, Template)>,
    pub body: Option<(Template, BodyFormat)>,
    pub output: Option<Template>,
}

/// How a body is written, which follows from its `Content-Type`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BodyFormat {
    Json,
    Form,
    Xml,
    PlainText,
    /// Belay does not know how to escape a value in it.
    Other,
}

impl HttpTemplate {
    /// Compiles a service's request and output. It is sound only if no error has been added.
    pub fn compile(runner: &HttpRunner, errors: &mut Vec<SpecError>) -> Self {
        let method = runner.method.clone().unwrap_or_else(|| "POST".to_owned());
        let mut compile = |source: &Value, key: &str| compile_quietly(source, key, errors);
        let mut by_name = |key: &str, name: &String, source: &Value| {
            (name.clone(), compile(source, &format!("{key}/{}", pointer_token(name))))
        };
        let query = runner.query.iter().map(|(name, it)| by_name("query", name, it)).collect();
        let headers = (runner.headers.iter())
            .map(|(name, text)| by_name("headers", name, &text.as_str().into()))
            .collect();
        let body = match &runner.body {
            Some(Value::Null) => None,
            Some(body) => Some((compile(body, "body"), BodyFormat::of(runner))),
            None if METHODS_WITHOUT_BODY.contains(&method.as_str()) => None,
            None => Some((compile(&"${input}".into(), "body"), BodyFormat::Json)),
        };
        let url = compile(&runner.url.as_str().into(), "url");
        let output = runner.output.as_ref().map(|output| compile(output, "output"));
        let compiled = Self { method, url, query, headers, body, output };
        errors.extend(compiled.host_error());
        errors.extend(compiled.header_errors());
        errors.extend(compiled.body_error());
        compiled
    }

    /// Returns the address with `_` in place of each expression.
    pub fn fixed_url(&self) -> String {
        self.url.with_values_as("_")
    }

    /// Lists the templates of the request, each with its JSON pointer in the contract.
    pub fn request_parts(&self) -> Vec<(String, &Template)> {
        let mut parts = vec![(format!("{AT}/url"), &self.url)];
        for (key, named) in [("query", &self.query), ("headers", &self.headers)] {
            let at = |name| format!("{AT}/{key}/{}", pointer_token(name));
            parts.extend(named.iter().map(|(name, template)| (at(name), template)));
        }
        parts.extend(self.body.iter().map(|(body, _)| (format!("{AT}/body"), body)));
        parts
    }

    fn host_error(&self) -> Option<SpecError> {
        let start = match &self.url {
            Template::Text(pieces) => match pieces.first() {
                Some(Piece::Text(start)) => start.as_str(),
                _ => "",
            },
            Template::Whole(_) => "",
            _ => return None,
        };
        let after_scheme = start.split_once("://").map_or("", |(_, rest)| rest);
        let host = after_scheme.split_once(['/', '?']).map_or("", |(host, _)| host);
        let is_fixed = host.starts_with(|first: char| first != '\\' && !first.is_whitespace());
        let cause = "an expression could change the host of this address";
        let fix = "write the scheme, the host and the `/` after it out";
        (!is_fixed).then(|| SpecError::new(format!("{AT}/url"), cause, fix))
    }

    fn header_errors(&self) -> impl Iterator<Item = SpecError> {
        let framing = self.headers.iter().filter(|(name, value)| {
            FRAMING_HEADERS.contains(&name.to_lowercase().as_str())
                && !value.expressions("").is_empty()
        });
        framing.map(|(name, _)| {
            let cause = format!("an expression in `{name}` could change how the request is read");
            SpecError::new(format!("{AT}/headers/{name}"), cause, "write the value out")
        })
    }

    fn body_error(&self) -> Option<SpecError> {
        let (body, format) = self.body.as_ref()?;
        let (cause, fix) = match (format, body) {
            (BodyFormat::Json, Template::Text(_) | Template::Literal(Value::String(_)))
                if body.with_values_as("_").trim_start().starts_with(['{', '[']) =>
            {
                ("this text would be sent as one JSON string", "write the body as YAML, unquoted")
            }
            (BodyFormat::Json, _) | (BodyFormat::Form, Template::Map(_)) => return None,
            (_, Template::Map(_) | Template::List(_)) => {
                ("its Content-Type cannot carry this body", "write it as text, or send JSON")
            }
            (BodyFormat::Other, Template::Text(_)) => (
                "Belay cannot escape a value for this Content-Type",
                "build the whole body in one expression, or in an earlier step",
            ),
            _ => return None,
        };
        Some(SpecError::new(format!("{AT}/body"), cause, fix))
    }
}

impl BodyFormat {
    fn of(runner: &HttpRunner) -> Self {
        let mut headers = runner.headers.iter();
        let header = headers.find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        let written = header.map_or("json", |(_, value)| value).to_lowercase();
        match written.split(';').next().unwrap_or_default().trim() {
            "application/x-www-form-urlencoded" => Self::Form,
            "text/plain" => Self::PlainText,
            other if other.ends_with("json") => Self::Json,
            other if other.ends_with("xml") || other == "text/html" => Self::Xml,
            _ => Self::Other,
        }
    }
}

/// Never quotes the text after an unclosed `${`, since an address or a header may hold a secret.
fn compile_quietly(source: &Value, key: &str, errors: &mut Vec<SpecError>) -> Template {
    Template::compile(source, &format!("{AT}/{key}"), &mut |at, cause| {
        let cause = match cause {
            ExpressionError::Unclosed(_) => ExpressionError::Unclosed("…".to_owned()),
            cause => cause,
        };
        errors.push(SpecError::new(at, cause, "correct the expression"));
    })
}
