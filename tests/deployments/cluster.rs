//! Cluster: shards fail separately, and a fleet follows its keys as they move.

use fleetbreak::store::redis::Grade;
use fleetbreak::{Fleet, Store};
use pollster::block_on;

use crate::diagnosis::assert_complaints;
use crate::rig::cluster::{Cluster, NODE, id, take_slots};
use crate::rig::drill::{BUSY, Drill};
use crate::rig::{assert_contains, inspect, key, patient, refusal, setup, store, trips_at};
use crate::support::server::Server;
use crate::support::worker::{BREAKER, Order, Work};
use crate::support::{eventually, ms, secs};

#[test]
fn a_fleet_follows_a_failover_from_a_killed_primary() {
    let mut cluster = Cluster::with_replica_for(BUSY);
    let (mut drill, shard) = (Drill::start(&cluster.url()), cluster.shard_of(BUSY));
    cluster.nodes[shard].kill();
    drill.ride_out("Connection refused");
    cluster.fail_over(shard);
    drill.recover();
}

#[test]
fn a_fleet_follows_a_failover_from_a_frozen_primary_that_was_its_only_seed() {
    let cluster = Cluster::with_replica_for(BUSY);
    let shard = cluster.shard_of(BUSY);
    let seed = format!("redis+cluster://127.0.0.1:{}", cluster.nodes[shard].port);
    let mut drill = Drill::start(&seed).inspecting(&cluster.url());
    cluster.nodes[shard].freeze();
    drill.ride_out("did not answer");
    cluster.fail_over(shard);
    drill.recover();
}

#[test]
fn a_planned_failover_loses_no_count_and_doubles_none() {
    let cluster = Cluster::with_replica_for(BREAKER);
    let mut worker = setup(&cluster.url(), BREAKER, trips_at(1)).spawn();
    let before = worker.ask(Order::Call(Work::Succeed, 1)).ran;
    let loading = worker.ask(Order::Load(Work::Succeed, ms(1))).ran;
    cluster.replica().query::<()>(&["CLUSTER", "FAILOVER"]);
    eventually("the replica is promoted", || cluster.replica().info("role") == "master");
    eventually("it is used", || !cluster.replica().info("cmdstat_evalsha").is_empty());

    let after = worker.ask(Order::Shutdown);
    assert_eq!((after.store_errors, after.rejected), (0, 0), "{after:?}");
    assert_eq!(inspect(&cluster.url(), BREAKER).counts.succeeded, before + loading + after.ran);
}

#[test]
fn a_slot_migration_loses_no_count_and_doubles_none() {
    let cluster = Cluster::start();
    let (slot, shard) = (cluster.slot_of(BREAKER).to_string(), cluster.shard_of(BREAKER));
    let [from, to, third] = [0, 1, 2].map(|nth| &cluster.nodes[(shard + nth) % 3]);
    let mut worker = setup(&cluster.url(), BREAKER, trips_at(1)).spawn();
    let before = worker.ask(Order::Call(Work::Succeed, 1)).ran;
    let loading = worker.ask(Order::Load(Work::Succeed, ms(1))).ran;
    let counts_arrive = || {
        let counted = || inspect(&cluster.url(), BREAKER).counts.succeeded;
        let so_far = counted();
        eventually("counts arrive", || counted() > so_far);
    };

    to.query::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(from)]);
    from.query::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(to)]);
    counts_arrive();
    from.query::<()>(&["MIGRATE", "127.0.0.1", &to.port.to_string(), &key(BREAKER), "0", "30000"]);
    counts_arrive();
    assert_ne!(from.info("errorstat_ASK"), "");
    for node in [to, from, third] {
        node.query::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &id(to)]);
    }
    counts_arrive();

    let after = worker.ask(Order::Shutdown);
    assert_eq!((after.store_errors, after.rejected), (0, 0), "{after:?}");
    assert_eq!(inspect(&cluster.url(), BREAKER).counts.succeeded, before + loading + after.ran);
}

#[test]
fn a_frozen_shard_affects_only_its_own_breakers() {
    let cluster = Cluster::start();
    let (url, names) = (cluster.url(), cluster.breakers());
    let policy = trips_at(2).build().unwrap();
    let store = store(&url);
    let fleet = Fleet::builder(store.clone()).store_timeout(secs(3)).build();
    block_on(fleet.connect()).unwrap();
    let shards = names.each_ref().map(|name| store.shard(name));
    assert!(shards[0] != shards[1] && shards[1] != shards[2] && shards[0] != shards[2]);

    cluster.nodes[0].freeze();
    let [lost, rest @ ..] = names.each_ref().map(|it| fleet.breaker(it, policy.clone()).unwrap());
    eventually("the health says so", || {
        assert!(lost.call_blocking(|| Ok::<_, ()>(())).is_ok());
        fleet.health().error.is_some()
    });
    for (breaker, name) in rest.iter().zip(&names[1..]) {
        let newcomer = setup(&url, name, trips_at(2)).spawn().last(Order::Call(Work::Fail, 3));
        assert_eq!((newcomer.ran, newcomer.store_errors), (2, 0));
        assert!(breaker.acquire_blocking().is_err(), "a first call still asks a shard that is up");
    }
}

#[test]
fn a_worker_connects_to_every_shard_at_the_start() {
    let cluster = Cluster::start();
    let mut worker = setup(&cluster.url(), BREAKER, trips_at(1)).spawn();
    worker.ask(Order::Look);
    for node in &cluster.nodes {
        eventually("it has greeted the node", || !node.info("cmdstat_ping").is_empty());
    }
}

#[test]
fn a_start_up_check_tries_every_shard() {
    let mut cluster = Cluster::start();
    let url = cluster.url();
    assert_complaints(&url, &[]);
    for node in &cluster.nodes {
        assert_contains(&refusal(&node.url()), "use a redis+cluster:// URL");

        node.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
        let error = refusal(&url);
        assert!(error.contains("OOM") && error.contains(&node.port.to_string()), "{error}");
        node.query::<()>(&["CONFIG", "SET", "maxmemory", "0"]);

        node.query::<()>(&["ACL", "SETUSER", "default", "-asking"]);
        assert_contains(&refusal(&url), "NOPERM");
        node.query::<()>(&["ACL", "SETUSER", "default", "+asking"]);
    }
    assert_eq!(block_on(patient(store(&url)).connect()), Ok(()));
    assert!(cluster.nodes.iter().all(|node| node.query::<u64>(&["DBSIZE"]) == 0));

    cluster.nodes[2].kill();
    let dead = format!("{}: Connection refused", cluster.nodes[2].port);
    assert_contains(&refusal(&url), &dead);
    assert_complaints(&url, &[("reachable", Grade::Failed, &dead)]);
}

#[test]
fn a_cluster_that_is_not_one_or_lacks_slots_is_refused() {
    let as_cluster = |server: &Server| server.url().replace("redis", "redis+cluster");
    assert_contains(&refusal(&as_cluster(&Server::start(&[]))), "cluster support disabled");
    let node = Server::start(NODE);
    assert_contains(&refusal(&as_cluster(&node)), "no slots");
    take_slots(&node, |slot| slot != 77);
    assert_contains(&refusal(&as_cluster(&node)), "serves slot 77");
}
