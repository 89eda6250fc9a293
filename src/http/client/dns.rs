//! Lookups that tell the attempt while they are running, so that a timeout can name them.

use std::net::ToSocketAddrs;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use super::progress::Progress;

pub(super) struct Watched<R>(pub R);

impl<R: Resolve> Resolve for Watched<R> {
    fn resolve(&self, name: Name) -> Resolving {
        let lookup = self.0.resolve(name);
        Box::pin(async move {
            Progress::update(|progress| progress.is_resolving = true);
            let found = lookup.await;
            Progress::update(|progress| progress.is_resolving = false);
            found
        })
    }
}

/// The system's resolver. reqwest does not export its own.
pub(super) struct System;

impl Resolve for System {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let lookup = tokio::task::spawn_blocking(move || (name.as_str(), 0).to_socket_addrs());
            Ok(Box::new(lookup.await??) as Addrs)
        })
    }
}
