//! The agent behind a contract with `run: {http: …}`.

use belay_protocol::Code;
use belay_protocol::agent::Call;
use belay_spec::{HttpMethod, HttpRunner};
use jiff::Timestamp;
use reqwest::header::HeaderMap;
use reqwest::{Client, Method};
use serde_json::{Value, json};

use crate::calls::{Agent, Answer};
use crate::numbers::exact_result;
use crate::web::{self, Response};

pub(crate) struct Service {
    client: Client,
    runner: HttpRunner,
    secrets: HeaderMap,
    declared_codes: Vec<i64>,
}

impl Service {
    pub fn new(runner: HttpRunner, declared_codes: Vec<i64>) -> Result<Self, String> {
        let secrets = web::secret_headers(&runner.headers_env)?;
        Ok(Self { client: web::client_for(&runner.url)?, runner, secrets, declared_codes })
    }

    fn interpret(&self, response: &Response) -> Answer {
        let Response { status, body, .. } = response;
        let parsed =
            if body.is_empty() { Ok(json!({})) } else { serde_json::from_slice::<Value>(body) };
        let quoted = response.quoted();
        if status.is_success() {
            let not_json = format!("the reply is not JSON: {quoted}");
            return match parsed {
                Ok(reply) => exact_result(reply, &String::from_utf8_lossy(body)),
                Err(_) => Answer::fault(Code::InvalidOutput, &not_json),
            };
        }
        let reply = parsed.unwrap_or_default();
        let message =
            reply["message"].as_str().map_or(format!("HTTP {status}: {quoted}"), str::to_owned);
        let mut codes = reply["code"].as_i64().into_iter().chain([status.as_u16().into()]);
        match codes.find(|code| self.declared_codes.contains(code)) {
            Some(code) => Answer::error(code, &message),
            None if response.may_pass() => Answer::fault(Code::Crashed, &message),
            None => Answer::error(status.as_u16().into(), &message),
        }
    }
}

impl Agent for Service {
    async fn answer(&self, call: &Call) -> Answer {
        let method = match self.runner.method {
            None | Some(HttpMethod::Post) => Method::POST,
            Some(HttpMethod::Put) => Method::PUT,
            Some(HttpMethod::Patch) => Method::PATCH,
        };
        let request = (self.client.request(method, &self.runner.url))
            .header("Idempotency-Key", &call.key)
            .header("Belay-Attempt", call.attempt);
        let plain = self.runner.headers.iter();
        let request = plain.fold(request, |request, (name, value)| request.header(name, value));
        match web::send(request.headers(self.secrets.clone()).json(&call.input)).await {
            Ok(response) => {
                let pause = web::retry_after(&response.headers, Timestamp::now());
                self.interpret(&response).retried_after(pause)
            }
            Err(cause) => Answer::fault(Code::Crashed, &format!("the request failed: {cause}")),
        }
    }
}
