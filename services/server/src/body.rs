//! Request bodies, bounded in size, in time and in the memory that they take together.

use std::marker::PhantomData;
use std::time::Duration;

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::{Operation, RequestBody};
use aide::operation::set_body;
use axum::body::{Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::response::Response;
use belay_node::Error;
use belay_protocol::{Code, Json, JsonSize, MAX_VALUE_BYTES, StepError};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::budget::{Budget, Reservation};
use super::extract::request_schema;
use super::problem::problem;
use super::reply::media_type;

/// JSON can be spaced and escaped to a few times its compact size.
const MAX_BYTES: usize = 3 * MAX_VALUE_BYTES;
/// A body that sends nothing for this long is refused.
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// While others wait for its room, a body must bring `PACE_BYTES` in each `PACE_TIME`.
const PACE_BYTES: usize = 1 << 20;
const PACE_TIME: Duration = Duration::from_secs(5);
const POLL_EVERY: Duration = Duration::from_millis(500);
const ADVICE: &str = "pass a path or a URL in place of the content";

static BUDGET: Budget = Budget::new(4 * MAX_VALUE_BYTES);

/// A body that is to be read as a `T`, and that the OpenAPI document describes as one.
pub struct Body<T, const IS_REQUIRED: bool = true>(RawBody, PhantomData<fn() -> T>);

/// A body that may be left out.
pub(super) type OptionalBody<T> = Body<T, false>;

/// The bytes of a body. If it is larger than a value may be, none of them are kept.
pub(super) struct RawBody(Option<(Vec<u8>, Reservation<'static>)>);

type Rejection = (StatusCode, String);

struct Upload {
    body: Limited<axum::body::Body>,
    /// How long the upload has taken since it last completed `PACE_BYTES`, and the bytes since
    /// then.
    pace: (Duration, usize),
}

impl<T: DeserializeOwned, const IS_REQUIRED: bool> Body<T, IS_REQUIRED> {
    /// Parses the body. An empty one counts as `{}`.
    pub fn json(self) -> Result<T, Error> {
        self.0.json()
    }

    /// Parses a run's input, or says why it is rejected. The bytes are freed, since the request may
    /// go on to wait for days.
    pub(super) fn input(self) -> Result<T, StepError> {
        let (bytes, _room) = self.0.0.ok_or_else(|| Code::TooLarge.error(too_large("input")))?;
        Json::parse(&bytes)
            .map_err(|cause| Code::InvalidInput.error(format!("the body is not JSON: {cause}")))
    }
}

impl<S: Sync, T, const IS_REQUIRED: bool> FromRequest<S> for Body<T, IS_REQUIRED> {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        Ok(Self(RawBody::from_request(request, state).await?, PhantomData))
    }
}

impl<T: JsonSchema, const IS_REQUIRED: bool> OperationInput for Body<T, IS_REQUIRED> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let content = [("application/json".to_owned(), media_type(request_schema::<T>()))].into();
        let body = RequestBody { content, required: IS_REQUIRED, ..Default::default() };
        set_body(context, operation, body);
    }
}

impl OperationInput for RawBody {}

impl<S: Sync> FromRequest<S> for RawBody {
    type Rejection = Response;

    async fn from_request(request: Request, _: &S) -> Result<Self, Response> {
        Self::read(request.into_body()).await.map_err(|(status, cause)| problem(status, cause))
    }
}

impl RawBody {
    async fn read(body: axum::body::Body) -> Result<Self, Rejection> {
        if body.size_hint().lower() > MAX_BYTES as u64 {
            return Err(too_long());
        }
        let mut upload = Upload { body: Limited::new(body, MAX_BYTES), pace: Default::default() };
        let mut kept = Some((Vec::new(), BUDGET.reservation()));
        let mut size = JsonSize::default();
        while let Some(piece) = upload.next(kept.as_ref().map(|(_, room)| room)).await? {
            // The rest is still read, since a client that is sending would not see the answer.
            kept.take_if(|_| size.add(&piece) > MAX_VALUE_BYTES);
            if let Some((bytes, room)) = &mut kept {
                room.grow_to(bytes.len() + piece.len()).await;
                bytes.extend_from_slice(&piece);
            }
        }
        Ok(Self(kept))
    }

    /// Parses the body. An empty one counts as `{}`.
    pub fn json<T: DeserializeOwned>(self) -> Result<T, Error> {
        let (bytes, _room) = self.0.ok_or_else(|| Error::Refused(too_large("command")))?;
        Json::parse(if bytes.is_empty() { b"{}" } else { &bytes })
            .map_err(|cause| Error::Unreadable(format!("the body cannot be read: {cause}")))
    }
}

impl Upload {
    /// Reads the next piece of the body, or returns None at its end.
    async fn next(&mut self, room: Option<&Reservation<'_>>) -> Result<Option<Bytes>, Rejection> {
        let began = Instant::now();
        let frame = loop {
            let is_slow = self.pace.0 + began.elapsed() > PACE_TIME;
            if is_slow && room.is_some_and(Reservation::is_blocking_others) {
                return Err(timed_out("the body comes too slowly while others wait"));
            }
            match tokio::time::timeout(POLL_EVERY, self.body.frame()).await {
                Ok(frame) => break frame,
                Err(_) if began.elapsed() < MAX_PAUSE => {}
                Err(_) => return Err(timed_out("the body stopped coming")),
            }
        };
        let piece = match frame {
            None => return Ok(None),
            Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
            Some(Err(cause)) if cause.is::<LengthLimitError>() => return Err(too_long()),
            Some(Err(cause)) => {
                return Err((StatusCode::BAD_REQUEST, format!("the body broke off: {cause}")));
            }
        };
        self.pace = match self.pace.1 + piece.len() {
            PACE_BYTES.. => Default::default(),
            bytes => (self.pace.0 + began.elapsed(), bytes),
        };
        Ok(Some(piece))
    }
}

fn timed_out(cause: &str) -> Rejection {
    (StatusCode::REQUEST_TIMEOUT, format!("{cause}; send it again"))
}

fn too_long() -> Rejection {
    (StatusCode::PAYLOAD_TOO_LARGE, format!("a body may be {MAX_BYTES} bytes; {ADVICE}"))
}

fn too_large(what: &str) -> String {
    format!("the {what} is past the limit of {MAX_VALUE_BYTES} bytes of JSON; {ADVICE}")
}
