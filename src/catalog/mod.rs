//! Finds agents, merges them into one catalog and renders what the proxy serves about them.

mod agent;
mod discovery;
mod document;
mod endpoints;
mod index;
mod listing;
mod locate;
mod merge;
mod plain;
mod present;
mod roster;
mod scrub;
mod section;
mod signature;
mod survey;

pub use agent::Agent;
pub use discovery::Discovery;
pub use document::Document;
#[cfg(any(test, fuzzing))]
pub use index::Index;
pub use listing::Listing;
pub use merge::Catalog;
pub use section::Section;
pub use signature::KEY_SET_PATH;
