//! The agent behind a contract with `run: {http: …}`.

mod login;
mod reply;
mod request;

use belay_protocol::agent::Call;
use belay_protocol::{Code, Json};
use belay_spec::HttpRunner;
use belay_spec::expr::Scope;
use belay_spec::plan::HttpTemplate;
use jiff::Timestamp;
use reqwest::header::{AUTHORIZATION, HeaderMap};
use reqwest::{Client, Method, StatusCode};

use crate::calls::{Agent, Answer};
use crate::web::{self, Response};
use login::{Authorization, Login};
use request::{FillError, Request};

pub(crate) struct Service {
    client: Client,
    method: Method,
    template: HttpTemplate,
    secret_headers: HeaderMap,
    login: Option<Login>,
    declared_codes: Vec<i64>,
}

impl Service {
    pub fn new(runner: HttpRunner, declared_codes: Vec<i64>) -> Result<Self, String> {
        let mut errors = Vec::new();
        let template = HttpTemplate::compile(&runner, &mut errors);
        if let Some(error) = errors.first() {
            return Err(format!("{}: {}", error.at, error.cause));
        }
        Ok(Self {
            client: web::client_for(&template.fixed_url())?,
            method: template.method.parse().map_err(|_| "`method` is not a method")?,
            secret_headers: web::secret_headers(&runner.headers_env)?,
            login: runner.auth.as_ref().map(Login::new).transpose()?,
            template,
            declared_codes,
        })
    }

    /// Sends the request, and once more if a token from an earlier call has been revoked. A 401 has
    /// had no effect, so that is safe.
    async fn exchange(&self, call: &Call, request: &Request) -> Result<Response, Answer> {
        let Some(login) = &self.login else { return self.send(call, request, None).await };
        let first = login.authorization(None).await?;
        let response = self.send(call, request, Some(&first)).await?;
        if response.status != StatusCode::UNAUTHORIZED || !first.is_reused {
            return Ok(response);
        }
        let renewed = login.authorization(Some(&first)).await?;
        self.send(call, request, Some(&renewed)).await
    }

    async fn send(
        &self,
        call: &Call,
        request: &Request,
        authorization: Option<&Authorization>,
    ) -> Result<Response, Answer> {
        let mut builder = (self.client.request(self.method.clone(), request.url.clone()))
            .header("Idempotency-Key", &call.key)
            .header("Belay-Attempt", call.attempt)
            .headers(request.headers.clone())
            .headers(self.secret_headers.clone());
        if let Some(authorization) = authorization {
            builder = builder.header(AUTHORIZATION, authorization.header.clone());
        }
        if let Some(body) = &request.body {
            builder = builder.body(body.clone());
        }
        let failed = |cause| Answer::fault(Code::Crashed, &format!("the request failed: {cause}"));
        let mut response = web::send(builder).await.map_err(failed)?;
        if let Some(authorization) = authorization.filter(|_| !response.status.is_success()) {
            authorization.mask_in(&mut response);
        }
        Ok(response)
    }
}

impl Agent for Service {
    async fn answer(&self, call: &Call) -> Answer {
        let values = [("input", Json::of(&call.input)), ("key", Json::of(&call.key))];
        let request = match Request::fill(&self.template, &Scope::of(&call.run_id, &values)) {
            Ok(request) => request,
            Err(error @ FillError::Expression(_)) => {
                return Answer::not_started(Code::ExpressionError, &error.to_string());
            }
            Err(error) => return Answer::not_started(Code::InvalidInput, &error.to_string()),
        };
        let response = match self.exchange(call, &request).await {
            Ok(response) => response,
            Err(answer) => return answer,
        };
        let answer = match &self.template.output {
            _ if !response.status.is_success() => reply::error(&response, &self.declared_codes),
            Some(output) => reply::mapped(&response, output, &call.run_id, &values),
            None => reply::whole(&response),
        };
        (answer.reworded(|message| request.unescape(message)))
            .retried_after(web::retry_after(&response.headers, Timestamp::now()))
    }
}
