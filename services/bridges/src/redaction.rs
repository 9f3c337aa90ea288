//! Keeps a service's address and headers out of error messages.
//!
//! Libraries name the address that failed, and servers quote the path or the token that they refuse.

use std::cmp::Reverse;

use belay_protocol::text::MASK;
use belay_spec::plan::HttpTemplate;
use belay_spec::{HttpRunner, McpRunner};
use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::Bridge;
use crate::web::percent_encode;

/// Anything shorter would also match ordinary words and numbers.
const SHORTEST_CREDENTIAL: usize = 4;
const SHORTEST_TOKEN: usize = 8;
/// A part of a path that is this long is taken for a token even if it has only letters.
const LONGEST_WORD: usize = 16;

#[derive(Clone, Default)]
pub(crate) struct Redactor {
    secrets: Vec<String>,
}

impl Redactor {
    pub fn of(bridge: &Bridge) -> Self {
        match bridge {
            Bridge::Http { service, .. } => Self::of_http(service),
            Bridge::Mcp { server, .. } => Self::of_mcp(server),
            Bridge::Turns(models) | Bridge::Llm { models, .. } => {
                let mut redactor = Self::default();
                for model in models.by_name.values() {
                    model.base_url.iter().for_each(|address| redactor.add_address(address));
                    redactor.add_variables(&model.headers_env);
                    redactor.add_headers(&model.headers);
                }
                redactor
            }
        }
    }

    fn of_http(service: &HttpRunner) -> Self {
        let mut redactor = Self::default();
        redactor.add_address(&HttpTemplate::compile(service, &mut Vec::new()).fixed_url());
        let oauth = service.auth.iter().flat_map(|auth| &auth.oauth);
        oauth.for_each(|oauth| redactor.add_address(&oauth.token_url));
        for value in service.query.values().filter_map(|value| value.as_str()) {
            redactor.add(value, SHORTEST_TOKEN);
            redactor.add(&percent_encode(value), SHORTEST_TOKEN);
        }
        for value in service.variables().filter_map(|variable| std::env::var(variable).ok()) {
            redactor.add_header(&value, SHORTEST_CREDENTIAL);
        }
        redactor.add_headers(&service.headers);
        redactor
    }

    pub fn of_mcp(server: &McpRunner) -> Self {
        let mut redactor = Self::default();
        server.url.iter().for_each(|address| redactor.add_address(address));
        redactor.add_variables(&server.headers_env);
        redactor
    }

    pub fn redact(&self, message: &str) -> String {
        self.secrets.iter().fold(message.to_owned(), |text, secret| text.replace(secret, MASK))
    }

    fn add_address(&mut self, address: &str) {
        let Ok(url) = Url::parse(address) else { return self.add(address, SHORTEST_TOKEN) };
        self.add(url.username(), SHORTEST_TOKEN);
        self.add(url.password().unwrap_or(""), SHORTEST_CREDENTIAL);
        self.add(url.path(), SHORTEST_TOKEN);
        for part in url.path().split('/') {
            let is_word = part.chars().all(|c| c.is_ascii_lowercase());
            self.add(part, if is_word { LONGEST_WORD } else { SHORTEST_TOKEN });
        }
        for pair in url.query().unwrap_or("").split('&') {
            self.add(pair, SHORTEST_CREDENTIAL);
            self.add(pair.split_once('=').map_or("", |(_, value)| value), SHORTEST_TOKEN);
        }
    }

    fn add_variables(&mut self, headers: &IndexMap<String, String>) {
        for value in headers.values().filter_map(|variable| std::env::var(variable).ok()) {
            self.add_header(&value, SHORTEST_CREDENTIAL);
        }
    }

    fn add_headers(&mut self, headers: &IndexMap<String, String>) {
        for (name, value) in headers {
            if !["accept", "content-type"].contains(&name.to_lowercase().as_str()) {
                self.add_header(value, SHORTEST_TOKEN);
            }
        }
    }

    /// A token follows its scheme, as in `Bearer TOKEN`.
    fn add_header(&mut self, value: &str, shortest: usize) {
        self.add(value.trim(), shortest);
        self.add(value.split_whitespace().last().unwrap_or(""), shortest);
    }

    fn add(&mut self, secret: &str, shortest: usize) {
        if secret.len() >= shortest {
            self.secrets.push(secret.to_owned());
            self.secrets.push(percent_decode_str(secret).decode_utf8_lossy().into_owned());
            // The longest go first, so that none is left in pieces by one that it contains.
            self.secrets.sort_by_key(|secret| Reverse(secret.len()));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_part_that_may_be_a_secret_is_masked_and_the_rest_is_left() {
        let service = json!({
            "url": "https://ann:pa%24s@cmms.example/customers/T0K3N-in-path?sig=a%2Bb-signed&v=2",
            "headers": {"Authorization": "Bearer written-out", "Accept": "application/json"},
        });
        let redactor = Redactor::of_http(&serde_json::from_value(service).unwrap());
        for (message, expected) in [
            ("POST /customers/T0K3N-in-path?sig=a%2Bb-signed&v=2", "POST ***?***&v=2"),
            ("no hook T0K3N-in-path, a+b-signed, pa$s", "no hook ***, ***, ***"),
            ("bad token written-out", "bad token ***"),
            ("2 customers want application/json", "2 customers want application/json"),
        ] {
            assert_eq!(redactor.redact(message), expected);
        }
    }
}
