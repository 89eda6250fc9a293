// The override dialog. The token stays in its field: it is never stored or put in a URL.

/** The dashboard's own path, wherever it is mounted. */
const BASE = location.origin + location.pathname.replace(/\/?$/, "/");
const ORDER_TIMEOUT_MS = 10_000;

const dialog = /** @type {HTMLDialogElement} */ (find("#order"));
const form = /** @type {HTMLFormElement} */ (find("form", dialog));
const submit = /** @type {HTMLButtonElement} */ (find("[type=submit]", form));
let orderedBreaker = "";

/** @type {(name: string) => HTMLInputElement} */
const field = (name) => /** @type {HTMLInputElement} */ (form.elements.namedItem(name));

/** @type {(report: Report) => void} */
function askForOrder({ name, state }) {
  orderedBreaker = name;
  setText(find("bdi", form), name);
  setText(find(".problem", form), "");
  field("order").value = state?.startsWith("forced") ? "release" : "open";
  field("for").value = field("for").defaultValue;
  field("reason").value = "";
  offerTerms();
  dialog.showModal();
}

/** Only an override has a length and a reason. */
function offerTerms() {
  const isOverride = ["open", "close"].includes(field("order").value);
  field("for").disabled = field("reason").disabled = !isOverride;
}

/** @returns {Promise<string>} What went wrong, if anything. */
async function sendOrder() {
  const { token, ...fields } = Object.fromEntries(new FormData(form));
  const given = Object.entries(fields).filter(([, value]) => value !== "");
  try {
    const response = await fetch(`${BASE}orders`, {
      method: "POST",
      headers: { "content-type": "application/json", authorization: `Bearer ${token}` },
      body: JSON.stringify({ breaker: orderedBreaker, ...Object.fromEntries(given) }),
      signal: AbortSignal.timeout(ORDER_TIMEOUT_MS),
    });
    return response.ok ? "" : (await response.text()) || `error ${response.status}`;
  } catch (error) {
    return `no answer, so the order may not have taken effect (${error})`;
  }
}

form.onchange = offerTerms;
find("[type=button]", form).onclick = () => dialog.close();
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  submit.disabled = true;
  const problem = await sendOrder();
  submit.disabled = false;
  setText(find(".problem", form), problem);
  if (!problem) dialog.close();
});
