//! The compiled settings, whose names all resolve.

pub mod addresses;
pub mod aliases;
pub mod approval;
pub mod caller;
pub mod card;
pub mod expectation;
pub mod exposure;
pub mod front_matter;
pub mod issuer;
pub mod keys;
pub mod link;
pub mod listeners;
pub mod possible;
pub mod redis;
pub mod skills;
pub mod source;
pub mod state;
