// The charts of a breaker's last hour: a column for each minute, with incidents behind them.

/**
 * @typedef {{start: string, succeeded: number, failed: number, rejected: number,
 *   latency_ms: {p50: number, p99: number} | null}} Minute
 * @typedef {{began: string, ended: string | null, cause: string, failure: string | null,
 *   failed: number, refused: number, lowest_share: number}} Incident
 */

const MINUTE_MS = 60_000;
const MINUTES = 60;
/** An incident of a few seconds must still show. In minutes. */
const THINNEST_MARK = 0.2;

/** @type {(root: HTMLElement, traffic: Minute[], incidents: Incident[], now: number) => void} */
function drawHour(root, traffic, incidents, now) {
  const first = (Math.floor(now / MINUTE_MS) - MINUTES + 1) * MINUTE_MS;
  /** @type {(time: string | null) => number} */
  const place = (time) => ((time ? Date.parse(time) : now) - first) / MINUTE_MS;
  const byPlace = new Map(traffic.map((minute) => [place(minute.start), minute]));
  const minutes = Array.from({ length: MINUTES }, (_, nth) => byPlace.get(nth));

  /** @type {(kind: keyof Timeline) => number[]} */
  const counts = (kind) => minutes.map((minute) => minute?.[kind] ?? 0);
  const [succeeded, failed, rejected] = [counts("succeeded"), counts("failed"), counts("rejected")];
  const totals = drawBars(find(".traffic", root), { succeeded, failed, rejected });
  setText(find(".busiest", root), `up to ${compact(Math.max(...totals))} a minute`);

  const slowest = Math.max(...minutes.map((minute) => minute?.latency_ms?.p99 ?? 0));
  find(".latency", root).hidden = slowest === 0;
  setText(find(".slowest", root), `up to ${latency(slowest)}`);
  for (const key of /** @type {const} */ (["p50", "p99"])) {
    const steps = minutes.map((minute, nth) => {
      if (!minute?.latency_ms || slowest === 0) return "";
      const y = CHART_HEIGHT - (minute.latency_ms[key] / slowest) * (CHART_HEIGHT - 2);
      return `${minutes[nth - 1]?.latency_ms ? "L" : "M"}${nth} ${y}h1`;
    });
    find(`path.${key}`, root).setAttribute("d", steps.join(""));
  }

  const marks = incidents.filter(({ ended }) => place(ended) > 0).map(({ began, ended }) => {
    const from = Math.min(Math.max(0, place(began)), MINUTES - THINNEST_MARK);
    return `M${from} 0H${Math.max(place(ended), from + THINNEST_MARK)}V${CHART_HEIGHT}H${from}z`;
  });
  for (const path of root.querySelectorAll("path.incident")) path.setAttribute("d", marks.join(""));
  const ticks = [0, 15, 30, 45, 60].map((nth) => SHORT_CLOCK.format(first + nth * MINUTE_MS));
  setLines(find(".ticks", root), ticks);
}
