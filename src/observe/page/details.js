// One breaker in full: its last hour, its failures, its workers, its settings and its history.

/**
 * @typedef {{at: string, by: string, kind: string, until: string | null, reason: string | null,
 *   keys: string | null}} Action
 * @typedef {{host: string, pid: number, version: string, calls: number, failures: number,
 *   state: State, trouble: string | null}} FleetWorker
 *
 * @typedef {object} Details
 * @property {string} at
 * @property {Report & {settings: {key: string, value: string, origin: string}[]}} report
 * @property {{incidents: Incident[], actions: Action[]} | null} history
 * @property {Minute[] | null} traffic
 * @property {{listed: FleetWorker[], others: number} | null} workers
 */

const DETAILS_EVERY_MS = 3000;
/** @type {Record<string, string>} */
const ACTIONS = {
  force_open: "forced open",
  force_closed: "forced closed",
  release: "released",
  set_shadow: "set in shadow",
};

const details = /** @type {HTMLDialogElement} */ (find("#details"));
/** Ends the reading of the breaker that is shown. */
let reading = new AbortController();

/** @type {(name: string) => string} */
const linkTo = (name) => `#${encodeURIComponent(name)}`;

/** The URL's fragment names the breaker to show, so that it can be passed on. */
async function followLink() {
  reading.abort();
  const { signal } = (reading = new AbortController());
  const name = new URLSearchParams(`name=${location.hash.slice(1)}`).get("name");
  if (!name) return details.close();
  setText(find("h2 bdi", details), name);
  setText(find(".problem", details), "");
  find(".body", details).hidden = true;
  if (!details.open) details.showModal();
  while (!signal.aborted) {
    const problem = await readDetails(name, signal);
    if (!signal.aborted) setText(find(".problem", details), problem);
    await new Promise((resume) => setTimeout(resume, DETAILS_EVERY_MS));
  }
}

/** @type {(breaker: string, stop: AbortSignal) => Promise<string>} What went wrong, if anything. */
async function readDetails(breaker, stop) {
  const signal = AbortSignal.any([stop, AbortSignal.timeout(REQUEST_TIMEOUT_MS)]);
  try {
    const response = await fetch(`${BASE}details?${new URLSearchParams({ breaker })}`, { signal });
    if (!response.ok) return (await response.text()) || `error ${response.status}`;
    showDetails(await response.json());
    return "";
  } catch (error) {
    return `these figures may be old (${error})`;
  }
}

/** @type {(details: Details) => void} */
function showDetails({ at, report, history, traffic, workers }) {
  const body = find(".body", details);
  body.hidden = false;
  showState(body, report);
  setText(find(".status", body), stateName(statusOf(report)));
  setText(find(".cause", body), [whyOf(report), ...report.warnings].filter(Boolean).join("; "));
  showLimits(find(".limits", body), report);
  find(".act", body).onclick = () => askForOrder(report);
  find(".edit", body).onclick = () => askForOrder(report, "set");

  drawHour(body, traffic ?? [], history?.incidents ?? [], Date.parse(at));
  fill(".labels", report.failures.map(({ label, count }) => [label, compact(count)]));
  fill(".hosts", workers?.listed.map(workerCells) ?? []);
  setText(find(".others", body), workers?.others ? `and ${compact(workers.others)} more` : "");
  fill(".settings", report.settings.map(({ key, value, origin }) => [key, value, source(origin)]));
  setLines(find(".changes", body), liveLines(report));
  const entries = [
    ...(history?.incidents ?? []).map((it) => ({ at: it.began, cells: incidentCells(it, at) })),
    ...(history?.actions ?? []).map((it) => ({ at: it.at, cells: actionCells(it) })),
  ];
  entries.sort((a, b) => Date.parse(b.at) - Date.parse(a.at));
  fill(".history", entries.map(({ at, cells }) => [moment(at), ...cells]));
}

/**
 * Fills the table of a section. Its cells take their classes from its headings.
 * @type {(section: string, rows: string[][]) => void}
 */
function fill(section, rows) {
  const table = /** @type {HTMLTableElement} */ (find(`${section} table`, details));
  const [headings, body] = [table.rows[0].cells, table.tBodies[0]];
  table.hidden = rows.length === 0;
  while (body.rows.length > rows.length) body.deleteRow(-1);
  rows.forEach((texts, nth) => {
    const row = body.rows[nth] ?? body.insertRow();
    texts.forEach((text, column) => {
      const cell = row.cells[column] ?? row.insertCell();
      cell.className = headings[column].className;
      setText(cell, text);
    });
  });
}

/** @type {(origin: string) => string} */
const source = (origin) => (origin === "worker" ? "code or file" : origin);

/** @type {(worker: FleetWorker) => string[]} */
function workerCells({ host, pid, version, calls, failures, state, trouble }) {
  const figures = [compact(calls), compact(failures)];
  return [host, String(pid), version, ...figures, stateName(state), trouble ?? ""];
}

/** @type {(incident: Incident, now: string) => string[]} */
function incidentCells({ began, ended, cause, failure, failed, refused, lowest_share }, now) {
  const length = duration(Date.parse(ended ?? now) - Date.parse(began)) + (ended ? "" : " so far");
  const why = failure ? `${cause}; mostly ${failure}` : cause;
  return ["incident", length, compact(failed), compact(refused), percent(lowest_share), why];
}

/** @type {(action: Action) => string[]} */
function actionCells({ at, by, kind, until, reason, keys }) {
  const length = until ? duration(Date.parse(until) - Date.parse(at)) : "";
  const words = [keys?.replaceAll("\n", ", "), `by ${by}${reason ? `: ${reason}` : ""}`];
  return [ACTIONS[kind] ?? kind, length, "", "", "", words.filter(Boolean).join(" ")];
}

/** @type {(report: Report) => string[]} */
function liveLines({ live, shadow }) {
  const lines = live.map(({ keys, is_shadow, until, by, reason }) => {
    const terms = `${is_shadow ? "In shadow" : "Live"}${until ? ` until ${moment(until)}` : ""}`;
    return `${terms}, by ${by}${reason ? ` (${reason})` : ""}: ${keys.replaceAll("\n", ", ")}`;
  });
  if (!shadow) return lines;
  const refused = `${compact(shadow.refused)} of ${compact(shadow.calls)} calls`;
  const good = compact(shadow.refused_successes);
  return [...lines, `The shadow policy would have refused ${refused}, of which ${good} succeeded`];
}

addEventListener("hashchange", followLink);
find(".close", details).onclick = () => details.close();
details.onclose = () => {
  reading.abort();
  history.replaceState(null, "", location.origin + location.pathname + location.search);
};
followLink();
