//! Breakers for outbound HTTP calls.
