//! The Redis store: one hash a breaker, changed only by the scripts in `lua/`.
//!
//! It runs on one server, behind Sentinels or on a cluster. See [`RedisStore::from_url`].

// The `store` runs a `script`, whose `request` goes through the `router` to a `node`. A node keeps
// one `connection` to its `endpoint` for syncs, and a `pool` of others for operators' reads. With
// Sentinels or a cluster, the router's `topology` learns of the nodes through `discovery`. A
// connection is a `client` on a socket, which `dial` opens, with `tls` if the URL asks for it.
mod address;
mod batch;
mod books;
mod builder;
mod certificates;
mod check;
mod client;
mod connection;
mod credentials;
mod diagnose;
mod dial;
mod discovery;
mod endpoint;
mod fault;
mod hash;
mod journal;
mod keys;
mod location;
mod messages;
mod node;
mod pool;
mod request;
mod router;
mod script;
mod series;
mod server_clock;
mod store;
mod subscription;
mod task;
mod tls;
mod topology;
mod verifier;

pub use builder::RedisStoreBuilder;
pub use credentials::Credentials;
/// The version of deadpool-redis whose pool [`RedisStore::from_pool`] takes.
pub use deadpool_redis;
pub use diagnose::{Diagnosis, Grade};
pub use store::RedisStore;
