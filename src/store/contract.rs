//! What every store must do. Each test runs against SQLite and against Redis.

#[path = "../../tests/proxy/harness/redis.rs"]
mod server;

use chrono::Utc;
use futures_util::future::join_all;

use super::*;
use crate::config::RedisSettings;

macro_rules! contract {
    ($($test:ident),* $(,)?) => {
        mod on_sqlite {$(
            #[tokio::test]
            async fn $test() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(super::settings(folder.path().join("state.db"), None)).await;
            }
        )*}
        mod on_redis {$(
            #[tokio::test]
            #[ignore = "needs redis-server"]
            async fn $test() {
                let server = super::server::RedisServer::start(&[]);
                super::$test(super::settings("unused".into(), Some(server.url()))).await;
            }
        )*}
    };
}

contract!(
    a_record_keeps_its_first_owner_and_replica,
    a_state_moves_until_it_is_terminal,
    lists_agree_with_a_plain_filter,
    a_hosted_task_ends_once,
    a_queue_is_delivered_in_order_and_is_bounded,
    a_replaced_webhook_keeps_its_queue_and_a_removed_one_does_not,
    a_code_is_redeemed_once,
    old_records_go,
);

fn settings(path: std::path::PathBuf, url: Option<String>) -> StateSettings {
    let redis =
        |url: String| RedisSettings { url: url.into(), address: String::new(), authorities: None, identity: None };
    StateSettings { path, redis: url.map(redis), retention: Duration::from_secs(3600), max_bytes: 4 << 20 }
}

fn task(id: &str, owner: &str, state: State) -> Task {
    let (agent, owner) = ("notes".into(), owner.into());
    Task {
        id: id.into(),
        agent,
        owner,
        replica: None,
        context_id: None,
        state,
        status_at: 1_800_000_000_123_457,
        is_hosted: false,
    }
}

fn record(task: &Task) -> Record {
    Record::Task { source: "notes".into(), task: task.clone(), body: task.is_hosted.then(|| "working".into()) }
}

fn webhook(key: &str, config_id: &str) -> Record {
    Record::Webhook(Webhook {
        key: key.into(),
        source: "notes".into(),
        agent: "notes".into(),
        caller: "ann".into(),
        owner: "ann".into(),
        replica: None,
        task_id: Some("t".into()),
        config_id: Some(config_id.into()),
        settings: "{}".into(),
        version: Version::V03,
    })
}

fn query(owner: &str) -> Query {
    Query {
        agent: "notes".into(),
        owner: owner.into(),
        context_id: None,
        state: None,
        status_from: None,
        after: None,
        limit: 7,
    }
}

impl dyn Store {
    async fn takes(&self, record: Record) -> bool {
        self.put(record).await.unwrap().is_some()
    }

    async fn get(&self, id: &str) -> Option<Task> {
        self.task("notes".into(), id.into()).await.unwrap()
    }

    async fn notify(&self, key: &str, body: &str) -> bool {
        self.takes(Record::Notification { key: key.into(), body: body.into() }).await
    }

    async fn all_due(&self) -> Vec<Delivery> {
        self.due(Busy { deliveries: Vec::new(), callers: Vec::new() }, 10).await.unwrap()
    }

    /// Delivers all that can be, and returns it as `key=body`.
    async fn drain(&self) -> Vec<String> {
        let mut delivered = Vec::new();
        while let Some(Delivery { id, webhook, body, .. }) = self.all_due().await.pop() {
            delivered.push(format!("{}={body}", webhook.key));
            self.takes(Record::Attempt { id, retry_at: None }).await;
        }
        delivered
    }
}

async fn a_record_keeps_its_first_owner_and_replica(settings: StateSettings) {
    let (store, other) = (open(&settings).unwrap(), open(&settings).unwrap());
    let id = "a:b \"c\"/é\0\n";
    let first = Task { replica: Some("r1".into()), context_id: Some(id.into()), ..task(id, "ann", State::WORKING) };
    assert!(store.takes(record(&first)).await);
    assert!(!other.takes(record(&task(id, "bob", State::FAILED))).await);
    let moved = other.put(record(&Task { replica: Some("r2".into()), ..first.clone() })).await.unwrap().unwrap();
    assert_eq!((moved.replica.as_deref(), other.get(id).await), (Some("r1"), Some(first)));
    assert_eq!(other.get("a").await, None);

    let context = |id: &str, owner: &str, replica: Option<&str>| Record::Context {
        source: "notes".into(),
        id: id.into(),
        owner: owner.into(),
        replica: replica.map(Into::into),
    };
    assert!(!other.takes(context(id, "bob", None)).await);
    for (offered, kept) in [(None, None), (Some("r2"), Some("r2")), (Some("r3"), Some("r2"))] {
        assert_eq!(store.put(context("new", "", offered)).await.unwrap().unwrap().replica.as_deref(), kept);
    }
    assert!(
        store.takes(Record::Task { source: "team".into(), task: task(id, "bob", State::WORKING), body: None }).await
    );
    assert_eq!(other.tasks_named(id.into()).await.unwrap().len(), 2);
}

async fn a_state_moves_until_it_is_terminal(settings: StateSettings) {
    let store = open(&settings).unwrap();
    for number in 1..=8 {
        let (id, state) = (number.to_string(), State::numbered(number).unwrap());
        for state in [State::WORKING, state, State::UNSPECIFIED] {
            store.takes(record(&task(&id, "ann", state))).await;
        }
        assert_eq!(store.get(&id).await.unwrap().state, state);
        store.takes(record(&task(&id, "ann", State::WORKING))).await;
        assert_eq!(store.get(&id).await.unwrap().state, if state.is_terminal() { state } else { State::WORKING });
    }
}

async fn lists_agree_with_a_plain_filter(settings: StateSettings) {
    let (store, mut random) = (open(&settings).unwrap(), fastrand::Rng::with_seed(6));
    let (owners, contexts) = (["ann", "ann:c", ""], [None, Some("c"), Some("d")]);
    let mut tasks = Vec::new();
    for number in 0..120 {
        let first = Task { status_at: 99, ..task(&number.to_string(), random.choice(owners).unwrap(), State::WORKING) };
        let state = random.choice([State::WORKING, State::COMPLETED]).unwrap();
        let last = Task {
            state,
            status_at: random.i64(-5..5),
            context_id: random.choice(contexts).unwrap().map(Into::into),
            ..first.clone()
        };
        assert!(store.takes(record(&first)).await && store.takes(record(&last)).await);
        tasks.push(last);
    }
    tasks.sort_by(|a, b| (b.status_at, &b.id).cmp(&(a.status_at, &a.id)));
    for _ in 0..60 {
        let mut query = Query {
            context_id: random.choice(contexts).unwrap().map(Into::into),
            state: random.bool().then_some(State::WORKING),
            status_from: random.bool().then(|| random.i64(-5..5)),
            ..query(random.choice(owners).unwrap())
        };
        let mut expected = tasks.clone();
        expected.retain(|task| {
            task.owner == query.owner
                && (query.context_id.is_none() || task.context_id == query.context_id)
                && query.state.is_none_or(|state| state == task.state)
                && query.status_from.is_none_or(|from| from <= task.status_at)
        });
        for wanted in expected.chunks(query.limit).chain([&[][..]]) {
            let page = store.list(query.clone()).await.unwrap();
            assert_eq!((&page.tasks[..], page.total), (wanted, expected.len()));
            query.after = wanted.last().map(|task| (task.status_at, task.id.clone()));
        }
    }
}

async fn a_hosted_task_ends_once(settings: StateSettings) {
    let (store, other) = (open(&settings).unwrap(), open(&settings).unwrap());
    let hosted = |state| Task { is_hosted: true, ..task("t", "ann", state) };
    assert!(store.takes(record(&hosted(State::WORKING))).await && store.takes(webhook("k", "w")).await);
    for (store, host) in [(&store, Host::This), (&other, Host::Other)] {
        let unfinished = store.unfinished().await.unwrap();
        assert_eq!(
            unfinished.iter().map(|it| (&*it.source, &*it.id, it.host)).collect::<Vec<_>>(),
            [("notes", "t", host)]
        );
    }
    let end = |state, body: &str| Record::End {
        source: "notes".into(),
        task: hosted(state),
        body: body.into(),
        notifications: vec![("k".into(), body.into())],
    };
    assert!(other.takes(end(State::CANCELED, "cancelled")).await);
    assert!(!store.takes(end(State::COMPLETED, "done")).await);
    store.takes(record(&hosted(State::WORKING))).await;
    assert_eq!(store.get("t").await, Some(hosted(State::CANCELED)));
    assert_eq!(store.body("notes".into(), "t".into()).await.unwrap().unwrap(), "cancelled");
    assert!(store.unfinished().await.unwrap().is_empty());
    assert_eq!(store.drain().await, ["k=cancelled"]);
}

async fn a_queue_is_delivered_in_order_and_is_bounded(settings: StateSettings) {
    let store = open(&settings).unwrap();
    assert!(!store.notify("k", "0").await);
    store.takes(webhook("k", "w")).await;
    assert!(store.notify("k", "1").await && store.notify("k", "2").await);
    assert!(store.due(Busy { deliveries: Vec::new(), callers: vec!["ann".into()] }, 10).await.unwrap().is_empty());
    let [Delivery { id, attempts: 0, .. }] = store.all_due().await[..] else { panic!("one is due") };
    assert!(store.due(Busy { deliveries: vec![id], callers: Vec::new() }, 10).await.unwrap().is_empty());
    store.takes(Record::Attempt { id, retry_at: Some(Utc::now().timestamp_millis() + 600_000) }).await;
    assert!(store.all_due().await.is_empty());
    store.takes(Record::Attempt { id, retry_at: Some(0) }).await;
    assert_eq!(store.all_due().await[0].attempts, 2);
    store.takes(Record::Attempt { id, retry_at: Some(0) }).await;
    assert_eq!(store.drain().await, ["k=1", "k=2"]);

    let large = "x".repeat(settings.max_bytes / 6);
    assert!(store.notify("k", &large).await && !store.notify("k", &large).await);
    assert!(store.drain().await.len() == 1 && store.notify("k", &large).await);
    let taken = join_all((0..MAX_QUEUED_PER_WEBHOOK).map(|_| store.notify("k", ""))).await;
    assert_eq!(taken.iter().filter(|taken| !**taken).count(), 1);
}

async fn a_replaced_webhook_keeps_its_queue_and_a_removed_one_does_not(settings: StateSettings) {
    let store = open(&settings).unwrap();
    store.takes(webhook("old", "w")).await;
    store.notify("old", "1").await;
    store.takes(webhook("new", "w")).await;
    store.notify("new", "2").await;
    assert!(store.webhook("old".into()).await.unwrap().is_none());
    assert_eq!(store.webhook("new".into()).await.unwrap().unwrap().version, Version::V03);
    assert_eq!(store.drain().await, ["new=1", "new=2"]);

    store.notify("new", "3").await;
    store.takes(Record::WebhookRemoved { source: "notes".into(), task_id: "t".into(), config_id: "w".into() }).await;
    assert!(store.drain().await.is_empty());
    for number in 0..=MAX_WEBHOOKS_PER_TASK {
        let name = number.to_string();
        assert_eq!(store.takes(webhook(&name, &name)).await, number < MAX_WEBHOOKS_PER_TASK);
    }
    assert!(store.takes(webhook("again", "0")).await);
    assert_eq!(store.webhooks("notes".into(), "t".into()).await.unwrap().len(), MAX_WEBHOOKS_PER_TASK);
}

async fn a_code_is_redeemed_once(settings: StateSettings) {
    let stores = [open(&settings).unwrap(), open(&settings).unwrap()];
    let (store, now) = (&stores[0], Utc::now().timestamp());
    let pairing = |id: &str, at, is_redeemed| Pairing {
        id: id.into(),
        caller: "ann".into(),
        hash: "h".into(),
        is_redeemed,
        at,
        device: None,
    };
    for (id, at) in [("open", now + 600), ("expired", now - 1)] {
        assert!(store.takes(Record::Pairing(PairingStep::Offer(pairing(id, at, false)))).await);
    }
    let redeem = |id| Record::Pairing(PairingStep::Redeem(pairing(id, now, true)));
    let won = join_all(stores.iter().cycle().take(20).map(|store| store.takes(redeem("open")))).await;
    assert_eq!(won.iter().filter(|won| **won).count(), 1);
    assert!(!store.takes(redeem("expired")).await);
    let (version, all) = store.pairings(None).await.unwrap().unwrap();
    assert_eq!((all, store.pairings(Some(version)).await.unwrap()), (vec![pairing("open", now, true)], None));
    for is_there in [true, false] {
        assert_eq!(stores[1].takes(Record::Pairing(PairingStep::Revoke { id: "open".into() })).await, is_there);
    }
    assert!(store.pairings(Some(version)).await.unwrap().unwrap().1.is_empty());
}

async fn old_records_go(settings: StateSettings) {
    let settings = StateSettings { retention: Duration::from_secs(1), ..settings };
    let store = open(&settings).unwrap();
    store.takes(record(&Task { context_id: Some("c".into()), ..task("t", "ann", State::WORKING) })).await;
    assert!(store.takes(webhook("k", "w")).await && store.notify("k", "1").await);
    tokio::time::sleep(Duration::from_millis(2100)).await;
    let store = open(&settings).unwrap();
    assert_eq!((store.get("t").await, store.list(query("ann")).await.unwrap().total), (None, 0));
    assert!(store.webhook("k".into()).await.unwrap().is_none() && store.all_due().await.is_empty());
    assert!(
        store
            .takes(Record::Context { source: "notes".into(), id: "c".into(), owner: "bob".into(), replica: None })
            .await
    );
}
