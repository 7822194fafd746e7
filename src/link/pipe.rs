//! What the proxies of a fleet say to each other on their bus, and a stream of bytes made of that.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;

use crate::store::Store;

const MAX_DATA_BYTES: usize = 64 << 10;
/// HTTP/2 reads all that comes, so they never wait for long.
const MAX_WAITING_MESSAGES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// To all: the links that the sender holds.
    Announce,
    Open,
    /// Without any, the pipe is closed.
    Data,
}

#[derive(Debug, PartialEq)]
pub(super) struct Message {
    pub kind: Kind,
    pub from: u64,
    pub pipe: u64,
    pub data: Bytes,
}

/// Takes what the other proxy sends. Dropping it closes the pipe.
pub(super) type Inlet = mpsc::Sender<Bytes>;

#[derive(Clone, Copy)]
pub(super) struct Ends {
    pub own: u64,
    pub other: u64,
    pub pipe: u64,
}

impl Message {
    pub fn to_bytes(&self) -> Vec<u8> {
        [&[self.kind as u8][..], &self.from.to_be_bytes(), &self.pipe.to_be_bytes(), &self.data].concat()
    }

    pub fn read(mut data: Bytes) -> Option<Self> {
        let kind = *[Kind::Announce, Kind::Open, Kind::Data].get(usize::from(data.try_get_u8().ok()?))?;
        Some(Self { kind, from: data.try_get_u64().ok()?, pipe: data.try_get_u64().ok()?, data })
    }
}

impl Ends {
    /// Returns whether the other proxy got it.
    pub async fn send(self, store: &Store, kind: Kind, data: Bytes) -> bool {
        let (message, Some(bus)) = (Message { kind, from: self.own, pipe: self.pipe, data }, store.bus()) else {
            return false;
        };
        bus.publish(Some(self.other), &message.to_bytes()).await.unwrap_or(false)
    }

    /// Nothing is sent after a message that may be lost, so the bytes that arrive have no gap.
    pub fn connect(self, store: &Arc<Store>, opens: bool) -> (DuplexStream, Inlet) {
        let ((near, far), store) = (tokio::io::duplex(MAX_DATA_BYTES), store.clone());
        let (inlet, mut incoming) = mpsc::channel::<Bytes>(MAX_WAITING_MESSAGES);
        tokio::spawn(async move {
            let (mut reader, mut writer) = tokio::io::split(far);
            let send = async {
                let mut is_open = !opens || self.send(&store, Kind::Open, Bytes::new()).await;
                let mut data = Vec::with_capacity(MAX_DATA_BYTES);
                while is_open && reader.read_buf(&mut (&mut data).limit(MAX_DATA_BYTES)).await.is_ok_and(|it| it > 0) {
                    is_open = self.send(&store, Kind::Data, Bytes::copy_from_slice(&data)).await;
                    data.clear();
                }
            };
            let receive = async {
                while let Some(data) = incoming.recv().await.filter(|data| !data.is_empty())
                    && writer.write_all(&data).await.is_ok()
                {}
            };
            tokio::select! { () = send => {}, () = receive => {} }
            drop((reader, writer, incoming));
            self.send(&store, Kind::Data, Bytes::new()).await;
        });
        (near, inlet)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_reads_back_and_one_without_its_whole_head_is_none() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..1000 {
            let kind = random.choice([Kind::Announce, Kind::Open, Kind::Data]).unwrap();
            let data = (0..random.usize(..40)).map(|_| random.u8(..)).collect();
            let message = Message { kind, from: random.u64(..), pipe: random.u64(..), data };
            let bytes = Bytes::from(message.to_bytes());
            assert_eq!((Message::read(bytes.slice(..random.usize(..17))), Message::read(bytes)), (None, Some(message)));
        }
    }
}
