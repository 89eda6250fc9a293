// The scripts in this folder are served as one module, in the order given in routes.rs.
// This one turns figures into words, and words into text nodes. Nothing ever becomes markup.

/**
 * @typedef {"closed" | "open" | "half_open" | "forced_open" | "forced_closed"} State
 * @typedef {{at: string, state: State, why: string}} Transition
 * @typedef {{succeeded: number[], failed: number[], rejected: number[]}} Timeline
 * @typedef {{keys: string, is_shadow: boolean, until: string | null, by: string,
 *   reason: string | null}} LiveChange
 *
 * @typedef {object} Report The part of `observe::Report` that the page uses.
 * @property {string} name
 * @property {State | null} state
 * @property {number} trouble
 * @property {Transition | null} cause
 * @property {{share: number, why: string} | null} throttling
 * @property {{limit: number, used: number, waiting: number, why: string}[]} limits
 * @property {string[]} warnings
 * @property {string | null} until
 * @property {number} window_ms
 * @property {number} calls
 * @property {number} failure_rate
 * @property {number} refused
 * @property {{failed: number}} counts
 * @property {Timeline} timeline
 * @property {{p50: number, p99: number} | null} latency_ms
 * @property {number} workers
 * @property {Transition[]} transitions
 * @property {{shadow: boolean} | null} policy
 * @property {{label: string, count: number}[]} failures
 * @property {string | null} main_failure
 * @property {LiveChange[]} live
 * @property {{calls: number, refused: number, refused_successes: number} | null} shadow
 * @property {string | null} error
 */

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const SHORT_CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "short" });
const CALENDAR = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });

/** @type {(count: number) => string} */
const compact = (count) => COMPACT.format(count).replace("K", "k");

/**
 * The state, except that a closed circuit which turns calls away must not look well.
 * @type {(report: Report) => State | "throttled" | null}
 */
const statusOf = ({ state, throttling }) => (throttling ? "throttled" : state);

/** @type {(state: State | "throttled" | null) => string} */
const stateName = (state) =>
  state === "half_open" ? "half-open" : (state?.replace("_", " ") ?? "unreadable");

/** @type {(rate: number) => string} */
const percent = (rate) => (rate > 0 && rate < 0.01 ? "<1%" : `${Math.floor(rate * 100 + 1e-9)}%`);

/** @type {(ms: number | undefined) => string} */
function latency(ms) {
  if (ms === undefined) return "–";
  return ms < 999.5 ? `${ms.toFixed(ms < 9.95 ? 1 : 0)}ms` : `${(ms / 1000).toFixed(1)}s`;
}

/**
 * The local time, with its date unless that is today's.
 * @type {(time: string | number) => string}
 */
function moment(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return (isToday ? "" : `${CALENDAR.format(date)} `) + CLOCK.format(date);
}

/**
 * The two largest units, such as "4m 10s".
 * @type {(ms: number) => string}
 */
function duration(ms) {
  const s = Math.max(0, Math.floor(ms / 1000));
  const amounts = [s / 86400, (s / 3600) % 24, (s / 60) % 60, s % 60].map(Math.floor);
  const largest = amounts.findIndex((amount) => amount > 0);
  const parts = amounts.map((amount, unit) => (amount > 0 ? amount + "dhms"[unit] : ""));
  return largest < 0 ? "0s" : parts.slice(largest, largest + 2).join(" ").trim();
}

/**
 * An element that the page's markup is known to have.
 * @type {(selector: string, root?: ParentNode) => HTMLElement}
 */
const find = (selector, root = document) =>
  /** @type {HTMLElement} */ (root.querySelector(selector));

/** @type {(template: string) => HTMLElement} */
function copyOf(template) {
  const { content } = /** @type {HTMLTemplateElement} */ (find(template));
  return document.importNode(find("*", content), true);
}

/**
 * Leaves equal text alone, which spares a layout and keeps the reader's selection.
 * @type {(element: Element, text: string) => void}
 */
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Gives a list one item for each text.
 * @type {(list: Element, texts: string[]) => void}
 */
function setLines(list, texts) {
  while (list.children.length > texts.length) list.lastElementChild?.remove();
  texts.forEach((text, place) => {
    setText(list.children[place] ?? list.appendChild(document.createElement("li")), text);
  });
}
