//! Reading files and reporting what is wrong with them, whatever they hold.

pub mod changes;
pub mod diagnostic;
pub mod document;
pub mod inputs;
pub mod mistakes;
pub mod place;
pub mod text;
pub mod yaml;
