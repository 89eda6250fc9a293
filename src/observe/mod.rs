//! The dashboard and its streams.
