//! Who is calling, and how much they may use.

mod buffer;
mod callers;
mod limiter;
mod throttle;
mod token;

pub use buffer::{Buffer, Overflow};
pub use callers::{Callers, Identity, Stranger};
pub use limiter::{Limiter, Limiters, Seat};
pub use token::{TokenHash, generate_token};
