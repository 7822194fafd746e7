//! An agent's stream on its way to the caller.

use std::collections::VecDeque;
use std::time::Duration;

use super::crossing::{Crossing, data_of, malformed};
use super::{Alarm, Piece, Refusal};
use crate::a2a::json::{Json, Object};
use crate::a2a::{Asker, Code, Course, Dialect, Fault, Fold, Operation, sse};
use crate::access::Overflow;
use crate::tasks::Ledger;
use crate::upstream::{Failure, Frame, Frames};

pub struct Relay {
    /// `None` once the stream has ended.
    frames: Option<Box<Frames>>,
    crossing: Crossing,
    course: Course,
    ledger: Option<Box<Ledger>>,
    /// A frame that waits for its record to be written.
    held: Option<Frame>,
    /// Whether recording the last frame showed it to be a result.
    is_checked: bool,
    idle_timeout: Duration,
    idleness: Alarm,
    /// Read, or made, before the stream was opened to the caller.
    pub(super) ahead: VecDeque<Piece>,
    /// The caller has been given the task, so the agent's own opening would be a second one.
    skips_opening_task: bool,
    has_had_data: bool,
}

impl Relay {
    pub(super) fn new(
        frames: Box<Frames>,
        crossing: Crossing,
        ledger: Option<Box<Ledger>>,
        idle_timeout: Duration,
    ) -> Self {
        let course = Course::new(crossing.from, crossing.operation);
        Self {
            frames: Some(frames),
            crossing,
            course,
            ledger,
            held: None,
            is_checked: false,
            idle_timeout,
            idleness: Alarm::default(),
            ahead: VecDeque::new(),
            skips_opening_task: false,
            has_had_data: false,
        }
    }

    /// May be cancelled without losing anything.
    pub async fn next(&mut self, asker: &Asker) -> Result<Option<Piece>, Refusal> {
        if let Some(piece) = self.ahead.pop_front() {
            return Ok(Some(piece));
        }
        while let Some(frame) = self.next_frame(asker).await? {
            let piece = if self.crossing.from == asker.dialect {
                Some(self.pass(frame)?)
            } else {
                self.translate(frame, asker)?
            };
            if piece.is_some() {
                return Ok(piece);
            }
        }
        Ok(None)
    }

    /// Reads until the task ends or asks, and gives it as the result of a blocking send.
    pub(super) async fn fold(mut self, asker: &Asker, max_bytes: usize) -> Result<Piece, Refusal> {
        let (mut fold, mut bytes) = (Fold::default(), 0);
        while !fold.is_settled() {
            let frame = self.next_frame(asker).await?.ok_or(Failure::CutOff)?;
            let data = match data_of(frame)? {
                Ok(data) if data.is_empty() => continue,
                Ok(data) => data,
                Err(error) => return Ok(error),
            };
            bytes += data.len();
            if bytes > max_bytes {
                return Err(Failure::Overflow(Overflow::TooLarge(max_bytes)).into());
            }
            let add =
                |mut event: Object<'_>| self.course.follow(&mut event).and_then(|_| fold.add(event)).map_err(malformed);
            if let Err(error) = self.crossing.read(&data, add)? {
                return Ok(error);
            }
        }
        self.crossing.write(fold.finish(), asker, false)
    }

    /// The event that opens a subscription whose agent sends none.
    pub(super) fn open_with(&mut self, task: Object<'_>, asker: &Asker) -> Result<Piece, Refusal> {
        (self.skips_opening_task, self.has_had_data) = (true, true);
        self.write(Object::from([("task", Json::Object(task))]), asker)
    }

    fn write(&mut self, mut event: Object<'_>, asker: &Asker) -> Result<Piece, Refusal> {
        let turn = self.course.follow(&mut event).map_err(malformed)?;
        if turn.ends_stream {
            self.frames = None;
        }
        self.crossing.write(event, asker, turn.is_final)
    }

    async fn next_frame(&mut self, asker: &Asker) -> Result<Option<Frame>, Refusal> {
        if self.held.is_none() {
            self.held = self.read_frame(asker).await?;
        }
        self.is_checked = match (&self.held, &mut self.ledger) {
            (Some(Frame::Event(event)), Some(ledger)) => self.crossing.record(&sse::data(event), ledger).await,
            (Some(Frame::Message(message)), Some(ledger)) => self.crossing.record(message, ledger).await,
            _ => false,
        };
        Ok(self.held.take())
    }

    async fn read_frame(&mut self, asker: &Asker) -> Result<Option<Frame>, Refusal> {
        let Some(frames) = &mut self.frames else { return Ok(None) };
        let frame = tokio::select! {
            biased;
            frame = frames.next() => frame?,
            () = self.idleness.after(self.idle_timeout) => return Err(Failure::TimedOut(self.idle_timeout).into()),
        };
        let Crossing { from, operation, .. } = self.crossing;
        match &frame {
            Some(Frame::Event(event)) => self.has_had_data = self.has_had_data || !sse::data(event).is_empty(),
            Some(_) => {}
            // That is how copilot-bridge reports an unknown task, or bad params.
            None if from == Dialect::Bridge && !self.has_had_data => {
                let code = if operation == Operation::Subscribe { Code::TASK_NOT_FOUND } else { Code::INVALID_PARAMS };
                return Err(Fault::new(code, "the agent closed the stream without a task").into());
            }
            None if from != asker.dialect && frames.ends_by_close() && !self.course.is_settled() => {
                return Err(Failure::CutOff.into());
            }
            None => {}
        }
        Ok(frame)
    }

    fn pass(&self, frame: Frame) -> Result<Piece, Refusal> {
        let event = match frame {
            Frame::Event(event) if self.is_checked => return Ok(Piece::Event(event)),
            Frame::Event(ref event) => Some(event.clone()),
            _ => None,
        };
        match (data_of(frame)?, event) {
            (Ok(data), Some(comment)) if data.is_empty() => Ok(Piece::Event(comment)),
            (Ok(data), event) => Ok(match (self.crossing.pass(data)?, event) {
                (Piece::Result(_), Some(event)) => Piece::Event(event),
                (piece, _) => piece,
            }),
            (Err(error), _) => Ok(error),
        }
    }

    /// `None` for a frame that the caller has no use for.
    fn translate(&mut self, frame: Frame, asker: &Asker) -> Result<Option<Piece>, Refusal> {
        let is_event = matches!(frame, Frame::Event(_));
        let data = match data_of(frame)? {
            Ok(data) if data.is_empty() && is_event => return Ok(None),
            Ok(data) => data,
            Err(error) => return Ok(Some(error)),
        };
        let translated = self.crossing.read(&data, |event| {
            let repeats = std::mem::take(&mut self.skips_opening_task) && event.has("task");
            (!repeats).then(|| self.write(event, asker)).transpose()
        });
        Ok(translated?.unwrap_or_else(Some))
    }
}
