//! A WebSocket as a stream of bytes. It pings by itself, and fails once the other end has gone silent.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::error::ProtocolError;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use crate::egress::Stream;

const MAX_UNANSWERED_PINGS: u32 = 2;
const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// An idle link keeps one for each direction.
const BUFFER_BYTES: usize = 8 << 10;
const MAX_WAITING_NOTICES: usize = 8;

/// What the ends tell each other beside the calls, each as a text message. An unknown one is ignored.
#[derive(Clone, Copy, PartialEq)]
pub enum Notice {
    /// To the hub: it should fetch the catalog again.
    Changed,
    /// The sender is shutting down, or has new settings. Open calls go on, and new ones need another link.
    Leaving,
    /// From the hub: a newer link has taken this one's place.
    Replaced,
}

pub struct Notices {
    pub outgoing: mpsc::Sender<Notice>,
    pub incoming: mpsc::Receiver<Notice>,
}

pub struct Socket {
    socket: WebSocketStream<Stream>,
    unread: Bytes,
    pings: Interval,
    /// Counted, and not timed, so that a process which has been paused does not blame the other end.
    unanswered_pings: u32,
    outgoing: mpsc::Receiver<Notice>,
    incoming: mpsc::Sender<Notice>,
}

impl Notice {
    const ALL: [Self; 3] = [Self::Changed, Self::Leaving, Self::Replaced];

    fn text(self) -> &'static str {
        match self {
            Self::Changed => "changed",
            Self::Leaving => "leaving",
            Self::Replaced => "replaced",
        }
    }
}

impl Socket {
    pub(super) fn config() -> WebSocketConfig {
        let config = WebSocketConfig::default().read_buffer_size(BUFFER_BYTES).write_buffer_size(BUFFER_BYTES);
        config.max_message_size(Some(MAX_MESSAGE_BYTES)).max_frame_size(Some(MAX_MESSAGE_BYTES))
    }

    /// For a connection that has had its 101.
    pub(super) async fn accepted(stream: Stream, ping_interval: Duration) -> (Self, Notices) {
        Self::new(WebSocketStream::from_raw_socket(stream, Role::Server, Some(Self::config())).await, ping_interval)
    }

    pub(super) fn new(socket: WebSocketStream<Stream>, ping_interval: Duration) -> (Self, Notices) {
        let mut pings = interval_at(Instant::now() + ping_interval, ping_interval);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let ((to_socket, outgoing), (incoming, from_socket)) =
            (mpsc::channel(MAX_WAITING_NOTICES), mpsc::channel(MAX_WAITING_NOTICES));
        let socket = Self { socket, unread: Bytes::new(), pings, unanswered_pings: 0, outgoing, incoming };
        (socket, Notices { outgoing: to_socket, incoming: from_socket })
    }

    /// Part of every poll, since HTTP/2 may wait for a write alone.
    fn send_pings_and_notices(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        while self.pings.poll_tick(context).is_ready() {
            self.unanswered_pings += 1;
            self.send_now(Message::Ping(Bytes::new()), context)?;
        }
        if self.unanswered_pings > MAX_UNANSWERED_PINGS {
            let seconds = (self.pings.period() * MAX_UNANSWERED_PINGS).as_secs();
            return Err(io::Error::new(io::ErrorKind::TimedOut, format!("the other end was silent for {seconds} s")));
        }
        while let Poll::Ready(Some(notice)) = self.outgoing.poll_recv(context) {
            self.send_now(Message::text(notice.text()), context)?;
        }
        Ok(())
    }

    /// What the connection does not take at once goes with the next flush, which HTTP/2 makes whenever it is woken.
    fn send_now(&mut self, message: Message, context: &mut Context<'_>) -> io::Result<()> {
        self.socket.start_send_unpin(message).map_err(to_io)?;
        if let Poll::Ready(Err(error)) = self.socket.poll_flush_unpin(context) { Err(to_io(error)) } else { Ok(()) }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            let Poll::Ready(message) = self.socket.poll_next_unpin(context) else {
                self.send_pings_and_notices(context)?;
                return Poll::Pending;
            };
            self.unanswered_pings = 0;
            match message.transpose().map_err(to_io)? {
                Some(Message::Binary(bytes)) => self.unread = bytes,
                Some(Message::Text(text)) => {
                    let notice = Notice::ALL.into_iter().find(|notice| text == notice.text());
                    notice.into_iter().for_each(|notice| _ = self.incoming.try_send(notice));
                }
                Some(Message::Close(_)) | None => break,
                Some(_) => {}
            }
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.send_pings_and_notices(context)?;
        ready!(self.socket.poll_ready_unpin(context)).map_err(to_io)?;
        let bytes = Bytes::copy_from_slice(&bytes[..bytes.len().min(MAX_MESSAGE_BYTES)]);
        let length = bytes.len();
        Poll::Ready(self.socket.start_send_unpin(Message::Binary(bytes)).map(|()| length).map_err(to_io))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.send_pings_and_notices(context)?;
        self.socket.poll_flush_unpin(context).map_err(to_io)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(context))?;
        self.socket.poll_close_unpin(context).map_err(to_io)
    }
}

impl fmt::Debug for Socket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Socket")
    }
}

fn to_io(error: Error) -> io::Error {
    match error {
        Error::Io(error) => error,
        Error::Protocol(ProtocolError::ResetWithoutClosingHandshake) => io::Error::other("the connection was cut"),
        error => io::Error::other(error),
    }
}
