//! This worker's part of one limit.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::balances::Balances;
use super::charge::Charge;
use super::demand::{self, Demand};
use super::limit::{LEASE, Limit};
use super::rank::{self, AHEAD, LINES, Standing};
use super::ration::{self, Ration};
use super::spending::Spending;
use crate::rules::{Millis, Priority, millis};
use crate::store::grant::{Ask, Booking, Books, Entry, HELD, Need, SPENT, Want};

/// A grant is not used in the last of its lease, in case the clocks run apart.
const USABLE_FOR: Duration = Duration::from_millis(LEASE - 500);
/// How long a worker may reuse the places that it was granted, while others starve.
const TURN: Duration = Duration::from_millis(200);
/// A share, and the room kept for higher priorities, are this much over what was measured.
const SHARE_SLACK: f64 = 1.05;
const RESERVE_SLACK: f64 = 1.2;
/// That room is also for this many higher calls that come early by chance.
const EARLY_CALLS: u64 = 8;
/// How far ahead a call beyond its share leaves room for those within one.
const FAIR_FOR: Millis = 5_000;
/// How long a quota is taken to be scarce once what filled it has gone.
const SCARCE_FOR: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Pool {
    limit: Limit,
    name: Arc<str>,
    /// What the store counts as this worker's, less what has been spent of that.
    held: u64,
    /// When it was last asked for, and when it last grew.
    asked_at: Duration,
    granted_at: Duration,
    /// What calls have been given: places in use, or quota that is about to be spent.
    taken: u64,
    /// This worker's entries that the next ask replaces: what it holds, and its calls in line.
    standing: Vec<Entry>,
    /// Whether it knew at the last ask that other workers wait.
    has_heeded_line: bool,
    balances: Balances,
    spending: Spending,
    demand: Demand,
    /// Until when calls beyond a share must leave room for those within one.
    scarce_until: Duration,
    /// This worker's share when the books were last read.
    share: Option<f64>,
    ration: Option<Ration>,
}

/// Calls.
impl Pool {
    /// `taken` is what calls have been given already.
    pub fn new(limit: Limit, taken: Charge) -> Self {
        Self {
            limit,
            name: limit.pool(),
            held: 0,
            asked_at: Duration::ZERO,
            granted_at: Duration::ZERO,
            taken: limit.part_of(taken),
            standing: Vec::new(),
            has_heeded_line: false,
            balances: Balances::default(),
            spending: Spending::default(),
            demand: Demand::default(),
            scarce_until: Duration::ZERO,
            share: None,
            ration: None,
        }
    }

    pub fn limit(&self) -> Limit {
        self.limit
    }

    /// Goes on under `limit`, if that has the same pool, and says whether it has.
    pub fn resize(&mut self, limit: Limit) -> bool {
        let is_same = limit.pool() == self.name;
        if is_same {
            match limit.size().cmp(&std::mem::replace(&mut self.limit, limit).size()) {
                Ordering::Less => self.held = self.held.min(self.taken),
                Ordering::Equal => {}
                Ordering::Greater => self.scarce_until = Duration::ZERO,
            }
        }
        is_same
    }

    /// What it holds and no call has been given.
    pub fn spare(&self, now: Duration) -> u64 {
        if now < self.asked_at + USABLE_FOR { self.held.saturating_sub(self.taken) } else { 0 }
    }

    pub fn covers(&self, charge: Charge, now: Duration) -> bool {
        self.limit.part_of(charge) <= self.spare(now)
    }

    /// Whether this worker's ration, if it has one, has room for `charge` after `earlier` calls.
    pub fn is_within_ration(&self, charge: Charge, earlier: Charge, now: Duration) -> bool {
        let amount = self.limit.part_of(charge);
        self.ration.as_ref().filter(|_| amount > 0).is_none_or(|ration| {
            let spent = self.spending.total(ration.since(), self.limit.spending(), now);
            let used = spent.saturating_add(self.taken).saturating_add(self.limit.part_of(earlier));
            ration.allows(amount, used, self.limit, now)
        })
    }

    /// Whether a place that has come free must go back to the store, and not to a call of `priority`.
    pub fn must_yield(&self, priority: Priority, now: Duration) -> bool {
        if self.limit.is_quota() {
            return false;
        }
        let has_turn = now < self.granted_at + TURN;
        let standing = if has_turn { Standing::FIRST } else { Standing::WithinShare };
        self.others_wait_in(LINES.start..rank::line(priority, standing), now)
            || self.balances.used(now) > self.limit.size()
    }

    /// Whether it has something spare that another worker is waiting for. Quota that the store has
    /// granted in spite of the line is not what that waits for.
    pub fn has_wanted_spare(&self, now: Duration) -> bool {
        self.spare(now) > 0
            && self.others_wait_in(LINES, now)
            && !(self.limit.is_quota() && self.has_heeded_line)
    }

    fn others_wait_in(&self, lines: Range<u8>, now: Duration) -> bool {
        let (all, own) = self.waiting_in(lines, now);
        all > own
    }

    /// What the whole fleet waits for in these `lines`, and this worker's part of that.
    fn waiting_in(&self, lines: Range<u8>, now: Duration) -> (u64, u64) {
        let own = self.standing.iter().filter(|entry| lines.contains(&entry.class));
        let own = own.map(|entry| entry.amount).fold(0, u64::saturating_add);
        (lines.map(|class| self.balances.total(class, now)).fold(0, u64::saturating_add), own)
    }

    /// How many workers like this one wait in its first line or an earlier one. The more, the less often each looks.
    pub fn rivals(&self, now: Duration) -> f64 {
        if !self.limit.is_quota() && self.taken >= self.limit.size() {
            // No other worker has anything to return.
            return f64::INFINITY;
        }
        let own_lines = self.standing.iter().map(|it| it.class).filter(|it| LINES.contains(it));
        let Some(first) = own_lines.min() else { return 1.0 };
        let (all, own) = self.waiting_in(LINES.start..first + 1, now);
        all as f64 / own as f64
    }

    /// Notes calls that ask for `charge`, and says whether they earn their worker a share.
    pub fn offer(&mut self, charge: Charge, priority: Priority, now: Duration) -> bool {
        let amount = self.limit.part_of(charge);
        !self.limit.is_quota() || self.demand.add(priority, charge.calls, amount, self.limit, now)
    }

    /// The part of the fleet's calls of `priority` that there is room for.
    pub fn share_of_calls(&self, priority: Priority, now: Duration) -> f64 {
        let wanted = self.fleet_demand(priority, now);
        let left = self.limit.size() as f64 - self.demand_above(priority, now);
        if wanted > 0.0 { (SHARE_SLACK * left / wanted).clamp(0.0, 1.0) } else { 1.0 }
    }

    /// What the fleet's calls of `priority` would spend in a window, at their rate when it was read.
    fn fleet_demand(&self, priority: Priority, now: Duration) -> f64 {
        let age = self.balances.age(now).filter(|age| millis(*age) < self.limit.span());
        let at = Demand::only_recent(self.limit, now - age.unwrap_or_default());
        self.balances.total(rank::demand(priority), at) as f64 * demand::PARTS as f64
    }

    fn demand_above(&self, priority: Priority, now: Duration) -> f64 {
        // While calls keep coming, a lull is more likely to be chance than the whole window is.
        let expected = |higher: &Priority| match self.fleet_demand(*higher, now) {
            0.0 => 0.0,
            recent => recent.max(self.balances.total(rank::demand(*higher), now) as f64),
        };
        Priority::ALL[..priority.index()].iter().map(expected).sum()
    }

    /// The least time until there is room for `charge`, by a reading that is recent.
    pub fn least_wait(&self, charge: Charge, now: Duration) -> Millis {
        let (size, amount) = (self.limit.size(), self.limit.part_of(charge));
        let is_recent = self.balances.age(now).is_some_and(|age| age <= 2 * self.limit.period());
        if !is_recent || amount <= self.spare(now) {
            return 0;
        }
        if !self.limit.is_quota() {
            let own = self.standing.iter().filter(|it| it.class == HELD).map(|it| it.amount).sum();
            let in_use = self.balances.used(now).saturating_sub(own).saturating_add(self.taken);
            // Nothing tells when a call will end.
            return (in_use.saturating_add(amount) > size).into();
        }
        let amount = amount.saturating_add(self.taken).saturating_add(self.spending.unsent());
        let windows = (amount - 1) / size;
        let first = self.balances.time_to_fall_to(size - (amount - windows * size), now);
        first.saturating_add(windows.saturating_mul(self.limit.span()))
    }

    pub fn take(&mut self, charge: Charge) {
        self.taken = self.taken.saturating_add(self.limit.part_of(charge));
    }

    pub fn put_back(&mut self, charge: Charge) {
        self.taken = self.taken.saturating_sub(self.limit.part_of(charge));
    }

    /// Spends what a quota counts of `charge`.
    pub fn spend(&mut self, charge: Charge, now: Duration) {
        let amount = self.limit.part_of(Charge { places: 0, ..charge });
        self.held = self.held.saturating_sub(amount);
        self.spending.add(amount, self.limit.spending(), now);
        if let Some(ration) = self.ration.as_mut().filter(|_| amount > 0) {
            ration.note_spending(now);
        }
    }

    pub fn refund(&mut self, charge: Charge, charged_at: Duration, now: Duration) {
        self.spending.refund(charged_at, self.limit.part_of(charge), self.limit.spending(), now);
    }
}

/// The store.
impl Pool {
    /// How long after the last ask the store must hear from this worker again, if it must.
    pub fn renewal(&self, now: Duration) -> Option<Duration> {
        let on_books = self.standing.iter().map(|it| it.amount).fold(0, u64::saturating_add);
        let is_in_step = on_books == self.taken && self.spare(now) == 0;
        if !is_in_step || self.spending.has_news() || self.demand.has_news() {
            Some(self.limit.period())
        } else {
            (self.taken > 0).then_some(Duration::from_millis(LEASE / 3))
        }
    }

    /// What it last read as spent or held, as far as that still counts.
    pub fn known_entries(&self, now: Duration) -> impl Iterator<Item = Entry> {
        self.balances.entries(&self.name, now)
    }

    /// Adds all that the store has yet to hear to `ask`. If it `may_keep` a quota's spare, that
    /// stays usable while the ask is out. Returns a want for the calls to come, if it has one.
    pub fn write(&mut self, ask: &mut Ask, may_keep: bool, now: Duration) -> Option<Want> {
        self.has_heeded_line = self.others_wait_in(LINES, now);
        let (limit, pool) = (self.limit, &self.name);
        let booking = |class, term, amount| Booking { pool: Arc::clone(pool), class, term, amount };
        ask.returned.append(&mut self.standing);
        let excess = self.spending.take_excess();
        ask.returned
            .extend(excess.map(|(until, it)| Entry::new(Arc::clone(pool), SPENT, until, it)));
        let spent = self.spending.send(limit.spending(), now);
        ask.booked.extend(spent.map(|(term, amount)| booking(SPENT, term, amount)));

        let forecast = match limit {
            Limit::Quota(_) => self.demand.forecast(limit, now).min(limit.most_held_ahead()),
            // Places that calls have had lately are kept while more calls run.
            Limit::Concurrency(_) => self.taken,
        };
        let demand = self.demand.send().filter(|(_, amount)| *amount > 0);
        ask.booked
            .extend(demand.map(|(it, sum)| booking(rank::demand(it), Demand::term(limit), sum)));

        // The last fifth is for calls that are already waiting.
        let ceiling = self
            .ceiling(Priority::Low, Standing::WithinShare, now)
            .min(limit.size() - limit.size().div_ceil(5));
        let is_roomy = self.balances.used(now) <= ceiling && !self.has_heeded_line;
        let kept = if may_keep && is_roomy { self.spare(now).min(forecast) } else { 0 };
        self.held = self.taken + kept;
        self.asked_at = now;
        ask.booked.extend((self.held > 0).then(|| booking(HELD, limit.holding(), self.held)));

        let need = Need { pool: Arc::clone(pool), amount: 1, ceiling, term: limit.holding() };
        let calls = forecast - kept;
        (calls > 0).then(|| Want { calls, class: AHEAD, line: None, needs: vec![need] })
    }

    /// What a call with this `charge` needs of it, if anything.
    pub fn need(
        &self,
        charge: Charge,
        priority: Priority,
        standing: Standing,
        now: Duration,
    ) -> Option<Need> {
        let (amount, term) = (self.limit.part_of(charge), self.limit.holding());
        let ceiling = self.ceiling(priority, standing, now);
        (amount > 0).then(|| Need { pool: Arc::clone(&self.name), amount, ceiling, term })
    }

    /// How full a call may make it. A quota that is spent stays so for a while, so it keeps room for
    /// the calls that are expected and would go first. Two fifths are open to any call, since a
    /// burst of those may be all that there is.
    fn ceiling(&self, priority: Priority, standing: Standing, now: Duration) -> u64 {
        let (size, span) = (self.limit.size(), self.limit.spending().lasts);
        let room_for = |demand: f64, time| self.balances.room_for(demand / span as f64, time, now);
        let above = RESERVE_SLACK * self.demand_above(priority, now);
        let mut higher = Priority::ALL[..priority.index()].iter().map(|it| rank::demand(*it));
        let has_higher = higher.any(|class| self.balances.total(class, now) > 0);
        let for_chance = u64::from(has_higher) * EARLY_CALLS * self.demand.usual_amount();
        let for_higher = if above > 0.0 { room_for(above, span) } else { 0 };
        let mut reserve = for_higher.saturating_add(for_chance.min(size / 20));
        if standing == Standing::BeyondShare && now < self.scarce_until {
            reserve = reserve.max(room_for(size as f64, span.min(FAIR_FOR)));
        }
        size - reserve.min(size * 3 / 5)
    }

    /// When a call that finds no room under its ceiling should come back. That ceiling follows
    /// demand, so this is never far off.
    pub fn time_to_ceiling(&self, charge: Charge, priority: Priority, now: Duration) -> Millis {
        let ceiling = self.ceiling(priority, Standing::WithinShare, now);
        let level = ceiling.saturating_sub(self.limit.part_of(charge));
        self.balances.time_to_fall_to(level, now).min(self.limit.span() / 20)
    }

    /// The store has carried out `ask`, and left `books`.
    pub fn read(&mut self, ask: &Ask, books: &Books, workers: u64, now: Duration) {
        let mut note = |class, until, amount| {
            if amount > 0 {
                self.standing.push(Entry::new(Arc::clone(&self.name), class, until, amount));
            }
        };
        for booking in ask.booked.iter().filter(|it| it.pool == self.name && it.class == HELD) {
            note(HELD, booking.term.until(books.now), booking.amount);
        }
        for (want, granted) in ask.wants.iter().zip(&books.granted) {
            let Some(need) = want.needs.iter().find(|it| it.pool == self.name) else { continue };
            let granted = want.calls.min(*granted);
            let amount = granted.saturating_mul(need.amount);
            note(HELD, need.term.until(books.now), amount);
            if let Some(line) = want.line {
                note(want.class, line.until(books.now), (want.calls - granted) * need.amount);
            }
            if amount > 0 {
                self.held = self.held.saturating_add(amount);
                self.granted_at = now;
            }
        }
        self.spending.arrived(Some(books.now));
        self.balances = Balances::read(&self.name, books, now);
        self.learn(workers, now);
    }

    /// Works out what follows from the balances that have just been read.
    fn learn(&mut self, workers: u64, now: Duration) {
        let (size, used) = (self.limit.size(), self.balances.used(now));
        let full = size - size / 20;
        if used >= full && workers > 1 {
            // What is only held may soon come back, so it says little about a long window.
            let is_spent = self.balances.total(SPENT, now) >= full;
            let span = if is_spent { self.limit.span() } else { 0 };
            let until = now + Duration::from_millis(span) + SCARCE_FOR;
            self.scarce_until = self.scarce_until.max(until);
        }
        let spent = self.spending.total(Duration::ZERO, self.limit.spending(), now);
        let share = ration::share(spent.saturating_add(self.held), used, size, workers);
        // A store that is only slow can tell a new worker its share, although it grants nothing.
        if let Some(ration) = self.ration.as_mut().filter(|it| it.is_a_guess()) {
            ration.set_share(share);
        }
        self.share = Some(share);
    }

    /// The store may not have carried out the last ask. Whatever it entered will lapse.
    pub fn ask_failed(&mut self) {
        self.spending.arrived(None);
    }

    /// The store has lost its books, and has not carried out the last ask.
    pub fn disown(&mut self) {
        self.ask_failed();
        self.standing.clear();
        self.spending.disown();
    }

    /// Holds this worker to its share from now on. The others have left it one if it `is_counted`.
    pub fn start_ration(&mut self, is_counted: bool, luck: f64, now: Duration) {
        let share = self.share.filter(|_| is_counted);
        self.ration.get_or_insert_with(|| Ration::new(share, self.balances.clone(), luck, now));
    }

    /// Says whether it had one.
    pub fn end_ration(&mut self) -> bool {
        self.ration.take().is_some()
    }

    pub fn is_rationed(&self) -> bool {
        self.ration.is_some()
    }
}
