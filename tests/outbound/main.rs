//! Commands, the HTTP client, the middleware, the tower layers and the examples.

#[path = "../support/mod.rs"]
mod support;

mod bodies;
mod client;
mod commands;
mod connections;
mod endpoints;
mod failover;
mod front;
mod gateway;
mod grpc;
mod hedging;
mod interfaces;
mod layers;
mod middleware;
mod nesting;
mod orders;
mod overload;
mod process;
mod quotas;
mod redirects;
mod retries;
mod rig;
mod scopes;
mod settings;
mod spans;
mod streams;
mod table;
mod upstream;
mod world;
