//! Pingora always turns on flate2's zlib-ng backend, whose build needs cmake.
//! Plain zlib has the same interface and needs only a C compiler.

pub use libz_sys::*;
