//! The primaries of a Sentinel or Cluster deployment, kept current as they fail and move.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;

use super::attempt::{Attempt, REST, first_to_succeed};
use super::directory::{Directory, Layout};
use super::endpoint::Address;
use super::fault::Fault;
use super::node::{Node, Request};

/// How long a request for a failing primary waits to hear of a successor. After that it tries the
/// same one, which may be back while those who would know are not.
const WAIT_FOR_NEWS: Duration = Duration::from_millis(300);
const WAIT_FOR_GUIDE: Duration = Duration::from_secs(1);
/// So many shards are connected to at once, while callers still allow for a first connection.
const WARM_SHARDS: usize = 16;

pub(super) type Shard = (RangeInclusive<u16>, Arc<Node>);

pub(super) struct Topology {
    pub directory: Directory,
    known: Mutex<Known>,
    lookup: Mutex<Option<Attempt<()>>>,
}

#[derive(Default)]
struct Known {
    /// In order of slot. Empty until the first lookup.
    shards: Vec<Shard>,
    /// Whom to ask, starting with the last to answer.
    guides: VecDeque<Address>,
    nodes: HashMap<Address, Arc<Node>>,
}

impl Topology {
    pub fn new(directory: Directory) -> Arc<Self> {
        let mut guides = directory.seeds.clone();
        // So that a fleet does not all ask the first.
        fastrand::shuffle(&mut guides);
        let known = Known { guides: guides.into(), ..Known::default() };
        Arc::new(Self { directory, known: known.into(), lookup: Mutex::default() })
    }

    pub fn known_owner(&self, slot: u16) -> Option<Arc<Node>> {
        let shards = &self.known.lock().shards;
        let (slots, node) = shards.get(shards.partition_point(|(slots, _)| *slots.end() < slot))?;
        slots.contains(&slot).then(|| Arc::clone(node))
    }

    pub async fn owner(self: &Arc<Self>, slot: u16) -> Result<Arc<Node>, Fault> {
        match self.known_owner(slot) {
            Some(node) if !node.is_failing() => {
                self.look_up(self.directory.trusted_for());
                return Ok(node);
            }
            Some(_) => drop(timeout(WAIT_FOR_NEWS, self.look_up(REST).outcome()).await),
            None => self.look_up(REST).outcome().await?,
        }
        self.known_owner(slot).ok_or_else(|| unserved(slot))
    }

    /// Every shard, as of now if anyone will say, or else as last known.
    pub async fn shards(self: &Arc<Self>) -> Result<Vec<Shard>, Fault> {
        let news = self.look_up(REST).outcome();
        if self.known.lock().shards.is_empty() {
            news.await?;
        } else {
            drop(timeout(WAIT_FOR_NEWS, news).await);
        }
        Ok(self.known.lock().shards.clone())
    }

    pub fn node(&self, address: &Address) -> Arc<Node> {
        self.known.lock().node(address, &self.directory)
    }

    /// The latest lookup, which is a new one if the last ended `max_age` ago or more.
    pub fn look_up(self: &Arc<Self>, max_age: Duration) -> Attempt<()> {
        let mut lookup = self.lookup.lock();
        lookup.take_if(|lookup| lookup.ended().is_some_and(|(_, age)| age >= max_age));
        let start = || {
            let topology = Arc::clone(self);
            Attempt::start(move || Arc::clone(&topology).ask_around())
        };
        lookup.get_or_insert_with(start).clone()
    }

    async fn ask_around(self: Arc<Self>) -> Result<(), Fault> {
        let guides = self.known.lock().guides_in_turn(&self.directory.seeds);
        let answers = guides.into_iter().map(|guide| self.ask(guide)).collect();
        let (guide, layout) = first_to_succeed(answers).await?;
        self.known.lock().adopt(guide, layout, &self.directory);
        Ok(())
    }

    async fn ask(&self, guide: Address) -> Result<(Address, Layout), Fault> {
        let (node, question) = (self.node(&guide), self.directory.question());
        node.connect().await?;
        let answer = timeout(WAIT_FOR_GUIDE, node.send(Request::repeatable(&question))).await;
        let answer = answer.map_err(|_| Fault::unavailable("no answer").at(&guide))??;
        let layout = self.directory.read(&guide, answer)?;
        Ok((guide, layout))
    }
}

pub(super) fn unserved(slot: u16) -> Fault {
    Fault::unavailable(format_args!("no node of the cluster serves slot {slot}"))
}

impl Known {
    fn node(&mut self, address: &Address, directory: &Directory) -> Arc<Node> {
        let node = self.nodes.entry(address.clone());
        Arc::clone(node.or_insert_with(|| Node::new(directory.endpoint(address))))
    }

    /// One guide is followed for as long as its word works, so that two who differ cannot send a
    /// worker back and forth. The seeds come next: their names may outlive every other address.
    fn guides_in_turn(&mut self, seeds: &[Address]) -> Vec<Address> {
        if self.shards.iter().any(|(_, node)| node.is_failing()) {
            let followed = self.guides.pop_front();
            self.guides.extend(followed);
        }
        let mut guides = Vec::from(self.guides.clone());
        guides.sort_by_key(|guide| (Some(guide) != self.guides.front(), !seeds.contains(guide)));
        guides
    }

    fn adopt(&mut self, guide: Address, layout: Layout, directory: &Directory) {
        let mut unlisted: HashSet<_> = directory.seeds.iter().chain(&layout.guides).collect();
        let turn = self.guides.iter().position(|it| *it == guide).unwrap_or_default();
        self.guides.rotate_left(turn);
        self.guides.retain(|guide| unlisted.remove(guide));
        self.guides.extend(unlisted.into_iter().cloned());

        let primaries = layout.primaries.iter().map(|(_, address)| address);
        let in_use: HashSet<_> = self.guides.iter().chain(primaries).collect();
        self.nodes.retain(|address, _| in_use.contains(address));
        let (is_first, primaries) = (self.shards.is_empty(), layout.primaries.into_iter());
        self.shards = primaries.map(|(slots, at)| (slots, self.node(&at, directory))).collect();
        if is_first {
            self.shards.iter().take(WARM_SHARDS).for_each(|(_, node)| node.warm_up());
        }
    }
}
