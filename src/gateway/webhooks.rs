//! The results of webhook calls. The agent knows only the relay's URL; the caller is shown its own.

use super::crossing::Crossing;
use super::trip::Trip;
use super::{Piece, Refusal};
use crate::a2a::Operation;
use crate::a2a::json::Json;
use crate::tasks::{Denial, Ledger, Registration};

impl Trip<'_> {
    pub(super) async fn webhook_result(
        &self,
        bytes: &[u8],
        crossing: Crossing,
        ledger: &Ledger,
    ) -> Result<Piece, Refusal> {
        let mut result = match crossing.read(bytes, |result| Ok(result.into_owned()))? {
            Ok(result) => result,
            Err(error) => return Ok(error),
        };
        let call = &self.permit.call;
        // The agent has acted, so a failure here is not the caller's: the store keeps trying.
        if let Some((kept, task_id)) = call.kept.as_deref().zip(call.subjects.task_id.clone()) {
            if let Some(webhook) = &kept.webhook {
                let config_id = result.text("id").map(String::from);
                drop(ledger.register(Registration { config_id, ..webhook.clone() }, Some(task_id)).await);
            } else if let Some(config_id) =
                kept.config_id.clone().filter(|_| call.operation == Operation::DeleteWebhook)
            {
                drop(ledger.unregister(task_id, config_id).await);
            }
        }
        ledger.restore(&mut result).await.map_err(Denial::from)?;
        if let Some(Json::Array(configs)) = result.get_mut("configs") {
            for config in configs.iter_mut().filter_map(Json::as_object_mut) {
                ledger.restore(config).await.map_err(Denial::from)?;
            }
        }
        crossing.write(result, self.asker, false)
    }
}
