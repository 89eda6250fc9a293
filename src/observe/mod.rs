//! What an operator needs: what is open, why, since when and until when, and a way to override it.
//!
//! [`Dashboard`] is a live page, and a Hystrix metrics stream, as an axum router. [`Report`] and
//! [`Order`] are what the page and the `fleetbreak` command line are both made of, for tools of your
//! own. Every figure is the whole fleet's, read from the store.

mod dashboard;
mod details;
mod feed;
mod form;
mod guard;
mod hystrix;
mod order;
mod prometheus;
mod report;
mod routes;
mod updates;

/// The release of axum that the dashboard is built on.
pub use axum;
pub use dashboard::Dashboard;
pub use order::Order;
pub use report::{Report, matches};
