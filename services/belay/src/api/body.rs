//! Request bodies, bounded in size and in time.

use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::response::Response;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::problem::problem;
use crate::node::Error;

/// JSON can be spaced and escaped to a few times its compact size.
const MAX_BYTES: usize = 3 * belay_core::MAX_VALUE_BYTES;
const SMALL_BYTES: u64 = 1 << 20;
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// Larger bodies take turns, so that many at once cannot fill the memory.
static ROOM: Semaphore = Semaphore::const_new(4);

pub(super) struct Body {
    bytes: Vec<u8>,
    _turn: Option<SemaphorePermit<'static>>,
}

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = Response;

    async fn from_request(request: Request, _: &S) -> Result<Self, Response> {
        let too_large = || {
            let advice = "pass a path or a URL in place of the content";
            problem(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("a body may be {MAX_BYTES} bytes; {advice}"),
            )
        };
        if request.body().size_hint().lower() > MAX_BYTES as u64 {
            return Err(too_large());
        }
        let mut body = Limited::new(request.into_body(), MAX_BYTES);
        let (mut bytes, mut turn) = (Vec::new(), None::<SemaphorePermit>);
        while !body.is_end_stream() {
            let frame = match tokio::time::timeout(MAX_PAUSE, body.frame()).await {
                Ok(Some(Ok(frame))) => frame,
                Ok(None) => break,
                Ok(Some(Err(cause))) if cause.is::<LengthLimitError>() => return Err(too_large()),
                Ok(Some(Err(cause))) => {
                    return Err(problem(
                        StatusCode::BAD_REQUEST,
                        format!("the body broke off: {cause}"),
                    ));
                }
                Err(_) => {
                    return Err(problem(
                        StatusCode::REQUEST_TIMEOUT,
                        "the body stopped coming; send it again",
                    ));
                }
            };
            bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            if turn.is_none() && bytes.len() as u64 > SMALL_BYTES {
                turn = ROOM.acquire().await.ok();
            }
        }
        Ok(Self { bytes, _turn: turn })
    }
}

impl Body {
    /// The bytes are let go, since the request may go on to wait for days.
    pub fn parse<T: DeserializeOwned>(self) -> serde_json::Result<T> {
        belay_core::Json::parse(&self.bytes)
    }

    /// An empty body counts as `{}`.
    pub fn json<T: DeserializeOwned>(self) -> Result<T, Error> {
        let parsed = if self.bytes.is_empty() { serde_json::from_str("{}") } else { self.parse() };
        parsed.map_err(|cause| Error::Unreadable(format!("the body cannot be read: {cause}")))
    }
}
