//! Credentials toward sources, and the keys of identity providers.

#[cfg(feature = "aws")]
mod aws;
mod cache;
pub mod credentials;
#[cfg(feature = "google")]
mod google;
pub mod issuer;
mod oauth;
pub mod provider;
