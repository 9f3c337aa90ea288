//! What the bridges' HTTP requests have in common.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use indexmap::IndexMap;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::{Captures, Regex};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, RequestBuilder, StatusCode, Url};

tokio::task_local! {
    /// Every request that is made for a call carries that call's `traceparent`.
    pub(crate) static TRACEPARENT: String;
}

const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_QUOTED_CHARS: usize = 500;
/// Everything but the unreserved characters of RFC 3986.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// The client follows no redirect and makes no retry, since either could repeat a side effect.
pub(crate) fn client_for(url: &str) -> Result<Client, String> {
    let client = Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never());
    if is_loopback(url) { client.no_proxy() } else { client }.build().map_err(root_cause)
}

fn is_loopback(url: &str) -> bool {
    let url = Url::parse(url).ok();
    let host = url.as_ref().and_then(Url::host_str).unwrap_or("").trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Sends a request, and reads its whole response.
pub(crate) async fn send(request: RequestBuilder) -> Result<Response, String> {
    read(start(request).await?).await
}

/// Sends a request with the call's `traceparent`, and waits only for the response's headers.
pub(crate) async fn start(request: RequestBuilder) -> Result<reqwest::Response, String> {
    let trace = TRACEPARENT.try_with(String::clone).ok();
    let request = trace.into_iter().fold(request, |request, it| request.header("traceparent", it));
    request.send().await.map_err(root_cause)
}

/// Reads the body of a response that has begun.
pub(crate) async fn read(mut response: reqwest::Response) -> Result<Response, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(root_cause)? {
        body.extend_from_slice(&chunk);
        check_length(body.len())?;
    }
    Ok(Response { status: response.status(), headers: response.headers().clone(), body })
}

/// Stops a response that never ends from using up the memory.
pub(crate) fn check_length(bytes: usize) -> Result<(), String> {
    if bytes > MAX_BODY_BYTES {
        return Err(format!("the reply is longer than {MAX_BODY_BYTES} bytes"));
    }
    Ok(())
}

/// Reads each header's value from the variable that is named for it.
pub(crate) fn secret_headers(variables: &IndexMap<String, String>) -> Result<HeaderMap, String> {
    let header = |(name, variable): (&String, &String)| {
        let wrong = || format!("set {variable} to the value of the header {name}");
        let value = std::env::var(variable).map_err(|_| wrong())?;
        let value = HeaderValue::try_from(value.trim()).map_err(|_| wrong())?;
        Ok((HeaderName::try_from(name).map_err(|_| format!("`{name}` is no header"))?, value))
    };
    variables.iter().map(header).collect()
}

/// Escapes text for any place in an address or a form.
pub(crate) fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Describes an error without its URL, which may hold a secret.
pub fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map_or_else(String::new, ToString::to_string)
}

/// Reads how long the server asks clients to wait, which it gives in seconds or as a date.
pub(crate) fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let until_date =
        |text| Some(now.duration_until(jiff::fmt::rfc2822::parse(text).ok()?.timestamp()));
    let in_ms = header("retry-after-ms").and_then(|ms| ms.parse::<f64>().ok());
    let seconds = in_ms.map(|ms| ms / 1000.0).or_else(|| {
        let text = header("retry-after")?;
        text.parse().ok().or_else(|| Some(until_date(text)?.as_secs_f64()))
    })?;
    Duration::try_from_secs_f64(seconds.clamp(0.0, u32::MAX.into())).ok()
}

/// Gives null for text that is not JSON. Half of a surrogate pair, which a reply cut short may end with, is
/// read as a replacement character.
pub(crate) fn lenient_json(bytes: &[u8]) -> serde_json::Value {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"(?i)(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}|(\\.)";
        Regex::new(pattern).expect("the pattern is sound")
    });
    serde_json::from_slice(bytes).unwrap_or_else(|_| {
        let text = String::from_utf8_lossy(bytes);
        let mend = |found: &Captures| {
            found.get(1).or(found.get(2)).map_or("\u{fffd}", |it| it.as_str()).to_owned()
        };
        serde_json::from_str(&ESCAPES.replace_all(&text, mend)).unwrap_or_default()
    })
}

impl Response {
    /// Gives the start of the body, to quote in a message.
    pub fn quoted(&self) -> String {
        String::from_utf8_lossy(&self.body).chars().take(MAX_QUOTED_CHARS).collect()
    }

    /// Reads the body as [`lenient_json`] does.
    pub fn json(&self) -> serde_json::Value {
        lenient_json(&self.body)
    }

    /// Tells whether the same request may succeed later.
    pub fn may_pass(&self) -> bool {
        self.status.is_server_error() || matches!(self.status.as_u16(), 408 | 429)
    }
}
