//! Owning a breaker without writing to a count that all threads share.
//!
//! Each lookup and each permit owns its breaker for a moment. With one `Arc`, the threads that use a
//! busy breaker would spend most of their time passing its count between them.

use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::anchor::{Anchor, Anchors, SharedAnchor, ThreadAnchor};
use super::inner::BreakerInner;

/// Like an `Arc<BreakerInner>`, but a busy breaker's clone is counted on the cloning thread's anchor.
pub(super) struct Hold(SharedAnchor<BreakerInner>);

impl Hold {
    fn new(breaker: Arc<BreakerInner>, kept: Weak<Anchors<BreakerInner>>) -> Self {
        Self(Arc::new(CachePadded::new(Anchor { breaker, kept })))
    }

    /// A hold through a thread's `anchor`, unless the fleet has forgotten the breaker.
    #[inline]
    pub fn through(anchor: &ThreadAnchor<BreakerInner>) -> Option<Self> {
        anchor.upgrade().map(Self)
    }

    #[inline]
    pub fn breaker(&self) -> &Arc<BreakerInner> {
        &self.0.breaker
    }

    #[inline]
    pub fn thread_anchor(&self) -> Option<&ThreadAnchor<BreakerInner>> {
        self.gate().thread_anchor()?.get()
    }

    /// A clone for a thread that has no anchor. It gets one if it has a lane, and that takes no wait.
    fn clone_unanchored(&self) -> Self {
        if let Some(mine) = self.gate().thread_anchor()
            && let Some(kept) = self.0.kept.upgrade()
            && let Some(mut kept) = kept.try_lock()
        {
            let hold = Self::new(Arc::clone(self.breaker()), Weak::clone(&self.0.kept));
            mine.get_or_init(|| Arc::downgrade(&hold.0));
            kept.push(hold.0);
        }
        Self(Arc::clone(&self.0))
    }
}

impl Clone for Hold {
    #[inline(always)]
    fn clone(&self) -> Self {
        self.thread_anchor().and_then(Self::through).unwrap_or_else(|| self.clone_unanchored())
    }
}

impl Deref for Hold {
    type Target = BreakerInner;

    #[inline]
    fn deref(&self) -> &BreakerInner {
        self.breaker()
    }
}

/// A breaker as its fleet keeps it, with the anchors of all threads.
pub(super) struct Kept {
    pub hold: Hold,
    of_threads: Arc<Anchors<BreakerInner>>,
}

impl Kept {
    pub fn new(breaker: Arc<BreakerInner>) -> Self {
        let of_threads = Arc::default();
        Self { hold: Hold::new(breaker, Arc::downgrade(&of_threads)), of_threads }
    }

    /// How much the breaker is worth keeping, unless the program holds it.
    pub fn worth_if_spare(&self) -> Option<(bool, Duration)> {
        let of_threads = self.of_threads.try_lock()?;
        if of_threads.iter().chain([&self.hold.0]).any(|anchor| Arc::strong_count(anchor) > 1) {
            return None;
        }
        self.hold.breaker().worth_if_spare(of_threads.len() + 1)
    }
}
