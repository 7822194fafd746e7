//! Tasks and contexts.

use std::sync::Arc;
use std::time::Duration;

use super::fixtures::*;
use crate::a2a::State;
use crate::config::StateSettings;
use crate::store::*;

on_each_backend!(
    a_record_reads_back_as_it_was_written,
    an_id_belongs_to_the_last_sender_at_each_replica,
    a_claim_holds_only_while_its_owners_stand_and_can_be_given_back,
    a_state_moves_until_it_is_terminal,
    lists_agree_with_a_plain_filter,
    a_hosted_task_ends_once,
    an_account_that_is_full_leaves_room_for_another,
    old_tasks_go_and_their_contexts_stay,
);

const HOSTED: TaskKind = TaskKind::Hosted { result_bytes: 0 };

async fn a_record_reads_back_as_it_was_written(settings: StateSettings) {
    let (store, other) = (opened(&settings), opened(&settings));
    let uuid = "0b0e4a3c-7d1f-4c52-9a44-2f6f0c1d9e77";
    for name in ["a:b \"c\"/é\0\n", "", "17", uuid, &uuid.to_uppercase(), &"x".repeat(MAX_ID_BYTES)] {
        let written = Task { context_id: Some(name.into()), touched_at: 1 << 32, ..task(name, "ann", State::WORKING) };
        store.reply(&written, "m").await;
        let read = other.task(&holder("ann"), &id(name)).await.unwrap();
        assert_eq!(read, Some(Task { messages: vec![MessageDigest::of(Some("m"))], ..written }));
    }
    assert_eq!(other.task(&holder("ann"), &id("a")).await.unwrap(), None);
    assert_eq!(other.task(&holder("bob"), &id(uuid)).await.unwrap(), None);
}

async fn an_id_belongs_to_the_last_sender_at_each_replica(settings: StateSettings) {
    let store = opened(&settings);
    let first = |owner| Task { context_id: Some("1".into()), ..task("1", owner, State::WORKING) };
    assert_eq!(store.reply(&first("ann"), "m1").await, Recorded::Done);
    assert_eq!(store.reply(&first("bob"), "m1").await, Recorded::Repeat);
    assert_eq!(store.owners("1").await, [["ann"], ["ann"]]);
    assert_eq!(store.reply(&first("bob"), "m2").await, Recorded::Done);
    assert_eq!(store.owners("1").await, [["bob"], ["bob"]]);
    assert_eq!(store.list(query("ann")).await.unwrap().total, 0);

    let holder = Arc::new(Holder { replica: Some("r2".into()), ..Holder::clone(&holder("ann")) });
    assert_eq!(store.reply(&Task { holder, ..first("ann") }, "m2").await, Recorded::Done);
    assert_eq!(store.owners("1").await.map(|owners| owners.len()), [2, 2]);
}

async fn a_claim_holds_only_while_its_owners_stand_and_can_be_given_back(settings: StateSettings) {
    let (store, contexts) = (opened(&settings), [ContextKey::of("c")]);
    let claim = async |owner, seen: &[Context]| {
        let (holder, message) = (&holder(owner), MessageDigest::of(None));
        store.claim(Claim { holder, message, contexts: &contexts, seen, webhook: None }).await.unwrap()
    };
    assert_eq!([claim("ann", &[]).await, claim("bob", &[]).await], [Claimed::Done, Claimed::Outdated]);
    store.release(&holder("ann"), &contexts, None).await;
    assert_eq!(claim("bob", &[]).await, Claimed::Done);

    // A second send in it may have reached the agent, so the first one's refusal frees nothing.
    assert_eq!(claim("bob", &store.find(Vec::new(), contexts.into()).await.unwrap().contexts).await, Claimed::Done);
    store.release(&holder("bob"), &contexts, None).await;
    assert_eq!(store.owners("c").await[1], ["bob"]);
}

async fn a_state_moves_until_it_is_terminal(settings: StateSettings) {
    let store = opened(&settings);
    let set = async |name: &str, state, kind| {
        store.update(Task { kind, ..task(name, "ann", state) }).await;
        store.task(&holder("ann"), &id(name)).await.unwrap().unwrap().state
    };
    for number in 1..=8 {
        let (name, state) = (number.to_string(), State::numbered(number).unwrap());
        store.reply(&task(&name, "ann", State::WORKING), "m").await;
        assert_eq!(set(&name, State::FAILED, TaskKind::Lost).await, State::FAILED);
        assert_eq!(set(&name, state, TaskKind::Remote).await, state);
        assert_eq!(set(&name, State::UNSPECIFIED, TaskKind::Remote).await, state);
        let last = if state.is_terminal() { state } else { State::WORKING };
        assert_eq!(set(&name, State::WORKING, TaskKind::Remote).await, last);
    }
}

async fn lists_agree_with_a_plain_filter(settings: StateSettings) {
    let (store, mut random) = (opened(&settings), fastrand::Rng::with_seed(6));
    let (owners, contexts) = (["ann", "ann:c", ""], [None, Some("c"), Some("d")]);
    let mut tasks = Vec::new();
    // Each backend breaks ties its own way. Here both ways agree.
    for number in 100..220 {
        let first = Task { status_at: 99, ..task(&number.to_string(), random.choice(owners).unwrap(), State::WORKING) };
        let last = Task {
            state: random.choice([State::WORKING, State::COMPLETED]).unwrap(),
            status_at: random.i64(-5..5),
            context_id: random.choice(contexts).unwrap().map(Into::into),
            ..first.clone()
        };
        store.reply(&first, "m").await;
        store.update(last.clone()).await;
        tasks.push(last);
    }
    tasks.sort_by(|a, b| (b.status_at, &b.id).cmp(&(a.status_at, &a.id)));
    let ids = |tasks: &[Task]| tasks.iter().map(|task| task.id.clone()).collect::<Vec<_>>();
    for _ in 0..60 {
        let mut query = Query {
            context: random.choice(contexts).unwrap().map(ContextKey::of),
            state: random.bool().then_some(State::WORKING),
            status_from: random.bool().then(|| random.i64(-5..5)),
            ..query(random.choice(owners).unwrap())
        };
        let mut expected = tasks.clone();
        expected.retain(|task| {
            task.holder.owner == query.clients[0].1
                && (query.context.is_none() || task.context_key() == query.context)
                && query.state.is_none_or(|state| state == task.state)
                && query.status_from.is_none_or(|from| from <= task.status_at)
        });
        for wanted in expected.chunks(query.limit).chain([&[][..]]) {
            let page = store.list(query.clone()).await.unwrap();
            assert_eq!((ids(&page.tasks), page.total), (ids(wanted), expected.len()));
            query.after = wanted.last().map(|task| (task.status_at, task.id.clone()));
        }
    }
}

async fn a_hosted_task_ends_once(settings: StateSettings) {
    let (store, other) = (opened(&settings), opened(&settings));
    let hosted = |state| Task { kind: HOSTED, ..task("t", "ann", state) };
    let working = hosted(State::WORKING);
    assert_eq!(store.start_hosted(&working, Some(webhook("k", "ann", "w"))).await.unwrap(), Started::Done);
    assert_eq!(other.start_hosted(&working, None).await.unwrap(), Started::Exists);
    for (store, host) in [(&store, Host::This), (&other, Host::Other)] {
        let unfinished = store.unfinished().await.unwrap();
        assert_eq!(unfinished.iter().map(|(task, host)| (&*task.id, *host)).collect::<Vec<_>>(), [("t", host)]);
    }
    assert_eq!(other.end_hosted(&hosted(State::CANCELED), "cancelled".into()).await.unwrap(), Ended::Done);
    assert_eq!(store.end_hosted(&hosted(State::COMPLETED), "done".into()).await.unwrap(), Ended::Already);
    store.abandon_hosted(&working).await.unwrap();

    let ended = store.task(&working.holder, &working.id).await.unwrap().unwrap();
    assert_eq!((ended.state, ended.kind), (State::CANCELED, TaskKind::Hosted { result_bytes: 9 }));
    assert_eq!(store.result(&ended).await.unwrap(), b"cancelled");
    assert!(store.unfinished().await.unwrap().is_empty());
    assert_eq!(store.drain().await, ["k=the result"]);
    for key in ["replaced", "late"] {
        assert_eq!(store.add_hosted_webhook(&ended, &webhook(key, "ann", "x")).await.unwrap(), Added::Done);
    }
    assert_eq!(store.drain().await, ["late=the result"]);
}

async fn an_account_that_is_full_leaves_room_for_another(settings: StateSettings) {
    let store = opened(&settings);
    let host = async |name, owner, sixteenths| {
        let hosted = |state| Task { kind: HOSTED, ..task(name, owner, state) };
        store.start_hosted(&hosted(State::WORKING), None).await.unwrap();
        let result = vec![b' '; settings.max_bytes / 16 * sixteenths];
        store.end_hosted(&hosted(State::COMPLETED), result.into()).await.unwrap()
    };
    assert_eq!([host("1", "ann", 10).await, host("2", "ann", 4).await], [Ended::Done, Ended::NoRoom]);
    assert!(store.check_room("ann").is_ok());
    assert_eq!(host("3", "ann", 2).await, Ended::Done);
    assert!(matches!(store.check_room("ann"), Err(NoRoom::OverShare)));
    assert!(store.check_room("bob").is_ok());
    assert_eq!(host("4", "bob", 1).await, Ended::Done);
}

async fn old_tasks_go_and_their_contexts_stay(settings: StateSettings) {
    let settings = StateSettings { retention: Duration::from_secs(1), ..settings };
    let (store, webhook) = (opened(&settings), webhook("k", "ann", "w"));
    store.reply(&Task { context_id: Some("t".into()), ..task("t", "ann", State::WORKING) }, "m").await;
    store.confirm_webhook(webhook.clone()).await;
    assert_eq!(store.notify(&webhook, "1").await, Accepted::Queued);
    tokio::time::sleep(Duration::from_millis(2100)).await;
    let store = opened(&settings);
    assert_eq!(store.owners("t").await, [&[][..], &["ann"]]);
    assert_eq!(store.list(query("ann")).await.unwrap().total, 0);
    assert!(store.webhook("k").await.unwrap().is_none() && store.all_due().await.is_empty());
}
