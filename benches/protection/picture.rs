//! One brownout under three contenders, as an SVG image.

use std::ops::Range;

use crate::model::{Contender, Log, Scenario, play};
use crate::tables::SEEDS;

const PANELS: [(&str, Contender); 3] = [
    ("No breaker", Contender::NoBreaker),
    ("Hystrix's defaults", Contender::Hystrix),
    ("fleetbreak", Contender::Fleetbreak),
];

/// The size of one panel's plot, in pixels.
const WIDTH: f64 = 250.0;
const HEIGHT: f64 = 150.0;
/// The calls a second at the top of a plot.
const TOP_RATE: f64 = 1100.0;

/// The image has a background of its own, so it can be read on a page of any colour.
const HEAD: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 316" width="880" height="316">
<style>
svg { --paper: #fff; --ink: #1f2328; --served: #2f7fd8; --failed: #e8853a; --refused: #d5dae0 }
@media (prefers-color-scheme: dark) { svg { --paper: #0d1117; --ink: #e6edf3; --refused: #3d444d } }
text { font: 13px system-ui, sans-serif; fill: var(--ink) }
.title { font-size: 14px; font-weight: 600 } .middle { text-anchor: middle } .end { text-anchor: end }
.served { fill: var(--served) } .failed { fill: var(--failed) } .refused { fill: var(--refused) }
.capacity { stroke: var(--ink); stroke-width: 1.5; stroke-dasharray: 4 3 }
</style>
<rect width="880" height="316" rx="6" style="fill: var(--paper)"/>
<g transform="translate(60 298)">
<path class="served" d="M0 1h12v-12h-12z"/><text x="18">succeeded</text>
<path class="failed" d="M120 1h12v-12h-12z"/><text x="138">sent, and timed out</text>
<path class="refused" d="M295 1h12v-12h-12z"/><text x="313">rejected at once</text>
<path class="capacity" d="M450 -4h25"/><text x="482">what the dependency can serve in the brownout</text>
</g>"#;

pub fn print(scenario: &Scenario) {
    println!("{HEAD}");
    println!(
        r#"<text x="60" y="26">Calls a second from {} workers, simulated. For {} s the dependency can serve only {} a second, and queues the rest.</text>"#,
        scenario.callers.workers(),
        scenario.incident.end - scenario.incident.start,
        scenario.trouble.capacity(),
    );
    println!(r#"<g transform="translate(60 240)">"#);
    for rate in [0.0, 500.0, 1000.0] {
        println!(r#"<text class="end" x="-8" y="{:.0}">{rate}</text>"#, y(rate) + 4.0);
    }
    for (nth, (title, contender)) in PANELS.into_iter().enumerate() {
        println!(r#"<g transform="translate({} 0)">"#, nth as f64 * (WIDTH + 25.0));
        print_panel(title, scenario, &play(scenario, contender, SEEDS.start));
        println!("</g>");
    }
    println!("</g>\n</svg>");
}

/// Draws from the plot's lower left corner. Calls are counted in the second in which they started.
fn print_panel(title: &str, scenario: &Scenario, log: &Log) {
    let x = |time: f64| time / scenario.end() * WIDTH;
    let Range { start, end } = scenario.incident;

    println!(r#"<text class="title" y="-180">{title}</text>"#);
    println!(r#"<text y="-162">{} successes after {start} s</text>"#, log.total().succeeded);

    let seconds = (0..scenario.end() as u32).map(f64::from);
    let tallies: Vec<_> = seconds.map(|second| log.tally(second..second + 1.0)).collect();
    // Each area covers the lower part of the one before it.
    print_area("refused", x(1.0), tallies.iter().map(|it| it.requests));
    print_area("failed", x(1.0), tallies.iter().map(|it| it.requests - it.refused));
    print_area("served", x(1.0), tallies.iter().map(|it| it.succeeded));

    let capacity = y(scenario.trouble.capacity());
    println!(r#"<path class="capacity" d="M{:.1} {capacity:.1}H{:.1}"/>"#, x(start), x(end));
    for time in [start, end] {
        println!(r#"<text class="middle" x="{:.1}" y="18">{time} s</text>"#, x(time));
    }
}

/// Fills the area beneath `rates`, each of which is `step` pixels wide.
fn print_area(class: &str, step: f64, rates: impl Iterator<Item = f64>) {
    let outline: String = rates.map(|rate| format!("V{:.1}h{step:.2}", y(rate))).collect();
    println!(r#"<path class="{class}" d="M0 0{outline}V0z"/>"#);
}

fn y(rate: f64) -> f64 {
    -rate / TOP_RATE * HEIGHT
}
