//! Reads the head of an HTTP/1.1 response.

use std::mem::MaybeUninit;
use std::time::{Duration, SystemTime};

use http::{HeaderValue, StatusCode};
use httparse::{Header, Status};
use tokio::io::AsyncRead;

use crate::a2a::sse;
use crate::http1::{BodyEnd, Framing, ReadError, Reader, hop};
use crate::link;
use crate::upstream::UpstreamError;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 128;
const MAX_INTERIM_RESPONSES: usize = 8;

/// The headers that the proxy has a use for. Those that few replies have are boxed, since a call moves it often.
#[derive(Default)]
pub struct Head {
    pub status: StatusCode,
    pub framing: Framing,
    pub is_event_stream: bool,
    /// Of any `text/` type, as a stream may be mislabelled.
    pub is_text: bool,
    pub is_encoded: bool,
    pub retry_after: Option<Duration>,
    /// How long the server says that it keeps an idle connection.
    pub keep_alive: Option<Duration>,
    pub extensions: Option<Box<HeaderValue>>,
    pub etag: Option<Box<HeaderValue>>,
    pub last_modified: Option<Box<HeaderValue>>,
    /// A linked peer says that the call has not reached its agent.
    pub is_unsent: bool,
    pub(super) closes: bool,
}

/// Passes over interim responses, and returns the reader of the body too.
pub async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> Result<(Head, Reader), UpstreamError> {
    let (mut reader, mut interim) = (Reader::default(), 0);
    while interim <= MAX_INTERIM_RESPONSES {
        match if reader.unread().is_empty() { None } else { Head::parse(reader.unread())? } {
            Some((head, length)) if head.status.is_informational() => {
                reader.skip(length);
                interim += 1;
            }
            Some((head, length)) => {
                reader.skip(length);
                if !matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
                    reader.begin_body(head.framing, BodyEnd::Close);
                }
                return Ok((head, reader));
            }
            None if reader.unread().len() > MAX_HEAD_BYTES => {
                return Err(UpstreamError::Malformed("headed by more than 64 KiB"));
            }
            None if reader.fill(stream).await? => {}
            None => return Err(UpstreamError::CutOff),
        }
    }
    Err(UpstreamError::Malformed("an endless run of interim responses"))
}

impl Head {
    /// The head at the start of `bytes` and its length, once all of it is there.
    fn parse(bytes: &[u8]) -> Result<Option<(Self, usize)>, ReadError> {
        let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut []);
        let parsed =
            httparse::ParserConfig::default().parse_response_with_uninit_headers(&mut response, bytes, &mut headers);
        let Status::Complete(length) = parsed.map_err(|_| ReadError::Malformed)? else { return Ok(None) };
        let status = response.code.and_then(|code| code.try_into().ok()).ok_or(ReadError::Malformed)?;
        let mut head = Self { status, closes: response.version != Some(1), ..Self::default() };
        response.headers.iter().try_for_each(|header| head.note(header, response.headers))?;
        if head.framing.is_chunked && head.framing.length.take().is_some() {
            head.closes = true;
        }
        Ok(Some((head, length)))
    }

    /// HTTP/2 marks a body's end itself, as chunks do.
    pub fn of_link(parts: &http::response::Parts) -> Result<Self, UpstreamError> {
        let headers = parts.headers.iter().map(|(name, value)| Header { name: name.as_str(), value: value.as_bytes() });
        let (headers, mut head) = (Vec::from_iter(headers), Self { status: parts.status, ..Self::default() });
        headers
            .iter()
            .try_for_each(|header| head.note(header, &headers))
            .map_err(|_| UpstreamError::Malformed("badly framed"))?;
        head.framing.is_chunked = true;
        Ok(Self { is_unsent: parts.headers.contains_key(link::UNSENT), ..head })
    }

    /// Fails if the header leaves the body's end in doubt.
    fn note(&mut self, &Header { name, value }: &Header<'_>, all: &[Header<'_>]) -> Result<(), ReadError> {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        let says = |word: &str| {
            value.len() >= word.len()
                && value
                    .split(|byte| b",;".contains(byte))
                    .any(|it| it.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
        };
        let number = || str::from_utf8(value).ok().filter(|it| !it.starts_with('+'))?.parse::<usize>().ok();
        let is_end_to_end = || !values(all, "connection").any(|options| hop::is_named(options, name));
        if is("content-length") {
            self.framing.note_length(value)?;
        } else if is("transfer-encoding") {
            self.framing.note_encoding(value)?;
        } else if is("connection") {
            self.closes |= says("close");
        } else if is("keep-alive") {
            self.keep_alive = idle_limit(value);
        } else if is("content-type") {
            self.is_event_stream = says(sse::CONTENT_TYPE);
            self.is_text = value.starts_with(b"text/");
        } else if is("content-encoding") {
            self.is_encoded |= !value.is_empty() && !value.eq_ignore_ascii_case(b"identity");
        } else if is("retry-after") && is_end_to_end() {
            self.retry_after =
                number().map(|seconds| Duration::from_secs(seconds as u64)).or_else(|| wait_until(value, all));
        } else if (is("a2a-extensions") || is("x-a2a-extensions")) && is_end_to_end() {
            let earlier = self.extensions.iter().flat_map(|earlier| [earlier.as_bytes(), b", "]);
            self.extensions =
                HeaderValue::from_bytes(&earlier.chain([value]).collect::<Vec<_>>().concat()).ok().map(Box::new);
        } else if is("etag") {
            self.etag = HeaderValue::from_bytes(value).ok().map(Box::new);
        } else if is("last-modified") {
            self.last_modified = HeaderValue::from_bytes(value).ok().map(Box::new);
        }
        Ok(())
    }
}

fn values<'a>(headers: &[Header<'a>], name: &str) -> impl Iterator<Item = &'a [u8]> {
    headers.iter().filter(move |it| it.name.eq_ignore_ascii_case(name)).map(|it| it.value)
}

/// From a value such as `timeout=5, max=100`.
fn idle_limit(value: &[u8]) -> Option<Duration> {
    let mut parameters = str::from_utf8(value).ok()?.split([',', ';']).filter_map(|it| it.split_once('='));
    let (_, seconds) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("timeout"))?;
    seconds.trim_matches([' ', '"']).parse().ok().map(Duration::from_secs)
}

/// By the server's own clock if it has told it, since ours may differ.
fn wait_until(date: &[u8], headers: &[Header<'_>]) -> Option<Duration> {
    let read = |date: &[u8]| httpdate::parse_http_date(str::from_utf8(date).ok()?).ok();
    let now = values(headers, "date").find_map(read).unwrap_or_else(SystemTime::now);
    Some(read(date)?.duration_since(now).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::AsyncReadExt;

    use super::*;

    /// The body, and whether the connection could be reused, when `wire` arrives in two pieces.
    fn read(wire: &str, split: usize) -> Result<(String, bool), UpstreamError> {
        let (first, second) = wire.as_bytes().split_at(split);
        let mut stream = AsyncReadExt::chain(first, second);
        let read = async {
            let (head, mut reader) = read_head(&mut stream).await?;
            let mut body = Vec::new();
            while let Some(chunk) = reader.chunk(&mut stream).await? {
                body.extend(chunk);
            }
            Ok((String::from_utf8(body).unwrap(), reader.is_between_messages() && !head.closes))
        };
        read.now_or_never().unwrap()
    }

    #[test]
    fn a_body_does_not_depend_on_its_framing_or_where_reads_split_and_a_cut_is_noticed() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let pieces: Vec<_> = (0..random.usize(..5))
                .map(|_| random.choice(["a", "\r\n", "0\r\n\r\n"]).unwrap().repeat(random.usize(1..900)))
                .collect();
            let body = pieces.concat();
            let interim = if random.bool() { "HTTP/1.1 100 Continue\r\n\r\n" } else { "" };
            let framed = if random.bool() {
                format!("content-length: {}\r\n\r\n{body}", body.len())
            } else {
                let chunks: String =
                    pieces.iter().map(|piece| format!("{:X};x=y\r\n{piece}\r\n", piece.len())).collect();
                format!(
                    "Transfer-Encoding: Chunked\r\n\r\n{chunks}0\r\n{}\r\n",
                    if random.bool() { "A: b\r\n" } else { "" }
                )
            };
            let wire = format!("{interim}HTTP/1.1 200 OK\r\n{framed}");
            let split = random.usize(..wire.len());
            assert_eq!(read(&wire, split).unwrap(), (body, true));
            assert!(matches!(read(&wire[..split], 0), Err(UpstreamError::CutOff)), "{}", &wire[..split]);
        }
    }

    #[test]
    fn a_connection_is_reused_only_after_a_clean_end() {
        let ends = [
            "1.1 200 OK\r\nContent-Length: 1\r\n\r\naHTTP/1.1 200 OK",
            "1.1 200 OK\r\nContent-Length: 1\r\nConnection: x, Close\r\n\r\na",
            "1.0 200 OK\r\nContent-Length: 1\r\n\r\na",
            "1.1 200 OK\r\n\r\na",
            "1.1 200 OK\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
        ];
        for end in ends {
            assert_eq!(read(&format!("HTTP/{end}"), 0).unwrap(), ("a".into(), false), "{end}");
        }
    }

    #[test]
    fn doubtful_framing_is_refused() {
        let chunked = |body: &str| format!("Transfer-Encoding: chunked\r\n\r\n{body}");
        let cases = [
            "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab".into(),
            "Content-Length: +1\r\n\r\na".into(),
            "Transfer-Encoding: gzip, chunked\r\n\r\n".into(),
            format!("A: {}", "b".repeat(1 << 20)),
            chunked("\r\n\r\n"),
            chunked("1\r\nab\r\n"),
            chunked("1\na\n"),
            chunked("fffffffffffffffff\r\n"),
            chunked(&"1".repeat(5000)),
        ];
        for case in cases {
            assert!(
                matches!(read(&format!("HTTP/1.1 200 OK\r\n{case}"), 0), Err(UpstreamError::Malformed(_))),
                "{case:.80}"
            );
        }
    }
}
