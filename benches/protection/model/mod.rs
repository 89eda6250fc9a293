//! How well a fleet is protected: the real breaker with its default policy, beside the same fleet
//! with a Hystrix-default breaker in each process. Both get the same calls, in virtual time.

mod baseline;
mod fleet;
mod scenario;

pub use scenario::{Load, Scenario};
