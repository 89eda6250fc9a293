// The page as a whole: it follows the stream, and keeps the cards or the rows in order.

/**
 * @typedef {{title: string | null, takes_orders: boolean}} Hello
 * @typedef {{at: string | null, error: string | null, gone: string[], changed: Report[]}} Update
 */

/** The server is never silent for more than 2.5 s. */
const LONGEST_SILENCE_MS = 6000;
const RECONNECT_MS = 1000;
const TICK_MS = 250;

/**
 * The figure by which each order goes, from the highest down. Trouble and then names break ties.
 * @type {Record<string, (report: Report) => number>}
 */
const ORDERS = {
  trouble: (report) => report.trouble,
  calls: (report) => report.calls,
  failed: (report) => report.failure_rate,
  rejected: (report) => report.refused,
  p50: (report) => report.latency_ms?.p50 ?? 0,
  p99: (report) => report.latency_ms?.p99 ?? 0,
  workers: (report) => report.workers,
};

/** @type {Map<string, Card | Row>} */
const views = new Map();
/** The reader's choices, which are kept in the URL. */
const choices = {
  filter: /** @type {HTMLInputElement} */ (find("#filter")),
  sort: /** @type {HTMLSelectElement} */ (find("#sort")),
  view: /** @type {HTMLSelectElement} */ (find("#view")),
};
const { filter } = choices;
const isTable = () => choices.view.value === "table";
const byName = new Intl.Collator("en", { numeric: true }).compare;
/** The store's time at the last good update, and the page's own. This machine's may be wrong. */
let lastRead = { storeTime: NaN, pageTime: 0 };
/** @type {"connecting" | "live" | "store lost" | "stream lost"} */
let link = "connecting";

function connect() {
  const stream = new EventSource(`${BASE}updates`);
  let isFirst = true;
  let watchdog = setTimeout(lose, LONGEST_SILENCE_MS);

  // Left to itself, a stream notices no silence, and gives up for good on a proxy's error page.
  function lose() {
    stream.close();
    clearTimeout(watchdog);
    setLink("stream lost", "The dashboard's server is not answering.");
    setTimeout(connect, RECONNECT_MS);
  }

  stream.onerror = lose;
  stream.addEventListener("hello", ({ data }) => greet(JSON.parse(data)));
  stream.onmessage = ({ data }) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(lose, LONGEST_SILENCE_MS);
    apply(JSON.parse(data), isFirst);
    isFirst = false;
  };
}

/** @type {(hello: Hello) => void} */
function greet({ title, takes_orders }) {
  setText(find("#title"), title ?? "");
  document.body.classList.toggle("takes-orders", takes_orders);
}

/**
 * A stream's first update holds every breaker, and later ones only those that changed.
 * @type {(update: Update, isWhole: boolean) => void}
 */
function apply({ at, error, gone, changed }, isWhole) {
  const named = new Set(changed.map((report) => report.name));
  for (const name of isWhole ? [...views.keys()].filter((name) => !named.has(name)) : gone) {
    views.get(name)?.element.remove();
    views.delete(name);
  }
  changed.forEach(show);
  if (at) lastRead = { storeTime: Date.parse(at), pageTime: performance.now() };
  setLink(error ? "store lost" : "live", error ? `It cannot be read: ${error}.` : "");
  tick();
}

/** @type {(report: Report) => void} */
function show(report) {
  const view = views.get(report.name) ?? (isTable() ? new Row(report) : new Card(report));
  views.set(report.name, view);
  view.show(report);
}

/** @type {(state: typeof link, why: string) => void} */
function setLink(state, why) {
  link = state;
  document.body.dataset.link = state;
  const isReadOnly = !document.body.classList.contains("takes-orders");
  setText(find("#link"), state === "live" && isReadOnly ? "live, read-only" : state);

  const { storeTime } = lastRead;
  const age = views.size && storeTime ? ` The figures are from ${moment(storeTime)}.` : "";
  find("#alarm").hidden = state === "live";
  setText(find("#alarm strong"), `${state}.`);
  setText(find("#alarm span"), `${why}${age} Trying again.`);
  arrange();
}

/** @type {(a: Report, b: Report) => number} */
function compare(a, b) {
  const figure = ORDERS[choices.sort.value];
  return (figure && (figure(b) - figure(a) || b.trouble - a.trouble)) || byName(a.name, b.name);
}

/** Only those that are out of place move, so focus and selection survive. */
function arrange() {
  const terms = filter.value.toLowerCase().split(/\s+/);
  const ordered = [...views.values()].sort((a, b) => compare(a.report, b.report));
  const board = find(isTable() ? "#table tbody" : "#cards");
  let place = board.firstElementChild;
  let matches = 0;
  for (const { element, report } of ordered) {
    const words = filter.value && wordsOf(report);
    const isMatch = terms.every((term) => words.includes(term));
    matches += Number(isMatch);
    element.toggleAttribute("hidden", !isMatch);
    if (element === place) place = element.nextElementSibling;
    else board.insertBefore(element, place);
  }
  find("#table").hidden = !isTable() || matches === 0;
  summarize(ordered, matches);
}

/** @type {(ordered: (Card | Row)[], matches: number) => void} */
function summarize(ordered, matches) {
  /** @type {Map<string, number>} */
  const states = new Map();
  for (const { report } of ordered) {
    const name = stateName(statusOf(report));
    states.set(name, (states.get(name) ?? 0) + 1);
  }
  const tally = [...states].map(([name, count]) => `${count.toLocaleString("en")} ${name}`);
  const ailing = ordered.filter(({ report }) => isAiling(report)).length;
  if (ailing) tally.push(`${ailing.toLocaleString("en")} of the closed in trouble`);
  const filtered = matches < views.size ? [`${matches.toLocaleString("en")} shown`] : [];
  setText(find("#summary"), [...tally, ...filtered].join("  ·  "));

  const none = "No breakers yet. One appears here when a worker first calls through it.";
  setText(find("#empty"), views.size ? "No breaker matches the filter." : none);
  find("#empty").hidden = matches > 0 || (views.size === 0 && link !== "live");

  // A tab in the background shows only its title.
  const open = ordered.filter(({ report }) => report.state?.endsWith("open")).length;
  const throttled = states.get("throttled");
  const troubles = [open && `${open} open`, throttled && `${throttled} throttled`];
  const news = link === "live" ? troubles : [link];
  document.title = [...news, find("#title").textContent, "fleetbreak"].filter(Boolean).join(" · ");
}

/** Countdowns stand still while the figures do. */
function tick() {
  const now = lastRead.storeTime + (link === "live" ? performance.now() - lastRead.pageTime : 0);
  for (const view of views.values()) {
    if (view.report.cause) view.tick(now);
  }
}

/** Follows a change of the filter, the order or the view. */
function choose() {
  const chosen = Object.entries(choices).filter(([name, { value }]) => value !== defaults[name]);
  const query = String(new URLSearchParams(chosen.map(([name, { value }]) => [name, value])));
  const page = location.origin + location.pathname;
  history.replaceState(null, "", page + (query && `?${query}`) + location.hash);

  for (const [name, view] of [...views]) {
    if (view instanceof (isTable() ? Row : Card)) continue;
    view.element.remove();
    views.delete(name);
    show(view.report);
  }
  for (const heading of headings) {
    const direction = heading.dataset.sort === "name" ? "ascending" : "descending";
    heading.ariaSort = heading.dataset.sort === choices.sort.value ? direction : null;
  }
  arrange();
  tick();
}

/** @type {Record<string, string>} */
const defaults = { filter: "", sort: "trouble", view: "cards" };
for (const [name, control] of Object.entries(choices)) {
  control.value = new URLSearchParams(location.search).get(name) ?? "";
  // A menu has no value if it was given one that is not among its options.
  control.value ||= defaults[name];
  control.addEventListener(control === filter ? "input" : "change", choose);
}
const headings = /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-sort]"));
for (const heading of headings) {
  heading.onclick = () => {
    choices.sort.value = heading.dataset.sort ?? "";
    choose();
  };
}
document.onkeydown = (event) => {
  if (event.key !== "/" || document.querySelector("input:focus, textarea:focus")) return;
  event.preventDefault();
  filter.focus();
};
choose();
setInterval(tick, TICK_MS);
connect();
