//! Where the proxy keeps what it remembers, and for how long.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::file::schema::StateSection;
use crate::config::{Diagnostic, Inputs, Place, RedisSettings};

/// Only a restart can change these.
#[derive(Clone, PartialEq)]
pub struct StateSettings {
    pub path: PathBuf,
    /// The name of the main config file. A state file remembers the one that it was made for.
    pub config_name: String,
    /// Only a file that the config names may be another config's.
    pub is_default_path: bool,
    /// In place of the file.
    pub redis: Option<RedisSettings>,
    pub retention: Duration,
    pub max_bytes: usize,
}

impl StateSettings {
    pub fn of(section: &StateSection, place: &Place, inputs: &mut Inputs) -> Result<Self, Diagnostic> {
        if section.path.is_some() && section.redis_url.is_some() {
            return Err(place.at("path").says("give `path` or `redis_url`, not both"));
        }
        let redis = section.redis_url.as_ref().map(|url| RedisSettings::of(url, section, place, inputs)).transpose()?;
        if section.tls.is_some() && !redis.as_ref().is_some_and(|it| it.address.starts_with("rediss")) {
            return Err(place
                .at("tls")
                .says("this needs a `redis_url` that starts with rediss:// or rediss+sentinel://"));
        }
        Ok(Self {
            path: place.folder().join(section.path.as_ref().map_or("legation.db", |path| &path.0)),
            config_name: place.file_name(),
            is_default_path: section.path.is_none(),
            redis,
            retention: Duration::from_secs(section.task_retention_days.0 * 86_400),
            max_bytes: section.max_bytes.get(),
        })
    }

    /// For the operator.
    pub fn location(&self) -> String {
        self.redis.as_ref().map_or_else(|| self.path.to_string_lossy().into(), |redis| redis.address.clone())
    }
}
