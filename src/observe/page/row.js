// One breaker's row in the table, which is the view for fleets that have many.

class Row {
  element = copyOf("#row");

  /** @param {Report} report */
  constructor(report) {
    this.report = report;
    setUp(this);
  }

  /** @param {Report} report */
  show(report) {
    this.report = report;
    showFacts(this.element, report);
    const parts = [whyOf(report), report.warnings, limitLines(report), notesOf(report)];
    const why = parts.flat().filter(Boolean).join("; ");
    const cell = find(".why", this.element);
    setText(cell, why);
    cell.title = why;
    if (!report.cause) this.tick(NaN);
  }

  /** @param {number} now The store's time. */
  tick(now) {
    setText(find(".countdown", this.element), countdown(this.report, now));
  }
}
