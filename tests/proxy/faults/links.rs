//! Links that are cut, frozen or stalled.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::*;
use crate::links::{NOTES, PEER, link_of, link_to, until_online};

#[tokio::test]
#[ignore = "run by tests/run-faults"]
async fn a_link_that_is_cut_or_frozen_comes_back_and_repeats_no_send() {
    let (agent, hub, count) =
        (Worker::start().await, Proxy::start(&format!("{TESTER}{PEER}{QUIET}")).await, sized(6, 100));
    let cable = Cable::to(hub.files.port).await;
    let _laptop = Proxy::start(&(link_to(&cable.url) + &private_source("agents.notes", &agent.url) + QUIET)).await;
    until_online(&hub).await;
    let (answered, unsent, unknown) = <(RefCell<Vec<_>>, RefCell<Vec<_>>, RefCell<Vec<_>>)>::default();
    let call = async |number: usize| {
        let answer = hub.call(NOTES, &with_message(send("5"), json!({ "messageId": number.to_string() }))).await;
        let outcomes = match answer.status {
            200 if answer.json["result"].is_object() => &answered,
            502 if answer.text.contains("was not sent") => &unsent,
            502 if answer.text.contains("may have run") => &unknown,
            _ => panic!("{}", answer.text),
        };
        outcomes.borrow_mut().push(number.to_string());
    };
    let mut slowest = [Duration::ZERO; 2];
    let faults = async {
        for number in 0..count {
            let (before, at) = (link_of(&hub).await["since"].take(), Instant::now());
            [Cable::cut, Cable::freeze][number % 2](&cable);
            eventually("the link is back", async || {
                link_of(&hub).await["since"].as_str().is_some_and(|it| it != before)
            })
            .await;
            slowest[number % 2] = slowest[number % 2].max(at.elapsed());
            let wanted = answered.borrow().len() + 20;
            eventually("calls are answered", async || answered.borrow().len() > wanted).await;
        }
    };
    under_load(call, faults).await;
    let (runs, [answered, unsent, unknown]) =
        (agent.log().runs.clone(), [answered, unsent, unknown].map(RefCell::into_inner));
    let ran = HashSet::<_>::from_iter(&runs);
    assert_eq!(ran.len(), runs.len(), "a send ran twice");
    assert!(answered.iter().all(|id| ran.contains(id)) && !unsent.iter().any(|id| ran.contains(id)));
    let [answered, unsent, unknown] = [answered, unsent, unknown].map(|it| it.len());
    println!(
        "{count} faults of a link, back within {slowest:.1?} of a cut and a freeze; {answered} sends answered, {unsent} not sent, {unknown} unknown, none twice"
    );
}

#[tokio::test]
#[ignore = "run by tests/run-faults"]
async fn stalled_replies_hold_up_no_other_call_on_a_link() {
    let (redis, agent) = (RedisServer::start(&[]), Mock::agent().await);
    let config = format!("write_timeout_secs = 600\n{TESTER}{PEER}tasks = \"shared\"\n{QUIET}{}", redis.table());
    let (holder, other) = tokio::join!(Proxy::start(&config), Proxy::start(&config));
    let at_laptop = link_to(&holder.url) + &source("agents.notes", &agent.url) + QUIET;
    let _laptop = Proxy::start(&format!("write_timeout_secs = 600\n{at_laptop}")).await;
    let mut event = Mock::update(1);
    event["result"]["statusUpdate"]["metadata"]["n"] = "x".repeat((16 << 20) - 1000).into();
    for (hub, name) in [(&holder, "holds the link"), (&other, "uses another's")] {
        until_online(hub).await;
        let median = async || {
            let mut times = Vec::new();
            for _ in 0..sized(50, 1000) {
                let at = Instant::now();
                hub.call(NOTES, &send("hi")).await.assert_result();
                times.push(at.elapsed());
            }
            times.sort();
            times[times.len() / 2]
        };
        let (alone, mut stalled) = (median().await, hub.stream_as(TOKEN, NOTES).await);
        // The hub takes the first whole and cannot pass it on, so the second stalls on the link.
        (0..2).for_each(|_| agent.emit(format!("data: {event}\n\n")));
        let (moving, beside) = (median().await, median().await);
        for _ in 0..2 {
            assert!(stalled.next().await.as_ref() == Some(&event));
        }
        println!(
            "a hub that {name}: a call takes {alone:.1?} alone, {moving:.1?} as 16 MiB arrive, and {beside:.1?} while 16 MiB more stall"
        );
    }
}
