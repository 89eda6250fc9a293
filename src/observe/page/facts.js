// What a card and a row both say of a breaker.

/** @type {(report: Report) => boolean} */
const isFailing = (report) => statusOf(report) === "closed" && report.failure_rate >= 0.05;

/**
 * Whether it has trouble that its state does not show.
 * @type {(report: Report) => boolean}
 */
const isAiling = (report) => statusOf(report) === "closed" && report.trouble > 0;

/** @type {(report: Report) => string} */
function whyOf(report) {
  const { error, cause, throttling, counts, calls } = report;
  const failures = `${compact(counts.failed)} of ${compact(calls)} calls failed`;
  return error ?? cause?.why ?? throttling?.why ?? (isFailing(report) ? failures : "");
}

/**
 * What helps to understand it, but is no trouble in itself.
 * @type {(report: Report) => string[]}
 */
function notesOf({ main_failure, live }) {
  const changes = live.map(({ keys, is_shadow }) => `${is_shadow ? "in shadow" : "live"}: ${keys}`);
  return [...(main_failure ? [`mostly ${main_failure}`] : []), ...changes];
}

/** @type {(report: Report) => string[]} */
const limitLines = ({ limits }) =>
  limits.map(({ why, waiting }) => `using ${why}${waiting ? `, ${compact(waiting)} waiting` : ""}`);

/** @type {(list: HTMLElement, report: Report) => void} */
function showLimits(list, report) {
  setLines(list, limitLines(report));
  report.limits.forEach(({ used, limit }, nth) => {
    const item = /** @type {HTMLElement} */ (list.children[nth]);
    item.style.setProperty("--used", `${(100 * used) / limit}%`);
  });
}

/**
 * What the filter searches.
 * @type {(report: Report) => string}
 */
function wordsOf(report) {
  const words = [report.name, stateName(statusOf(report)), whyOf(report)];
  return [...words, ...report.warnings, ...notesOf(report)].join(" ").toLowerCase();
}

/** @type {(view: Card | Row) => void} */
function setUp(view) {
  const { name } = view.report;
  setText(find(".name", view.element), name);
  find("a", view.element).setAttribute("href", linkTo(name));
  const button = find(".override", view.element);
  button.ariaLabel = `Override ${name}`;
  button.onclick = () => askForOrder(view.report);
}

/** @type {(element: HTMLElement, report: Report) => void} */
function showState(element, report) {
  const state = statusOf(report);
  element.dataset.state = state ?? "unreadable";
  element.classList.toggle("failing", isFailing(report));
  element.classList.toggle("troubled", isAiling(report));
}

/** @type {(element: HTMLElement, report: Report) => void} */
function showFacts(element, report) {
  showState(element, report);
  const facts = {
    state: stateName(statusOf(report)),
    calls: compact(report.calls),
    failures: report.calls > 0 ? percent(report.failure_rate) : "–",
    rejections: compact(report.refused),
    p50: latency(report.latency_ms?.p50),
    p99: latency(report.latency_ms?.p99),
    workers: compact(report.workers),
  };
  for (const [name, text] of Object.entries(facts)) setText(find(`.${name}`, element), text);
}

/** @type {(report: Report, now: number) => string} */
function countdown({ state, until }, now) {
  // Rounded up, so that it reaches zero when the time does.
  const left = until && duration(Date.parse(until) - now + 999);
  switch (state) {
    case "open":
      return `Next probe in ${left}`;
    case "half_open":
      return "Probe due";
    case "forced_open":
    case "forced_closed":
      return left ? `Ends in ${left}` : "Until released";
    default:
      return "";
  }
}
