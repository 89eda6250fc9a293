// Stacked bars. Each kind of call has its own place, and rejections their own texture.

/** As in each chart's `viewBox`, where a bar and its gap are 1 wide. */
const CHART_HEIGHT = 40;
/** So that one failure among thousands of calls still shows. */
const THINNEST_BAR = 1.5;

/** @type {(chart: HTMLElement, timeline: Timeline) => number[]} Each bar's total. */
function drawBars(chart, timeline) {
  const { succeeded, failed, rejected } = timeline;
  const totals = succeeded.map((count, slice) => count + failed[slice] + rejected[slice]);
  const scale = (CHART_HEIGHT - 2 * THINNEST_BAR) / Math.max(1, ...totals);
  const tops = totals.map(() => CHART_HEIGHT);
  for (const kind of /** @type {const} */ (["failed", "succeeded", "rejected"])) {
    const bars = timeline[kind].map((count, slice) => {
      if (count === 0) return "";
      const height = Math.max(THINNEST_BAR, count * scale);
      tops[slice] -= height;
      return `M${slice + 0.05} ${tops[slice]}h0.9v${height}h-0.9z`;
    });
    find(`path.${kind}`, chart).setAttribute("d", bars.join(""));
  }
  chart.ariaLabel = `Oldest first. Succeeded: ${succeeded}. Failed: ${failed}. Rejected: ${rejected}.`;
  return totals;
}
