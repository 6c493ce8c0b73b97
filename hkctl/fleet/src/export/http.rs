//! Requests to one URL, and a webhook that gets one for each record.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use hk_event::Event;
use hk_event::schema::Schema;
use hk_event::text::escaped;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Response, Uri};

use super::sink::{Busy, Message, Refused, Sink, write_within};
use crate::net::{self, Tls};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: u64 = 64 * 1024;
const MAX_QUOTED_BYTES: usize = 300;
/// Longer records are cut, since the common log stores refuse them.
pub(super) const MAX_RECORD_BYTES: usize = 250_000;

pub(super) struct Endpoint {
    pub url: Uri,
    agent: ureq::Agent,
    headers: HeaderMap,
}

impl Endpoint {
    /// Each of `headers` is written `NAME: VALUE`.
    pub fn new(url: Uri, tls: &Tls, headers: &[String]) -> Result<Self> {
        let parse = |header: &String| {
            let (name, value) = header.split_once(':')?;
            let name = name.trim().parse::<HeaderName>().ok()?;
            Some((name, value.trim().parse::<HeaderValue>().ok()?))
        };
        let headers = headers.iter().map(parse).collect::<Option<_>>();
        let headers = headers.context("write each header as \"NAME: VALUE\"")?;
        Ok(Self { agent: tls.agent(&url, TIMEOUT)?, url, headers })
    }

    /// Sends `body`, and returns the body of a successful answer.
    pub fn post(&self, content_type: &str, body: &[u8]) -> Result<Vec<u8>> {
        let mut request = self.agent.post(&self.url).content_type(content_type);
        request.headers_mut().into_iter().for_each(|headers| headers.extend(self.headers.clone()));
        body_of(request.send(body)?)
    }
}

/// The body of a successful answer. Any other is an error: [`Refused`] if sending the same again
/// cannot work, and [`Busy`] if the server asks for a pause.
pub(super) fn body_of(mut response: Response<ureq::Body>) -> Result<Vec<u8>> {
    let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
    let (status, body) = (response.status(), body.unwrap_or_default());
    if status.is_success() {
        return Ok(body);
    }
    let quoted = escaped(body[..body.len().min(MAX_QUOTED_BYTES)].trim_ascii());
    let cause = format!("the server answered {status}: {quoted}");
    let pause = response.headers().get("retry-after").and_then(|it| it.to_str().ok()?.parse().ok());
    match (status.as_u16(), pause) {
        (400 | 413 | 422, _) => bail!(Refused(cause)),
        (_, Some(seconds)) => bail!(Busy(cause, Duration::from_secs(seconds))),
        _ => bail!(cause),
    }
}

/// A URL that gets each record as the JSON body of a `POST`.
pub struct Webhook {
    endpoint: Endpoint,
    schema: Schema,
}

impl Webhook {
    pub fn new(url: &str, tls: &Tls, headers: &[String], schema: Schema) -> Result<Self> {
        Ok(Self { endpoint: Endpoint::new(net::url(url)?, tls, headers)?, schema })
    }
}

impl Sink for Webhook {
    fn identity(&self) -> String {
        let path = self.endpoint.url.path_and_query().map_or("/", |path| path.as_str());
        self.shown() + path
    }

    fn shown(&self) -> String {
        net::origin(&self.endpoint.url)
    }

    fn encode(&self, event: &Event, out: &mut Vec<u8>) {
        write_within(event, MAX_RECORD_BYTES, out, |event, out| self.schema.write(event, out));
    }

    fn max_messages(&self) -> usize {
        1
    }

    fn send(&self, messages: &[Message<'_>]) -> Result<u64> {
        for message in messages {
            self.endpoint.post("application/json", message.bytes)?;
        }
        Ok(0)
    }
}
