//! What a worker may use of one limit without the store.

use std::time::Duration;

use super::balances::Balances;
use super::limit::Limit;

/// The share of a worker that has never learnt how many others there are, or not lately.
const CAUTIOUS_SHARE: f64 = 0.1;
/// The other workers may have been granted more for this long after the last reading.
const UNSEEN: Duration = Duration::from_millis(150);

/// The share of one of `workers` that has `own` of what is `used`: that, and an equal part of what
/// nobody uses. A tenth is dealt out evenly, so that no share is nothing. A twentieth is held back,
/// since each worker has read the books at another moment.
pub(super) fn share(own: u64, used: u64, size: u64, workers: u64) -> f64 {
    if workers == 1 {
        return 1.0;
    }
    let [own, unused, whole, workers] =
        [own.min(used), size.saturating_sub(used), size.max(used), workers].map(|it| it as f64);
    0.85 * (own + unused / workers) / whole + 0.1 / workers
}

/// A share of whatever the fleet had left when the store was lost, and of all that has lapsed since.
/// The shares of a fleet add up to the whole.
#[derive(Debug)]
pub(super) struct Ration {
    share: f64,
    is_a_guess: bool,
    last_read: Balances,
    since: Duration,
    /// A call that needs more than the whole share waits as many windows as that takes, from this
    /// time on. The first waits only this part of them, so that workers do not all go together.
    saving: (Duration, f64),
}

impl Ration {
    /// `luck` is a random number from 0 to 1.
    pub fn new(share: Option<f64>, last_read: Balances, luck: f64, now: Duration) -> Self {
        // A job that starts during an outage makes its one call at once.
        let luck = if share.is_some() { luck } else { 0.0 };
        let (share, is_a_guess) = (share.unwrap_or(CAUTIOUS_SHARE), share.is_none());
        Self { share, is_a_guess, last_read, since: now, saving: (now, luck) }
    }

    /// Whether it began with no share of its own.
    pub fn is_a_guess(&self) -> bool {
        self.is_a_guess
    }

    pub fn set_share(&mut self, share: f64) {
        self.share = share;
    }

    /// When the store was lost.
    pub fn since(&self) -> Duration {
        self.since
    }

    /// Whether there is room for `amount`, with `used` running or spent since the store was lost.
    pub fn allows(&self, amount: u64, used: u64, limit: Limit, now: Duration) -> bool {
        // The little extra makes up for rounding, so that a whole share is whole.
        let share_of = |amount: u64| (self.share * amount as f64 + 1e-6) as u64;
        let wanted = used.saturating_add(amount);
        if !limit.is_quota() {
            return wanted <= share_of(limit.size()).max(1);
        }
        let left = limit.size().saturating_sub(self.last_read.used(now));
        let left = left.saturating_sub(self.unseen(limit, now));
        if amount <= share_of(limit.size()) {
            return wanted <= share_of(left);
        }
        let windows = amount as f64 / (self.share * limit.size() as f64);
        let (since, part) = self.saving;
        let saved = 1_000.0 * now.saturating_sub(since).as_secs_f64() / limit.span() as f64;
        used == 0 && amount <= left && saved >= windows * part
    }

    /// What the others have probably spent since the last reading, while that still counts.
    fn unseen(&self, limit: Limit, now: Duration) -> u64 {
        let window = Duration::from_millis(limit.spending().lasts);
        if now >= self.since + window {
            return 0;
        }
        let used_by_others = self.last_read.used_as_read() as f64 * (1.0 - self.share);
        (used_by_others * UNSEEN.div_duration_f64(window)) as u64
    }

    pub fn note_spending(&mut self, now: Duration) {
        self.saving = (now, 1.0);
    }
}
