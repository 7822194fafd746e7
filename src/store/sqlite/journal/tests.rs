use std::collections::BTreeMap;

use super::*;

/// Two processes add and delete rows, merge, roll back and restart, and neither may ever miss a row.
#[test]
fn every_row_is_found_whatever_is_interrupted() {
    let (mut connection, mut random) = (Connection::open_in_memory().unwrap(), fastrand::Rng::with_seed(19));
    connection.execute_batch(include_str!("../schema.sql")).unwrap();
    let (mut processes, mut rows) = ([Journals::new(), Journals::new()], BTreeMap::<i64, i32>::new());
    let (mut highest, mut steps_cut_short) = (0, 0);
    for _ in 0..400 {
        let (process, transaction) = (&mut processes[random.usize(..2)], connection.transaction().unwrap());
        let (mut changed, journal) = (rows.clone(), &process.contexts);
        process.begin(&transaction).unwrap();
        for (number, digest) in random.choose_multiple(rows.iter(), 10) {
            assert!(journal.find(&transaction, *digest).unwrap().contains(number));
        }
        if random.u8(..4) == 0 {
            process.upkeep(&transaction).unwrap();
            steps_cut_short += usize::from(journal.state().merge.is_some());
        } else {
            for digest in Vec::from_iter((0..random.usize(..200)).map(|_| random.i32(-9000..9000) * 200_000)) {
                let number = journal.add(digest);
                assert!(number > highest && journal.find(&transaction, digest).unwrap().contains(&number));
                let sql = "INSERT INTO contexts VALUES (?, ? << 32, 0, 0, x'')";
                transaction.execute(sql, params![number, digest]).unwrap();
                changed.insert(number, digest);
            }
            for (number, digest) in [changed.pop_first(), changed.pop_last()].into_iter().flatten() {
                transaction.execute("DELETE FROM contexts WHERE number = ?", [number]).unwrap();
                journal.remove(&transaction, digest, number).unwrap();
            }
        }
        if random.u8(..6) == 0 {
            transaction.rollback().unwrap();
        } else {
            transaction.commit().unwrap();
            process.note_commit();
            (highest, rows) = (journal.state().committed, changed);
        }
        if random.u8(..30) == 0 {
            *process = Journals::new();
        }
        for ((number, digest), process) in
            random.choose_multiple(rows.iter(), 10).into_iter().zip(processes.iter().cycle())
        {
            assert!(process.contexts.lookup(*digest).numbers(&connection).unwrap().contains(number));
        }
    }
    let (process, merged) = (Journals::new(), processes[0].contexts.state().merged);
    process.begin(&connection).unwrap();
    assert!(rows.iter().all(|(number, digest)| process.contexts.find(&connection, *digest).unwrap().contains(number)));
    assert!(merged > highest / 2 && steps_cut_short > 0, "{merged} of {highest}, {steps_cut_short}");
}

#[test]
fn a_filter_of_any_size_has_room_once_it_is_filled() {
    for digests in [0, 5000, 34_000_000] {
        let mut filter = Filter::for_about(digests);
        (0..digests as i32).for_each(|digest| filter.insert(digest));
        filter.unfilled = None;
        assert!(!filter.is_crowded(), "{digests}");
    }
}
