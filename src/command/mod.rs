//! Timeouts, retries, bulkheads and fallbacks around a breaker.
