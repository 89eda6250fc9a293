//! What a caller says about its call: how much it matters, and what it costs.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::grants::Receipt;
use crate::rules::Priority;

/// What a call spends of a [`Quota`](crate::Quota), in the quota's own unit, such as tokens.
///
/// A plain number converts to it. If the true cost is known only afterwards, give an estimate:
///
/// ```
/// # struct Reply { tokens: u64 }
/// # async fn ask() -> std::io::Result<Reply> { Ok(Reply { tokens: 900 }) }
/// # async fn chat(llm: &fleetbreak::Breaker) -> anyhow::Result<()> {
/// let cost = fleetbreak::Cost::estimate(1_200);
/// let reply = llm.cost(&cost).call(ask).await?;
/// cost.correct(reply.tokens);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Cost {
    amount: u64,
    /// For an estimate, its latest attempt's.
    receipt: Option<Arc<Mutex<Option<Receipt>>>>,
}

impl Cost {
    /// A cost of one call that can be [corrected](Self::correct). Clones are the same estimate.
    pub fn estimate(amount: u64) -> Self {
        Self { amount, receipt: Some(Arc::default()) }
    }

    /// Says what the latest attempt with this estimate has really cost. What it did not need is
    /// free for other calls, and any more counts as spent now, even beyond the quota.
    ///
    /// It does nothing if the call was rejected, if it has been corrected already, or if this is
    /// not an estimate.
    pub fn correct(&self, actual: u64) {
        if let Some(receipt) = self.receipt.as_ref().and_then(|receipt| receipt.lock().take()) {
            // An attempt around the call may have paid a part, which stands.
            let paid_around = self.amount - receipt.cost();
            receipt.correct(actual.saturating_sub(paid_around));
        }
    }

    #[inline]
    pub(crate) fn amount(&self) -> u64 {
        self.amount
    }

    #[inline]
    pub(super) fn is_estimate(&self) -> bool {
        self.receipt.is_some()
    }

    #[inline]
    fn is_usual(&self) -> bool {
        self.amount == 1 && !self.is_estimate()
    }

    pub(super) fn keep(&self, receipt: Receipt) {
        if let Some(kept) = &self.receipt {
            let mut kept = kept.lock();
            // If an attempt around the call has paid it all, that may be this estimate's receipt.
            if kept.is_none() || receipt.cost() > 0 || self.amount == 0 {
                *kept = Some(receipt);
            }
        }
    }
}

/// A cost of 1.
impl Default for Cost {
    #[inline]
    fn default() -> Self {
        1.into()
    }
}

impl From<u64> for Cost {
    #[inline]
    fn from(amount: u64) -> Self {
        Self { amount, receipt: None }
    }
}

impl From<&Self> for Cost {
    fn from(cost: &Self) -> Self {
        cost.clone()
    }
}

impl fmt::Debug for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(if self.is_estimate() { "Estimate" } else { "Cost" })
            .field(&self.amount)
            .finish()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Terms {
    pub priority: Priority,
    pub cost: Cost,
}

impl Terms {
    /// These, with those of `base` in place of any that are the usual ones.
    pub fn over(&self, base: &Self) -> Self {
        let priority = if self.priority == Priority::Normal { base } else { self }.priority;
        let cost = if self.cost.is_usual() { base } else { self }.cost.clone();
        Self { priority, cost }
    }

    #[inline]
    pub fn are_usual(&self) -> bool {
        self.priority == Priority::Normal && self.cost.is_usual()
    }
}
