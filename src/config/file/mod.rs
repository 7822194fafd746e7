//! The file format, as operators write it.

pub mod address;
pub mod cloud;
pub mod entries;
pub mod json_schema;
pub mod link;
pub mod oauth;
pub mod patterns;
pub mod policy;
pub mod public;
pub mod quota;
pub mod replicas;
pub mod review;
pub mod scalar;
pub mod schema;
pub mod secret;
pub mod services;
pub mod tls;
pub mod token;
