//! Fills in a request for one call.
//!
//! Invariant: a value is text in its place. It is escaped there, or else the call is refused.

use belay_protocol::Json;
use belay_spec::expr::{ExpressionError, Piece, Scope, Template, as_text};
use belay_spec::plan::{BodyFormat, HttpTemplate};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};

use crate::web::percent_encode;

const FORM: &str = "application/x-www-form-urlencoded";

/// Why a call's values make no request.
#[derive(Debug, thiserror::Error)]
pub(super) enum FillError {
    #[error("{0}; give the input what `run.http` reads, or correct the contract")]
    Expression(#[from] ExpressionError),
    #[error("`{0}` goes into the address, so it must be text, a number or a boolean")]
    NotAScalar(String),
    #[error("`{0}` leaves a segment of the path empty, `.` or `..`, which leads somewhere else")]
    MovesThePath(String),
    #[error("the address is not valid: {0}")]
    InvalidUrl(String),
    #[error("the header `{0}` cannot hold a line break or another control character")]
    InvalidHeader(String),
}

pub(super) struct Request {
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<String>,
    /// Each value that escaping has changed: as it was sent, and as it was given.
    escaped: Vec<(String, String)>,
}

/// One request in the making.
struct Filler<'a> {
    scope: &'a Scope<'a>,
    escaped: Vec<(String, String)>,
}

impl Request {
    pub fn fill(template: &HttpTemplate, scope: &Scope) -> Result<Self, FillError> {
        let mut filler = Filler { scope, escaped: Vec::new() };
        let url = filler.url(template)?;
        let mut headers = filler.headers(&template.headers)?;
        let mut body = None;
        if let Some((written, format)) = &template.body {
            body = Some(filler.body(written, *format)?);
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        }
        Ok(Self { url, headers, body, escaped: filler.escaped })
    }

    /// Restores the values that a server quotes in an error, since a sensitive one is masked only
    /// as it was given.
    pub fn unescape(&self, message: String) -> String {
        self.escaped.iter().fold(message, |message, (sent, given)| message.replace(sent, given))
    }
}

/// Adds fields to a request as a form.
pub(super) fn with_form<'f>(
    request: reqwest::RequestBuilder,
    fields: impl Iterator<Item = (&'f str, &'f str)>,
) -> reqwest::RequestBuilder {
    let pairs = fields.map(|(name, value)| [name, value].map(percent_encode).join("="));
    request.header(CONTENT_TYPE, FORM).body(pairs.collect::<Vec<_>>().join("&"))
}

fn xml_encode(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.iter().fold(text.to_owned(), |text, (letter, entity)| text.replace(*letter, entity))
}

impl Filler<'_> {
    fn escape(&mut self, value: &Json, encode: fn(&str) -> String) -> String {
        let given = as_text(value);
        let sent = encode(&given);
        if sent != given {
            self.escaped.push((sent.clone(), given));
        }
        sent
    }

    fn url(&mut self, template: &HttpTemplate) -> Result<Url, FillError> {
        let text = match &template.url {
            Template::Text(pieces) => self.address(pieces)?,
            _ => template.fixed_url(),
        };
        let mut url = Url::parse(&text).map_err(|it| FillError::InvalidUrl(it.to_string()))?;
        let mut parameters = Vec::from_iter(url.query().map(str::to_owned));
        for (name, value) in &template.query {
            parameters.extend(self.parameters(name, &value.json(self.scope)?));
        }
        if !parameters.is_empty() {
            url.set_query(Some(&parameters.join("&")));
        }
        Ok(url)
    }

    fn address(&mut self, pieces: &[Piece]) -> Result<String, FillError> {
        let mut text = String::new();
        let mut in_path = Vec::new();
        for piece in pieces {
            let expression = match piece {
                Piece::Text(fixed) => {
                    text += fixed;
                    continue;
                }
                Piece::Value(expression) => expression,
            };
            let value = expression.evaluate(self.scope)?;
            if value.is_null() || value.is_object() || value.is_list() {
                return Err(FillError::NotAScalar(expression.source().to_owned()));
            }
            if !text.contains(['?', '#']) {
                in_path.push((text.rfind('/').map_or(0, |slash| slash + 1), expression.source()));
            }
            text += &self.escape(&value, percent_encode);
        }
        // No escape keeps these segments as text, since URL parsers resolve `%2e` too.
        let moves_the_path = |start: usize| {
            let segment = text[start..].split(['/', '\\', '?', '#']).next().unwrap_or_default();
            matches!(&*percent_decode_str(segment.trim()).decode_utf8_lossy(), "" | "." | "..")
        };
        match in_path.into_iter().find(|(start, _)| moves_the_path(*start)) {
            Some((_, expression)) => Err(FillError::MovesThePath(expression.to_owned())),
            None => Ok(text),
        }
    }

    /// Writes `name=value` once for a value, once for each item of a list, and never for a null.
    fn parameters(&mut self, name: &str, value: &Json) -> Vec<String> {
        let values = value.items().unwrap_or(std::slice::from_ref(value));
        let name = percent_encode(name);
        let given = values.iter().filter(|value| !value.is_null());
        given.map(|value| format!("{name}={}", self.escape(value, percent_encode))).collect()
    }

    fn headers(&self, templates: &[(String, Template)]) -> Result<HeaderMap, FillError> {
        let mut headers = HeaderMap::new();
        for (name, template) in templates {
            let value = template.json(self.scope)?;
            if !value.is_null() {
                let invalid = || FillError::InvalidHeader(name.clone());
                let name = HeaderName::try_from(name).map_err(|_| invalid())?;
                let value = HeaderValue::try_from(as_text(&value)).map_err(|_| invalid())?;
                headers.append(name, value);
            }
        }
        Ok(headers)
    }

    fn body(&mut self, template: &Template, format: BodyFormat) -> Result<String, FillError> {
        match (format, template) {
            (BodyFormat::Xml, Template::Text(pieces)) => return self.text(pieces, xml_encode),
            (BodyFormat::Form, Template::Text(pieces)) => return self.text(pieces, percent_encode),
            _ => {}
        }
        let value = template.json(self.scope)?;
        Ok(match format {
            BodyFormat::Json => value.text().to_owned(),
            BodyFormat::Form if value.is_object() => {
                let fields = value.fields().into_iter().flatten();
                let pairs = fields.flat_map(|(name, value)| self.parameters(name, value));
                pairs.collect::<Vec<_>>().join("&")
            }
            _ => as_text(&value),
        })
    }

    fn text(&mut self, pieces: &[Piece], encode: fn(&str) -> String) -> Result<String, FillError> {
        let texts = pieces.iter().map(|piece| match piece {
            Piece::Text(fixed) => Ok(fixed.clone()),
            Piece::Value(expression) => Ok(self.escape(&expression.evaluate(self.scope)?, encode)),
        });
        texts.collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn fill(service: Value, value: Value) -> Result<Request, FillError> {
        let mut errors = Vec::new();
        let template =
            HttpTemplate::compile(&serde_json::from_value(service).unwrap(), &mut errors);
        assert!(errors.is_empty(), "{errors:?}");
        Request::fill(&template, &Scope::of("w:1", &[("input", json!({"v": value}).into())]))
    }

    #[test]
    fn a_value_stays_in_its_segment_and_its_parameter() {
        let url = "https://erp.example/a/${input.v}/b?q=${input.v}";
        let service = json!({"url": url, "query": {"r": "${input.v}"}});
        let alphabet = ['.', '/', '\\', '%', '2', 'e', '?', '#', '&', '=', '@', ' ', '\n', 'é'];
        let pairs = alphabet.iter().flat_map(|a| alphabet.map(|b| format!("{a}{b}")));
        let triples = pairs.flat_map(|start| alphabet.map(|c| format!("{start}{c}")));
        for value in triples {
            let url = fill(service.clone(), json!(value)).unwrap().url;
            let segments = url.path_segments().unwrap().map(percent_decode_str);
            let segments: Vec<_> = segments.map(|it| it.decode_utf8().unwrap()).collect();
            assert_eq!(segments, ["a", &value, "b"]);
            let query: Vec<_> = url.query_pairs().into_owned().collect();
            assert_eq!(query, [("q".to_owned(), value.clone()), ("r".to_owned(), value)]);
            assert_eq!((url.host_str(), url.fragment()), (Some("erp.example"), None));
        }
    }

    #[test]
    fn a_value_that_cannot_be_text_in_its_place_is_refused() {
        let path = |path: &str| json!({"url": format!("https://erp.example/a/{path}")});
        let header = json!({"url": "https://erp.example", "headers": {"X-A": "to ${input.v}"}});
        for (service, value, words) in [
            (path("${input.v}/b"), json!(".."), "somewhere else"),
            (path("${input.v}?b"), json!("."), "somewhere else"),
            (path("${input.v}"), json!(""), "somewhere else"),
            (path("${input.v}${input.v}"), json!("."), "somewhere else"),
            (path("%2e${input.v}"), json!("."), "somewhere else"),
            (path("${input.v}"), json!(null), "must be text"),
            (path("${input.v}"), json!(["a"]), "must be text"),
            (path("${input.w}"), json!(1), "`input.w` failed"),
            (header, json!("a\r\nX-B: b"), "line break"),
        ] {
            let error = fill(service, value).err().unwrap().to_string();
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn a_body_is_written_as_its_content_type_says() {
        for (content_type, body, expected) in [
            ("application/json", json!({"a": "to ${input.v}"}), r#"{"a":"to <\"&"}"#),
            (FORM, json!({"a": ["${input.v}", 2], "b": null}), "a=%3C%22%26&a=2"),
            (FORM, json!("a=${input.v}"), "a=%3C%22%26"),
            ("text/xml; charset=utf-8", json!("<a>${input.v}</a>"), "<a>&lt;&quot;&amp;</a>"),
            ("text/plain", json!("to ${input.v}"), "to <\"&"),
        ] {
            let headers = json!({"Content-Type": content_type});
            let service = json!({"url": "https://erp.example", "headers": headers, "body": body});
            let request = fill(service, json!("<\"&")).unwrap();
            assert_eq!(request.body.as_deref(), Some(expected));
            assert_eq!(request.headers[CONTENT_TYPE], content_type);
        }
    }
}
