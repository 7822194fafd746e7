//! The one reading of a task's answer, for every reader that takes only text.
//!
//! The answer is the artifacts, and then the last status message. Each piece stands once, however
//! often the agent repeats it. What an agent says while it works is no part of it.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::text;
use crate::a2a::State;
use crate::a2a::json::Object;

const NO_ANSWER: &str = "the agent completed the task without an answer";

/// Takes a task's events as they come, and gives out what is new.
pub struct Answer {
    show_file: fn(&Object<'_>) -> String,
    artifacts: Vec<Artifact>,
    earlier: Vec<Shown>,
    /// The artifact whose line has not been ended. Past the last one, it is the status message.
    open: Option<usize>,
    unread: String,
}

/// An artifact that an earlier turn of the task has shown.
#[derive(Clone, Deserialize, Serialize)]
pub struct Shown {
    bytes: usize,
    /// Of its id and its text.
    digest: String,
}

#[derive(Default)]
struct Artifact {
    id: String,
    text: String,
    /// How many bytes of `text` are out.
    shown: usize,
    came_in_pieces: bool,
}

impl Answer {
    pub fn new(show_file: fn(&Object<'_>) -> String, earlier: Vec<Shown>) -> Self {
        Self { show_file, artifacts: Vec::new(), earlier, open: None, unread: String::new() }
    }

    pub fn of_task(task: &Object<'_>) -> String {
        let mut answer = Self::default();
        answer.add_task(task);
        answer.take()
    }

    /// Whether a task claims success and has nothing to show for it.
    pub fn is_missing(task: &Object<'_>) -> bool {
        let mut texts = text::objects(task, "artifacts").map(text::of_parts).chain([text::of_status(task)]);
        State::of(task) == Some(State::COMPLETED) && texts.all(|text| text.trim().is_empty())
    }

    /// Why a task that has ended gives no answer.
    pub fn failure(task: &Object<'_>) -> Option<String> {
        match State::of(task).filter(|state| state.is_terminal())? {
            State::COMPLETED => Self::is_missing(task).then(|| NO_ANSWER.into()),
            state => Some(format!("the task ended as {}. {}", state.label(), text::of_status(task)).trim_end().into()),
        }
    }

    pub fn add_event(&mut self, event: &Object<'_>) {
        for artifact in event.object("task").into_iter().flat_map(|task| text::objects(task, "artifacts")) {
            self.add_artifact(artifact, false);
        }
        if let Some(update) = event.object("artifactUpdate")
            && let Some(artifact) = update.object("artifact")
        {
            self.add_artifact(artifact, update.flag("append") == Some(true));
        }
    }

    /// Ends the answer with whatever else the task has.
    pub fn add_task(&mut self, task: &Object<'_>) {
        // One that was streamed and that the task lacks is a piece of another, even if it came whole.
        let is_kept =
            |id: &str| text::objects(task, "artifacts").any(|it| it.text("artifactId").unwrap_or_default() == id);
        self.artifacts.iter_mut().for_each(|known| known.came_in_pieces |= !is_kept(&known.id));
        text::objects(task, "artifacts").for_each(|artifact| self.add_artifact(artifact, false));
        let message = task.object("status").and_then(|status| status.object("message"));
        let message = message.filter(|_| State::of(task).is_none_or(State::is_settled));
        let text = message.map(|message| text::of_parts_with(message, self.show_file)).unwrap_or_default();
        if !self.has_shown(&text, |_| true) && !self.artifacts.iter().any(|it| it.has_lines(&text)) {
            self.end_line();
            self.open = (!text.ends_with('\n')).then_some(self.artifacts.len());
            self.unread += &text;
        }
    }

    pub fn end_line(&mut self) {
        self.unread.extend(self.open.take().map(|_| '\n'));
    }

    /// What has been added since the last call.
    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.unread)
    }

    pub fn has_begun(&self) -> bool {
        self.artifacts.iter().any(|it| it.shown > 0)
    }

    pub fn is_in_mid_line(&self) -> bool {
        self.open.is_some()
    }

    /// For the task's next turn.
    pub fn shown(&self) -> Vec<Shown> {
        self.artifacts.iter().map(|it| Shown { bytes: it.text.len(), digest: digest(&it.id, &it.text) }).collect()
    }

    fn add_artifact(&mut self, artifact: &Object<'_>, appends: bool) {
        let (id, text) =
            (artifact.text("artifactId").unwrap_or_default(), text::of_parts_with(artifact, self.show_file));
        let at = self.artifacts.iter().position(|known| known.id == id).unwrap_or_else(|| {
            let is_start = |it: &&Shown| text.get(..it.bytes).is_some_and(|start| digest(&id, start) == it.digest);
            let shown = self.earlier.iter().find(|it| !appends && is_start(it)).map_or(0, |it| it.bytes);
            self.artifacts.push(Artifact {
                id: id.to_string(),
                text: text[..shown].into(),
                shown,
                came_in_pieces: false,
            });
            self.artifacts.len() - 1
        });
        let known = &mut self.artifacts[at];
        if appends {
            // Only text runs on. Data or a file has a line of its own.
            let stands_apart = text::objects(artifact, "parts").any(|part| !part.has("text"));
            let starts_line = known.text.is_empty() || known.text.ends_with('\n');
            known.text.extend((stands_apart && !starts_line).then_some('\n'));
            known.text += &text;
            known.text.extend(stands_apart.then_some('\n'));
            known.came_in_pieces = true;
        } else {
            let rest = after(&text, &known.text[..known.shown]);
            known.came_in_pieces |= known.shown > 0 && rest.is_some_and(|rest| !rest.is_empty());
            (known.shown, known.text) = (rest.map_or(0, |rest| text.len() - rest.len()), text);
        }
        let Artifact { text, shown, .. } = &self.artifacts[at];
        // Some agents stream under one id, and send the whole under another.
        if *shown == text.len() || (*shown == 0 && self.has_shown(text, |it| it.came_in_pieces)) {
            return;
        }
        if *shown == 0 || self.open != Some(at) {
            self.end_line();
        }
        let Artifact { text, shown, .. } = &mut self.artifacts[at];
        self.unread += &text[std::mem::replace(shown, text.len())..];
        self.open = (!text.ends_with('\n')).then_some(at);
    }

    /// Whether `text` is blank, or repeats the artifacts that count: one of them, or all together.
    fn has_shown(&self, text: &str, counts: impl Fn(&Artifact) -> bool) -> bool {
        let is_blank = |rest: Option<&str>| rest.is_some_and(|rest| rest.trim().is_empty());
        let mut shown = self.artifacts.iter().filter(|it| counts(it)).map(|it| &it.text[..it.shown]);
        is_blank(Some(text))
            || is_blank(shown.clone().try_fold(text, after))
            || shown.any(|it| is_blank(after(text, it)))
    }
}

impl Artifact {
    /// As its text has, beside a file or data.
    fn has_lines(&self, lines: &str) -> bool {
        format!("\n{}\n", self.text).contains(&format!("\n{}\n", lines.trim()))
    }
}

impl Default for Answer {
    fn default() -> Self {
        Self::new(text::name_file, Vec::new())
    }
}

fn digest(id: &str, text: &str) -> String {
    hex::encode(&Sha256::new_with_prefix(id).chain_update([0]).chain_update(text).finalize()[..8])
}

/// What follows `start` in `text`. White space does not count: agents add it when they join pieces.
fn after<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    text.strip_prefix(start).or_else(|| {
        let mut letters = start.chars().filter(|letter| !letter.is_whitespace());
        let rest = letters.try_fold(text, |rest, letter| rest.trim_start().strip_prefix(letter))?;
        Some(if start.ends_with(char::is_whitespace) { rest.trim_start() } else { rest })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::a2a::json::{Json, Strictness};

    fn object(value: Value) -> Object<'static> {
        Json::parse(value.to_string().as_bytes(), Strictness::Structure)
            .unwrap()
            .into_object("it")
            .unwrap()
            .into_owned()
    }

    #[test]
    fn a_text_stands_once_however_it_is_streamed_and_repeated() {
        let mut random = fastrand::Rng::with_seed(16);
        for _ in 0..500 {
            let pieces = Vec::from_iter(
                (0..random.usize(1..6)).map(|at| format!("{at}{}", ["é", " x", "\ny"][random.usize(..3)])),
            );
            let (whole, is_cumulative, mut answer) = (pieces.concat(), random.bool(), Answer::default());
            let artifact = |id: &str, text: &str| json!({ "artifactId": id, "parts": [{ "text": text }] });
            for at in 0..pieces.len() {
                let text = if is_cumulative { pieces[..=at].concat() } else { pieces[at].clone() };
                let update = json!({ "artifact": artifact("a", &text), "append": !is_cumulative && at > 0 });
                answer.add_event(&object(json!({ "artifactUpdate": update })));
            }
            let status = json!({ "message": { "parts": [{ "text": if random.bool() { &*whole } else { "" } }] } });
            answer.add_task(&object(
                json!({ "artifacts": [artifact(["a", "b"][random.usize(..2)], &whole)], "status": status }),
            ));
            assert_eq!(answer.take(), whole);
        }
    }

    /// The page's tests read the same cases.
    #[test]
    fn a_stored_task_reads_as_its_case_says() {
        let cases: Vec<Value> = serde_json::from_str(include_str!("../../../tests/fixtures/answers.json")).unwrap();
        for case in cases {
            assert_eq!(Answer::of_task(&object(case["task"].clone())), case["answer"], "{}", case["name"]);
        }
    }

    #[test]
    fn a_later_turn_leaves_out_what_an_earlier_one_showed() {
        let task = |texts: [&str; 2]| {
            object(
                json!({ "artifacts": [{ "artifactId": "a", "parts": [{ "text": texts[0] }] }, { "artifactId": "b", "parts": [{ "text": texts[1] }] }] }),
            )
        };
        let mut first = Answer::default();
        first.add_task(&task(["a draft", "old"]));
        let mut second = Answer::new(text::name_file, first.shown());
        second.add_task(&task(["a draft", "new"]));
        assert_eq!(second.take(), "new");
    }
}
