//! Answers `ListTasks` from the records, which decide what is listed. The agent only adds detail.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use super::model;
use crate::a2a::json::{Json, Object};
use crate::a2a::{Code, ListFilter, Operation, State};
use crate::access::offload;
use crate::gateway::Response;
use crate::gateway::reserve::Call;
use crate::gateway::send_error::SendError;
use crate::store::{Query, Task, TaskId, TaskKind};
use crate::tasks::{self, Mappings, OwnershipError, Recorder, TaskOwnership};

/// For each state that a task can leave while no caller is looking.
const MAX_REFRESHED: usize = 50;
const MAX_FETCHES: usize = 8;
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn list(call: &Call, filter: &ListFilter) -> Result<Response, SendError> {
    let ownership = &call.recorder.as_ref().ok_or_else(|| SendError::refused(OwnershipError::NoSuchTask))?.ownership;
    let query = tasks::query(ownership, filter).map_err(SendError::refused)?;
    let list = async |query| call.shared.store.list(query).await.map_err(SendError::refused);
    let mut details = Details {
        fetcher: Fetcher { call, ownership, filter, gave_up: Mutex::default() },
        tasks: HashMap::new(),
        bytes: 0,
    };
    // Only before the first page: it changes the order.
    for state in State::all().filter(|state| !state.is_terminal() && query.after.is_none()) {
        let unfinished =
            Query { state: Some(state), status_from: None, limit: MAX_REFRESHED, wants_total: false, ..query.clone() };
        details.fetch(&list(unfinished).await?.tasks).await;
    }
    let mut page = list(query).await?;
    let has_more = page.tasks.len() > filter.page_size;
    page.tasks.truncate(filter.page_size);
    let next_page = page.tasks.last().filter(|_| has_more).map(tasks::page_token).unwrap_or_default();
    details.fetch(&page.tasks).await;

    let mut listed = Vec::new();
    for record in &page.tasks {
        let Detail { state, json } = details.tasks.remove(&record.id).unwrap_or_else(|| Detail::of_record(record));
        // The agent may just have said that it no longer fits.
        if filter.state.is_none_or(|wanted| wanted == state) { listed.push(json) } else { page.total -= 1 }
    }
    let rest =
        format!(r#"],"nextPageToken":"{next_page}","pageSize":{},"totalSize":{}}}"#, filter.page_size, page.total);
    let result = call.client.account.adopt([&br#"{"tasks":["#[..], &listed.join(&b','), rest.as_bytes()].concat());
    drop(listed);
    call.reply(result).await
}

/// Tasks as the agent has them now, as far as it will say.
struct Details<'a> {
    fetcher: Fetcher<'a>,
    tasks: HashMap<TaskId, Detail>,
    bytes: usize,
}

struct Fetcher<'a> {
    call: &'a Call,
    ownership: &'a TaskOwnership,
    filter: &'a ListFilter,
    /// Replicas that are down or out of rate, or that cannot get tasks at all.
    gave_up: Mutex<Vec<Option<Arc<str>>>>,
}

struct Detail {
    state: State,
    json: Bytes,
}

impl Details<'_> {
    async fn fetch(&mut self, records: &[Task]) {
        let Self { fetcher, tasks, bytes } = self;
        let wanted = records.iter().filter(|record| !tasks.contains_key(&record.id));
        let fetches: Vec<_> = wanted.map(|record| fetcher.fetch(record)).collect();
        let mut fetches = stream::iter(fetches).buffer_unordered(MAX_FETCHES);
        while let Some((record, detail)) = fetches.next().await {
            let fits = |detail: &Detail| *bytes + detail.json.len() <= fetcher.call.guard.limits.max_response_bytes;
            let detail = detail.filter(fits).unwrap_or_else(|| Detail::of_record(&record));
            *bytes += detail.json.len();
            tasks.insert(record.id, detail);
        }
    }
}

impl Fetcher<'_> {
    /// Also returns the record as it is afterwards.
    async fn fetch(&self, record: &Task) -> (Task, Option<Detail>) {
        let (Call { shared, client, guard, .. }, mut record) = (self.call, record.clone());
        let mappings = match record.sender.and_then(|sender| sender.held_as) {
            Some(id) => {
                Mappings::of_task(&shared.store, &guard.agent, &guard.identity, &id.task_id()).await.unwrap_or_default()
            }
            None => Mappings::default(),
        };
        let (stand_in, ids) = (mappings.stand_in(Some(&record)), mappings.known());
        let id = stand_in.is_none().then(|| record.id.clone());
        let json = match record.kind {
            _ if stand_in.is_some() => stand_in,
            TaskKind::Hosted { .. } => shared.hosted.load(&record, &client.account).await.ok().map(|task| task.json),
            TaskKind::Remote | TaskKind::Lost => self.ask_agent(&mut record).await,
        };
        let Some(json) = json.or_else(|| ids.as_ref().map(|_| Detail::of_record(&record).json)) else {
            return (record, None);
        };
        let (filter, account) = (self.filter.clone(), client.account.clone());
        let trim = move |json: Bytes| {
            let is_named = |task: &Object<'_>| id.as_deref().is_none_or(|id| task.text("id").as_deref() == Some(id));
            let mut task = model::read(&json, Operation::GetTask).ok().filter(is_named)?;
            ids.iter().for_each(|ids| ids.to_caller(&mut task));
            filter.trim(&mut task);
            Some(Detail {
                state: State::of(&task).unwrap_or(State::UNSPECIFIED),
                json: account.adopt(Json::Object(task).to_vec()),
            })
        };
        (record, offload(json.len(), move || trim(json)).await)
    }

    async fn ask_agent(&self, record: &mut Task) -> Option<Bytes> {
        let (store, gave_up) =
            (&self.call.shared.store, || self.gave_up.lock().unwrap_or_else(PoisonError::into_inner));
        if gave_up().contains(&record.holder.replica) {
            return None;
        }
        let mut recorder = Some(Box::new(Recorder::new(store, self.ownership.about(store, record).await?, None)));
        let answer = timeout(FETCH_TIMEOUT, self.call.get_task(&record.id, &mut recorder)).await;
        *record = recorder?.ownership.task?;
        match answer {
            Ok(Ok(Ok(task))) => return Some(task),
            Ok(Ok(Err(error))) if error.code == Code::TASK_NOT_FOUND => {}
            Ok(Err(SendError::Withheld(_))) => {}
            _ => gave_up().push(record.holder.replica.clone()),
        }
        None
    }
}

impl Detail {
    fn of_record(record: &Task) -> Self {
        Self { state: record.state, json: Json::Object(tasks::stub(record)).to_vec().into() }
    }
}
