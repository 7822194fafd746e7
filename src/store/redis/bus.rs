//! A fleet's messages, over Redis's publish and subscribe.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;

use super::Redis;
use crate::store::backend::{Bus, Unavailable};

impl Redis {
    /// Unlike keys, channels are shared among all of a server's databases.
    fn channel(&self, id: Option<u64>) -> String {
        format!("legation:{}:bus:{}", self.0.primary.database(), id.map_or("all".into(), |id| format!("{id:016x}")))
    }
}

#[async_trait]
impl Bus for Redis {
    async fn publish(&self, to: Option<u64>, message: &[u8]) -> Result<bool, Unavailable> {
        let mut connection = self.0.open().await?;
        Ok(redis::cmd("PUBLISH").arg(self.channel(to)).arg(message).query_async::<u32>(&mut connection).await? > 0)
    }

    async fn subscribe(&self, id: u64) -> Result<BoxStream<'static, Bytes>, Unavailable> {
        self.0.open().await?;
        let messages = self.0.primary.subscribe(&[self.channel(Some(id)), self.channel(None)]).await?;
        Ok(messages.into_on_message().map(|message| Bytes::copy_from_slice(message.get_payload_bytes())).boxed())
    }
}
