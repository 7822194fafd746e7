//! Reads an HTTP/1.1 response.
//!
//! Pingora's reader copies every header and takes 64 KiB for each body, which an open stream then
//! keeps. This one holds only what has arrived, and gives up on any framing that is in doubt.

use std::io::ErrorKind;
use std::mem::MaybeUninit;
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderValue, StatusCode};
use httparse::{Header, Status};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::hop;
use crate::a2a::sse;
use crate::link;
use crate::upstream::UpstreamError;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 128;
const MAX_INTERIM_RESPONSES: usize = 8;
/// A chunk's size line, or a trailer.
const MAX_LINE_BYTES: usize = 4 << 10;
const MIN_READ_BYTES: usize = 1 << 10;
const MAX_READ_BYTES: usize = 64 << 10;

const NOT_HTTP: UpstreamError = UpstreamError::Malformed("not valid HTTP/1.1");

/// The headers that the proxy has a use for.
#[derive(Default)]
pub struct Head {
    pub status: StatusCode,
    pub length: Option<usize>,
    pub is_event_stream: bool,
    /// Of any `text/` type, as a stream may be mislabelled.
    pub is_text: bool,
    pub is_encoded: bool,
    pub retry_after: Option<Duration>,
    /// How long the server says that it keeps an idle connection.
    pub keep_alive: Option<Duration>,
    pub extensions: Option<HeaderValue>,
    pub etag: Option<HeaderValue>,
    pub last_modified: Option<HeaderValue>,
    pub chunked: bool,
    /// A linked peer says that the call has not reached its agent.
    pub is_unsent: bool,
    closes: bool,
}

impl Head {
    /// The head at the start of `bytes` and its length, once all of it is there.
    fn parse(bytes: &[u8]) -> Result<Option<(Self, usize)>, UpstreamError> {
        let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut []);
        let parsed =
            httparse::ParserConfig::default().parse_response_with_uninit_headers(&mut response, bytes, &mut headers);
        let Status::Complete(length) = parsed.map_err(|_| NOT_HTTP)? else { return Ok(None) };
        let status = response.code.and_then(|code| code.try_into().ok()).ok_or(NOT_HTTP)?;
        let mut head = Self { status, closes: response.version != Some(1), ..Self::default() };
        response.headers.iter().try_for_each(|header| head.note(header, response.headers)).ok_or(NOT_HTTP)?;
        if head.chunked && head.length.take().is_some() {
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
            .ok_or(UpstreamError::Malformed("badly framed"))?;
        Ok(Self { chunked: true, is_unsent: parts.headers.contains_key(link::UNSENT), ..head })
    }

    /// `None` if the header leaves the body's end in doubt.
    fn note(&mut self, &Header { name, value }: &Header<'_>, all: &[Header<'_>]) -> Option<()> {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        let says = |word: &str| {
            value.split(|byte| b",;".contains(byte)).any(|it| it.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
        };
        let number = || str::from_utf8(value).ok().filter(|it| !it.starts_with('+'))?.parse::<usize>().ok();
        let is_end_to_end = || !values(all, "connection").any(|options| hop::is_named(options, name));
        if is("content-length") {
            self.length = Some(number().filter(|length| self.length.is_none_or(|earlier| earlier == *length))?);
        } else if is("transfer-encoding") {
            self.chunked = (!self.chunked && value.eq_ignore_ascii_case(b"chunked")).then_some(true)?;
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
            self.extensions = HeaderValue::from_bytes(&earlier.chain([value]).collect::<Vec<_>>().concat()).ok();
        } else if is("etag") {
            self.etag = HeaderValue::from_bytes(value).ok();
        } else if is("last-modified") {
            self.last_modified = HeaderValue::from_bytes(value).ok();
        }
        Some(())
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

/// What comes next on the connection.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expecting {
    Bytes(usize),
    BytesUntilClose,
    ChunkSize,
    ChunkBytes(usize),
    ChunkEnd,
    Trailers(usize),
}

/// The state of one response. Its methods may be cancelled without losing anything.
pub struct Reader {
    unread: BytesMut,
    read_size: usize,
    expecting: Expecting,
    closes: bool,
}

impl Reader {
    pub async fn start(stream: &mut (impl AsyncRead + Unpin)) -> Result<(Head, Self), UpstreamError> {
        let mut reader =
            Self { unread: BytesMut::new(), read_size: MIN_READ_BYTES, expecting: Expecting::Bytes(0), closes: true };
        let mut interim = 0;
        let head = loop {
            match if reader.unread.is_empty() { None } else { Head::parse(&reader.unread)? } {
                Some((head, length)) => {
                    reader.unread.advance(length);
                    interim += 1;
                    if !head.status.is_informational() {
                        break head;
                    }
                }
                None if reader.unread.len() > MAX_HEAD_BYTES => {
                    return Err(UpstreamError::Malformed("headed by more than 64 KiB"));
                }
                None if reader.fill(stream).await? => {}
                None => return Err(UpstreamError::CutOff),
            }
            if interim > MAX_INTERIM_RESPONSES {
                return Err(UpstreamError::Malformed("an endless run of interim responses"));
            }
        };
        reader.closes = head.closes;
        reader.expecting = match head.length {
            _ if matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) => Expecting::Bytes(0),
            _ if head.chunked => Expecting::ChunkSize,
            Some(length) => Expecting::Bytes(length),
            None => Expecting::BytesUntilClose,
        };
        Ok((head, reader))
    }

    pub async fn chunk(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> Result<Option<Bytes>, UpstreamError> {
        loop {
            let (wanted, then): (_, fn(usize) -> Expecting) = match self.expecting {
                Expecting::Bytes(0) => return Ok(None),
                Expecting::Bytes(left) => (left, Expecting::Bytes),
                Expecting::BytesUntilClose => (usize::MAX, |_| Expecting::BytesUntilClose),
                Expecting::ChunkBytes(left) => {
                    (left, |left| if left == 0 { Expecting::ChunkEnd } else { Expecting::ChunkBytes(left) })
                }
                _ => match self.read_line()? {
                    true => continue,
                    false => (0, Expecting::Bytes),
                },
            };
            let taken = wanted.min(self.unread.len());
            if taken > 0 {
                self.expecting = then(wanted - taken);
                return Ok(Some(self.unread.split_to(taken).freeze()));
            }
            if !self.fill(stream).await? {
                return if self.expecting == Expecting::BytesUntilClose {
                    Ok(None)
                } else {
                    Err(UpstreamError::CutOff)
                };
            }
        }
    }

    /// Whether the connection is exactly at the end of this response, and stays open.
    pub fn is_reusable(&self) -> bool {
        self.expecting == Expecting::Bytes(0) && self.unread.is_empty() && !self.closes
    }

    /// Takes one line of the chunked framing, if a whole one has arrived.
    fn read_line(&mut self) -> Result<bool, UpstreamError> {
        let Some(end) = memchr::memchr(b'\n', &self.unread) else {
            return if self.unread.len() > MAX_LINE_BYTES { Err(NOT_HTTP) } else { Ok(false) };
        };
        let line = &self.unread[..=end];
        self.expecting = match (self.expecting, line) {
            (Expecting::ChunkSize, [first, ..]) if first.is_ascii_hexdigit() => {
                match httparse::parse_chunk_size(line) {
                    Ok(Status::Complete((_, 0))) => Expecting::Trailers(0),
                    Ok(Status::Complete((_, size))) => Expecting::ChunkBytes(size.try_into().map_err(|_| NOT_HTTP)?),
                    _ => return Err(NOT_HTTP),
                }
            }
            (Expecting::ChunkEnd, b"\r\n") => Expecting::ChunkSize,
            (Expecting::Trailers(_), b"\r\n") => Expecting::Bytes(0),
            (Expecting::Trailers(seen), [.., b'\r', b'\n']) if seen < MAX_HEADERS => Expecting::Trailers(seen + 1),
            _ => return Err(NOT_HTTP),
        };
        self.unread.advance(end + 1);
        Ok(true)
    }

    /// False at the end of the connection.
    async fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> Result<bool, UpstreamError> {
        if self.unread.is_empty() {
            // A quiet stream should not hold on to the room that its last burst needed.
            self.unread = BytesMut::new();
        }
        self.unread.reserve(self.read_size);
        let read = match stream.read_buf(&mut self.unread).await {
            Ok(read) => read,
            // Many servers close TLS without saying so. The framing tells whether that lost anything.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => 0,
            Err(_) => return Err(UpstreamError::CutOff),
        };
        self.read_size = if read < self.read_size { MIN_READ_BYTES } else { (read * 4).min(MAX_READ_BYTES) };
        Ok(read > 0)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// The body, and whether the connection could be reused, when `wire` arrives in two pieces.
    fn read(wire: &str, split: usize) -> Result<(String, bool), UpstreamError> {
        let (first, second) = wire.as_bytes().split_at(split);
        let mut stream = AsyncReadExt::chain(first, second);
        let read = async {
            let (_, mut reader) = Reader::start(&mut stream).await?;
            let mut body = Vec::new();
            while let Some(chunk) = reader.chunk(&mut stream).await? {
                body.extend(chunk);
            }
            Ok((String::from_utf8(body).unwrap(), reader.is_reusable()))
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
