//! Polls one HTTP source. In a cluster one node does, and the readings reach the rest by a topic.

use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Certificate;
use reqwest::blocking::Client;
use reqwest::redirect::Policy;

use super::follow::has_caught_up;
use super::source_decoder::SourceDecoder;
use super::status::HEARTBEAT;
use super::{POLL, Stop};
use crate::batch::{Batch, Origin};
use crate::context::SensorContext;
use crate::now_us;
use crate::payload::{MAX_PAYLOAD_BYTES, Message, TopicInfo};
use crate::settings::HttpSource;

const TIMEOUT: Duration = Duration::from_secs(10);

/// A source's credentials and trusted authorities. It holds secrets, so it has no `Debug`.
pub(super) struct Credentials {
    password: Option<String>,
    token: Option<String>,
    authorities: Option<Vec<Certificate>>,
}

impl Credentials {
    pub fn of(source: &HttpSource, project: &Path) -> Result<Self> {
        let password = source.password.as_ref().map(|it| it.reveal(project)).transpose()?;
        let token = source.token.as_ref().map(|it| it.reveal(project)).transpose()?;
        ensure!(password.is_none() || source.username.is_some(), "it has no `username`; add one");
        ensure!(
            token.is_none() || source.username.is_none(),
            "give `token` or `username`, not both"
        );
        let authorities = source.ca_file.as_ref().map(|file| {
            let pem = std::fs::read(project.join(file))
                .with_context(|| format!("{} cannot be read", file.display()))?;
            let found = Certificate::from_pem_bundle(&pem).unwrap_or_default();
            ensure!(!found.is_empty(), "{} holds no certificate in PEM", file.display());
            Ok(found)
        });
        Ok(Self { password, token, authorities: authorities.transpose()? })
    }

    /// Neither a proxy nor a redirect may take the login to another host than the one named.
    fn client(&self) -> Result<Client> {
        let builder = Client::builder().no_proxy().redirect(Policy::none()).timeout(TIMEOUT);
        Ok(match self.authorities.clone() {
            Some(authorities) => builder.tls_certs_only(authorities).build()?,
            None => builder.build()?,
        })
    }

    fn fetch(&self, client: &Client, source: &HttpSource) -> Result<Vec<u8>> {
        // A request's own time limit also covers a body that trickles in.
        let mut request = client.get(source.url.clone()).timeout(TIMEOUT);
        if let Some(username) = &source.username {
            request = request.basic_auth(username, self.password.as_ref());
        }
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        // The query may hold a key, so no error quotes the address.
        let response = request.send().map_err(reqwest::Error::without_url)?;
        ensure!(response.status().is_success(), "it answers {}", response.status());
        let mut body = Vec::new();
        let read = response.take(MAX_PAYLOAD_BYTES as u64 + 1).read_to_end(&mut body);
        read.map_err(|error| anyhow!("its answer breaks off: {}", error.kind()))?;
        Ok(body)
    }
}

/// Polls the source until the ingest stops, or another node takes the source over.
pub(super) fn poll(
    context: &SensorContext,
    name: &str,
    credentials: &Credentials,
    stop: &Stop,
) -> Result<()> {
    let source = &context.settings.sensors.http[name];
    let relay_topic = context.relay_topic(Origin::Http);
    let mut lease =
        relay_topic.map(|topic| topic.feed()?.leader_lease(&format!("http.{name}"))).transpose()?;
    let mut is_leader = || lease.as_mut().map_or(Ok(true), |lease| lease.is_held());
    let store = context.store()?;
    while !(is_leader()? && has_caught_up(context, &store)?) {
        if !stop.pause(POLL) {
            return Ok(());
        }
    }
    let client = credentials.client()?;
    let mut sink = context.sink(Origin::Http)?;
    let mut source_decoder = SourceDecoder::resume(context, &store, Origin::Http, name)?;
    let mut due = Instant::now();
    let mut saved_at = due;
    let mut problem = None;
    while !stop.is_requested() && is_leader()? {
        let mut batch = Batch::default();
        if Instant::now() >= due {
            due = (due + source.every).max(Instant::now());
            let answer = credentials.fetch(&client, source).map_err(|error| {
                let host = source.url.authority();
                anyhow!("HTTP at {host}: {error:#}; check its address, certificates and login")
            });
            match &answer {
                Ok(payload) => {
                    let arrived_us = Some(now_us());
                    source_decoder.take(
                        &Message { topic_info: TopicInfo::of_http(source), payload, arrived_us },
                        &mut batch,
                    );
                }
                Err(error) if problem.is_none() => {
                    tracing::warn!(source = source_decoder.status.source, "{error}");
                }
                Err(_) => {}
            }
            problem = answer.err();
        } else if saved_at.elapsed() < HEARTBEAT {
            stop.pause(POLL);
            continue;
        }
        source_decoder.status.save_in(&mut batch, problem.as_ref());
        sink.commit(&batch)?;
        saved_at = Instant::now();
    }
    Ok(())
}
