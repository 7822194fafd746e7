//! Ids that the proxy has given out before the agent had made its own, and what they stand for.

use serde::{Deserialize, Serialize};

use crate::a2a::json::{Json, Object};

/// The keys under which a request or a result nests more ids.
const NESTED: [&str; 9] = [
    "task",
    "message",
    "statusUpdate",
    "artifactUpdate",
    "status",
    "history",
    "configs",
    "configuration",
    "taskPushNotificationConfig",
];

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct IdMap {
    pub tasks: Vec<IdPair>,
    pub contexts: Vec<IdPair>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct IdPair {
    /// What the caller knows.
    pub shown: String,
    /// `None` until the agent has named it. In a result, it then stands for whichever id is there.
    pub agents: Option<String>,
}

impl IdMap {
    /// Gives a result these ids, whichever it has.
    pub fn of(task_id: &str, context_id: &str) -> Self {
        let any = |id: &str| vec![IdPair { shown: id.into(), agents: None }];
        Self { tasks: any(task_id), contexts: any(context_id) }
    }

    /// For a request in the model. A message in a context that the agent has not named yet starts a new one.
    pub fn to_agent(&self, params: &mut Object<'_>) {
        let is_unnamed = |id: &str| self.contexts.iter().any(|it| it.shown == id && it.agents.is_none());
        if let Some(message) =
            params.object_mut("message").filter(|it| it.text("contextId").is_some_and(|id| is_unnamed(&id)))
        {
            message.take("contextId");
        }
        self.replace(params, &|pairs, id, _| pairs.iter().find(|it| it.shown == id)?.agents.clone());
    }

    /// For a result or an event in the model.
    pub fn to_caller(&self, result: &mut Object<'_>) {
        self.replace(result, &|pairs, id, is_own| {
            let fits = |it: &&IdPair| it.agents.as_ref().map_or(is_own, |agents| agents == id);
            pairs.iter().find(fits).map(|it| it.shown.clone())
        });
    }

    /// `find` also learns whether the id is the holder's own, and not one that it refers to.
    fn replace(&self, holder: &mut Object<'_>, find: &impl Fn(&[IdPair], &str, bool) -> Option<String>) {
        let replace = |id: &mut Json<'_>, pairs, is_own| {
            let text = id.as_str().or_else(|| id.as_number().map(Into::into));
            text.and_then(|text| find(pairs, &text, is_own)).into_iter().for_each(|new| *id = Json::string(&new));
        };
        for (key, pairs) in [("id", &self.tasks), ("taskId", &self.tasks), ("contextId", &self.contexts)] {
            holder.get_mut(key).into_iter().for_each(|id| replace(id, pairs, true));
        }
        if let Some(Json::Array(ids)) = holder.get_mut("referenceTaskIds") {
            ids.iter_mut().for_each(|id| replace(id, &self.tasks, false));
        }
        for key in NESTED {
            match holder.get_mut(key) {
                Some(Json::Object(inner)) => self.replace(inner, find),
                Some(Json::Array(all)) => {
                    all.iter_mut().filter_map(Json::as_object_mut).for_each(|it| self.replace(it, find))
                }
                _ => {}
            }
        }
    }
}
