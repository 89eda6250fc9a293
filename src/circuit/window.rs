use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Bucket, Millis, millis};

const BUCKETS: Millis = 10;

/// The stretch of time whose calls the trip rules read: from 100 ms to 7 days, in steps of 10 ms.
///
/// In a settings file: `{ sliding = "10s" }` or `{ fixed = "1m" }`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Window(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Sliding(#[serde(with = "humantime_serde")] Duration),
    Fixed(#[serde(with = "humantime_serde")] Duration),
}

impl Window {
    /// The last `length` of time. It moves in steps of a tenth of `length`, so a call stays in it
    /// for at least nine tenths.
    pub const fn sliding(length: Duration) -> Self {
        Self(Kind::Sliding(length))
    }

    /// Starts empty at each multiple of `length` on the store's clock, so all workers agree.
    pub const fn fixed(length: Duration) -> Self {
        Self(Kind::Fixed(length))
    }

    /// How long the window is.
    pub const fn length(&self) -> Duration {
        let (Kind::Sliding(length) | Kind::Fixed(length)) = self.0;
        length
    }

    pub(crate) fn span(&self) -> Millis {
        millis(self.length())
    }

    /// Those of `buckets` that are in the window at `now`.
    pub(crate) fn select<'a>(
        &self,
        buckets: &'a [Bucket],
        now: Millis,
    ) -> impl Iterator<Item = &'a Bucket> + use<'a> {
        let first = match self.0 {
            Kind::Sliding(_) => now.saturating_add(1).saturating_sub(self.span()),
            Kind::Fixed(_) => now - now % self.span().max(1),
        };
        buckets.iter().filter(move |bucket| bucket.start >= first)
    }
}

pub(crate) fn bucket_width(span: Millis) -> Millis {
    (span / BUCKETS).max(1)
}

/// The start of the bucket that holds `time`, in a window of length `span`.
pub(crate) fn bucket_start(time: Millis, span: Millis) -> Millis {
    time - time % bucket_width(span)
}
