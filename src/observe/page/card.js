// One breaker's card.

class Card {
  element = copyOf("#card");
  #listed = "";

  /** @param {Report} report */
  constructor(report) {
    this.report = report;
    setUp(this);
  }

  /** @param {Report} report */
  show(report) {
    this.report = report;
    const { cause, throttling } = report;
    showFacts(this.element, report);
    this.#set(".why", whyOf(report));
    setLines(find(".warnings", this.element), report.warnings);
    showLimits(find(".limits", this.element), report);
    setLines(find(".notes", this.element), notesOf(report));
    const share = /** @type {HTMLMeterElement} */ (find(".share", this.element));
    share.hidden = !throttling;
    share.value = throttling?.share ?? 1;
    find(".shadow", this.element).hidden = !report.policy?.shadow;
    this.#drawChart();
    this.#listTransitions();
    if (!cause) this.tick(NaN);
  }

  /** @param {number} now The store's time. */
  tick(now) {
    const { cause } = this.report;
    this.#set(".countdown", countdown(this.report, now));
    const age = cause ? duration(now - Date.parse(cause.at)) : "";
    this.#set(".since", cause ? `since ${moment(cause.at)}, ${age} ago` : "");
  }

  #drawChart() {
    const { timeline, window_ms } = this.report;
    const totals = drawBars(find(".chart", this.element), timeline);

    // The last slice is still filling.
    const whole = totals.slice(0, -1);
    const seconds = (window_ms / 1000) * (whole.length / totals.length);
    const rate = whole.reduce((sum, count) => sum + count, 0) / seconds;
    const traffic = rate >= 1 ? `${compact(Math.round(rate))}/s` : "<1/s";
    const length = window_ms % 1000 ? `${window_ms}ms` : duration(window_ms);
    this.#set(".window", `last ${length}`);
    this.#set(".rate", totals.some(Boolean) ? traffic : "idle");
  }

  #listTransitions() {
    // At midnight the same times need their dates.
    const listed = JSON.stringify(this.report.transitions) + new Date().getDate();
    if (listed === this.#listed) return;
    this.#listed = listed;
    const rows = this.report.transitions.map(({ at, state, why }) => {
      const row = copyOf("#transition");
      row.title = `${new Date(at).toLocaleString()}: ${why}`;
      setText(find("time", row), moment(at));
      setText(find("b", row), stateName(state));
      setText(find("bdi", row), why);
      return row;
    });
    find(".transitions", this.element).replaceChildren(...rows.reverse());
  }

  /**
   * @param {string} selector
   * @param {string} text
   */
  #set(selector, text) {
    setText(find(selector, this.element), text);
  }
}
