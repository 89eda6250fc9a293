//! The page, in headless Chromium.

use axum::Router;
use axum::http::HeaderValue;
use axum::middleware::map_response;
use axum::response::{Html, Response};
use axum::routing::get;
use fleetbreak::observe::Dashboard;
use fleetbreak::{Fleet, Force, State};
use pollster::block_on;
use serde_json::json;

use crate::support::redis::Redis;
use crate::support::server::{Server, free_port};
use crate::support::{eventually, secs};
use crate::tools::browser::Browser;
use crate::tools::cli::Cli;
use crate::tools::web::Site;
use crate::tools::{HOSTILE, SickFleet, TOKEN, add_counts, thousand_names, used};

#[test]
fn cards_say_what_is_wrong_in_words_with_the_troubled_first() {
    let browser = Browser::start();
    let redis = Redis::start();
    let (_dashboard, url) = Cli(&redis.url).dashboard(&[]);
    browser.open(&url);
    browser.wait_for("#empty", "No breakers yet");

    let fleet = redis.fleet();
    used(&fleet, "auth", 3, 0);
    used(&fleet, "mail", 3, 1);
    used(&fleet, "rates", 1, 2);
    block_on(used(&fleet, "search", 1, 0).force(Force::closed().reason("false alarm"))).unwrap();
    add_counts(&redis, &["rates".into()], &[("rejected", 1500), ("t12", 3)]);
    browser.wait_for(".rejections", "1.5k");
    browser.wait_for(".why", "false alarm");

    assert_eq!(browser.texts(".name"), ["rates", "search", "mail", "auth"]);
    assert_eq!(browser.texts(".state"), ["open", "forced closed", "closed", "closed"]);
    let why =
        ["failure count (2 of 3 calls)", "operator override: false alarm", "1 of 4 calls failed"];
    assert_eq!(browser.texts(".why")[..3], why);
    assert_eq!(browser.texts("article:first-child dd"), ["3", "66%", "1.5k", "13ms", "16ms", "1"]);
    assert_eq!(browser.texts("article:first-child .transitions bdi"), why[..1]);
    assert_eq!(
        browser.evaluate("document.querySelector('path.failed').getBBox().height > 0"),
        true
    );
    assert_eq!(browser.evaluate("document.title"), "1 open · test · fleetbreak");
    assert_eq!(browser.texts("article button"), [""; 0], "it is read-only");

    let countdown = browser.texts(".countdown");
    assert!(countdown[0].starts_with("Next probe in ") && countdown[1] == "Until released");
    eventually("it counts down", || browser.texts(".countdown") != countdown);

    browser.fill("#filter", "Closed ALARM");
    assert_eq!(browser.texts(".name"), ["search"]);
    browser.command("refresh", json!({}));
    browser.wait_for("#summary", "1 shown");
    browser.fill("#filter", "nothing");
    browser.wait_for("#empty", "No breaker matches");
    browser.assert_no_errors();
}

#[test]
fn it_works_under_a_sub_path_in_both_themes_and_hostile_names_stay_text() {
    let browser = Browser::start();
    let fleet = Fleet::in_memory();
    let long = "W".repeat(256);
    for name in [HOSTILE, &long, "__proto__"] {
        block_on(used(&fleet, name, 1, 0).force(Force::open().reason(name))).unwrap();
    }
    let dashboard = Dashboard::new(&fleet).title(HOSTILE).token(TOKEN).unwrap().router();
    let app =
        Router::new().nest("/nested", dashboard.clone()).nest_service("/ops/fleet", dashboard);
    let site = Site::serve(app);

    for path in ["/ops/fleet", "/ops/fleet/", "/nested"] {
        browser.open(&format!("{}{path}", site.url));
        browser.wait_for(".name", HOSTILE);
        browser.wait_for(".why", HOSTILE);
        browser.wait_for(".transitions", HOSTILE);
        browser.wait_for("#title", HOSTILE);
    }
    browser.fill("#filter", "<img");
    browser.click("article:not([hidden]) button");
    browser.wait_for("dialog h2", HOSTILE);
    assert_eq!(browser.evaluate("document.images.length"), 0);

    browser.open(&format!("{}/nested", site.url));
    browser.wait_for(".name", &long);
    let backgrounds = ["light", "dark"].map(|theme| {
        browser.emulate(theme, 360, 740);
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= 360"), true);
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(backgrounds[0], backgrounds[1]);
    browser.assert_no_errors();
}

#[test]
fn the_buttons_steer_the_fleet_once_the_token_is_right() {
    let browser = Browser::start();
    let fleet = Fleet::in_memory();
    let rates = used(&fleet, "rates", 1, 0);
    let dashboard = Dashboard::new(&fleet).token(TOKEN).unwrap().router();
    let site = Site::serve(Router::new().nest_service("/ops", dashboard));
    browser.open(&format!("{}/ops", site.url));
    browser.wait_for(".name", "rates");

    browser.click("article button");
    browser.fill("[name=reason]", "vendor upgrade");
    browser.fill("[name=token]", "a guess");
    browser.click("[type=submit]");
    browser.wait_for(".problem", "the token is missing or wrong");
    assert_eq!(block_on(rates.snapshot()).state, State::Closed);

    browser.fill("[name=token]", TOKEN);
    browser.click("[type=submit]");
    browser.wait_for(".why", "vendor upgrade");
    let seen = block_on(rates.snapshot());
    assert!(seen.state == State::ForcedOpen && seen.forced_for.unwrap() > secs(500), "{seen:?}");

    // A forced breaker's dialog offers to release it, and the token is still there.
    eventually("the dialog closes", || browser.texts("#order").is_empty());
    browser.click("article button");
    browser.click("[type=submit]");
    browser.wait_for(".transitions", "override released");
    assert_eq!(block_on(rates.snapshot()).state, State::Closed);
}

#[test]
fn a_sick_worker_is_trouble_and_the_details_say_who_why_and_when() {
    let browser = Browser::start();
    let redis = Redis::start();
    let cli = Cli(&redis.url);
    let (_dashboard, url) = cli.dashboard(&["--token", TOKEN]);
    browser.open(&url);
    let workers = SickFleet::start(&redis, "<b>web-3</b>");
    browser.wait_for("article.troubled .warnings", "worker <b>web-3</b> (pid ");

    browser.click("article a");
    browser.wait_for(".hosts tbody tr:first-child", "fails alone");
    browser.wait_for(".hosts tbody tr:first-child", "<b>web-3</b>");
    browser.wait_for(".labels", "connect timeout");

    browser.click(".edit");
    browser.fill("[name=token]", TOKEN);
    browser.fill("[name=by]", "ana");
    browser.fill("[name=keys]", "probes = 0");
    browser.click("[type=submit]");
    browser.wait_for("#order .problem", "`probes` must be from 1 to 100");
    browser.fill("[name=keys]", "probes = 3");
    browser.click("[type=submit]");
    browser.wait_for(".settings tr", "probes3live");

    drop(workers);
    cli.run(&["open", "rates", "--by", HOSTILE, "--reason", HOSTILE]).success();
    browser.command("refresh", json!({}));
    browser.wait_for(".history", &format!("by {HOSTILE}: {HOSTILE}"));
    browser.wait_for(".history", "probes = 3 by ana (dashboard)");
    for part in ["incident", "succeeded"] {
        let is_drawn = format!("document.querySelector('.traffic .{part}').getBBox().width > 0");
        eventually(part, || browser.evaluate(&is_drawn) == true);
    }
    assert_eq!(browser.evaluate("document.querySelectorAll('img, #details b').length"), 0);

    browser.click(".act");
    browser.fill("[name=token]", TOKEN);
    browser.click("[value=close]");
    browser.click("[type=submit]");
    browser.wait_for("#order .problem", "already forced open until it is released");
    browser.click("[name=replace]");
    browser.click("[type=submit]");
    browser.wait_for(".state", "forced closed");
}

#[test]
fn another_sites_page_cannot_give_orders_even_behind_a_lax_cors_layer() {
    let browser = Browser::start();
    let fleet = Fleet::in_memory();
    let rates = used(&fleet, "rates", 1, 0);
    let allow_anyone = async |mut response: Response| {
        let headers = response.headers_mut();
        headers.insert("access-control-allow-origin", HeaderValue::from_static("*"));
        let names = HeaderValue::from_static("authorization, content-type");
        headers.insert("access-control-allow-headers", names);
        if response.status() == 405 {
            *response.status_mut() = axum::http::StatusCode::OK;
        }
        response
    };
    let dashboard = Dashboard::new(&fleet).token(TOKEN).unwrap().router();
    let site = Site::serve(dashboard.layer(map_response(allow_anyone)));
    let other = Site::serve(Router::new().route("/", get(Html("<p>Another site"))));

    browser.open(&other.url);
    let order = json!({
        "method": "POST",
        "headers": { "authorization": format!("Bearer {TOKEN}"), "content-type": "application/json" },
        "body": json!({ "breaker": "rates", "order": "open" }).to_string(),
    });
    let answer =
        browser.evaluate(&format!("fetch('{}/orders', {order}).then(it => it.text())", site.url));
    assert_eq!(answer, "orders are not taken from another origin");
    assert_eq!(block_on(rates.snapshot()).state, State::Closed);

    browser.open(&site.url.replace("127.0.0.1", "rebound.test"));
    browser.wait_for("body", "does not answer to that host name");
}

#[test]
fn it_says_when_the_store_or_the_stream_is_lost_and_recovers_by_itself() {
    let browser = Browser::start();
    let mut server = Server::start(&[]);
    let (url, address) = (server.url(), format!("127.0.0.1:{}", free_port()));
    let cli = Cli(&url);
    let serve = || cli.start(&["dashboard", "--listen", &address]);
    let dashboard = serve();
    dashboard.line_with("http://");
    cli.run(&["open", "rates", "--create"]).success();
    browser.open(&format!("http://{address}"));
    browser.wait_for(".name", "rates");

    server.kill();
    browser.wait_for("#alarm", "store lost");
    browser.wait_for("#alarm", "The figures are from");
    assert_eq!(browser.texts(".state"), ["forced open"]);
    server.restart();
    browser.wait_for("#empty", "No breakers yet");
    cli.run(&["open", "mail", "--create"]).success();
    browser.wait_for(".name", "mail");

    dashboard.signal("STOP");
    browser.wait_for("#alarm", "stream lost");
    drop(dashboard);
    server.restart();
    cli.run(&["open", "search", "--create"]).success();
    let dashboard = serve();
    browser.wait_for(".name", "search");
    assert_eq!(browser.texts(".name, #alarm"), ["search"]);

    drop(dashboard);
    browser.wait_for("#alarm", "stream lost");
}

#[test]
fn it_stays_usable_with_a_thousand_breakers() {
    let browser = Browser::start();
    let redis = Redis::start();
    let (cli, names) = (Cli(&redis.url), thousand_names());
    add_counts(&redis, &names, &[("succeeded", 40), ("t12", 40)]);
    let (_dashboard, url) = cli.dashboard(&[]);

    browser.open(&url);
    browser.wait_for("#summary", "1,000 closed");

    cli.run(&["open", "host-999.example.com", "--reason", "drill"]).success();
    browser.wait_for("article:first-child .why", "drill");

    for calls in 41..=43 {
        add_counts(&redis, &names[..999], &[("succeeded", 1)]);
        browser.wait_for("article:last-child .calls", &calls.to_string());
    }
    browser.fill("#filter", "host-12");
    eventually("the filter applies", || browser.texts("article").len() == 11);

    browser.click("#view [value=table]");
    assert_eq!((browser.texts("article").len(), browser.texts("#table .name").len()), (0, 11));
    add_counts(&redis, &names[125..126], &[("bulkhead_full", 7)]);
    add_counts(&redis, &names[127..128], &[("succeeded", 500)]);
    browser.wait_for("#table tr:not([hidden]) .why", "bulkhead full: 7 calls refused");
    browser.wait_for("#table .calls", "543");
    let first = || browser.texts("#table .name").swap_remove(0);
    for (order, name) in [("trouble", 125), ("name", 12), ("rejected", 125), ("calls", 127)] {
        browser.click(&format!("[data-sort={order}] button"));
        assert_eq!(first(), names[name], "{order}");
    }
    browser.command("refresh", json!({}));
    browser.wait_for("#table .calls", "543");
    assert_eq!(first(), names[127]);
    browser.assert_no_errors();
}
