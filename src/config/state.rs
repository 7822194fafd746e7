//! Where the proxy keeps what it remembers, and for how long.

use std::path::PathBuf;
use std::time::Duration;

use super::Place;
use super::schema::StateSection;

/// Only a restart can change these.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateSettings {
    pub path: PathBuf,
    pub retention: Duration,
    pub max_bytes: usize,
}

impl StateSettings {
    pub(super) fn of(section: &StateSection, place: &Place) -> Self {
        Self {
            path: place.folder().join(&section.path.0),
            retention: Duration::from_secs(section.task_retention_days.0 * 86_400),
            max_bytes: section.max_bytes.get(),
        }
    }
}
