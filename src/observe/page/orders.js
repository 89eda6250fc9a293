// The dialog for orders. The token stays in its field: it is never stored or put in a URL.

/** The dashboard's own path, wherever it is mounted. */
const BASE = location.origin + location.pathname.replace(/\/?$/, "/");
const REQUEST_TIMEOUT_MS = 10_000;

const dialog = /** @type {HTMLDialogElement} */ (find("#order"));
const form = /** @type {HTMLFormElement} */ (find("form", dialog));
const submit = /** @type {HTMLButtonElement} */ (find("[type=submit]", form));
let orderedBreaker = "";

/** @type {(name: string) => HTMLInputElement} */
const field = (name) => /** @type {HTMLInputElement} */ (form.elements.namedItem(name));

/** @type {(report: Report, order?: string) => void} */
function askForOrder({ name, state }, order) {
  orderedBreaker = name;
  setText(find("bdi", form), name);
  setText(find(".problem", form), "");
  field("order").value = order ?? (state?.startsWith("forced") ? "release" : "open");
  field("for").value = field("for").defaultValue;
  field("reason").value = field("keys").value = "";
  field("replace").checked = field("shadow").checked = false;
  offerTerms();
  dialog.showModal();
  find(order === "set" ? "textarea" : ":checked", form).focus();
}

/** Each term says in the markup which orders have it. */
function offerTerms() {
  for (const term of form.querySelectorAll("[data-orders]")) {
    const applies = term.getAttribute("data-orders")?.split(" ").includes(field("order").value);
    term.toggleAttribute("hidden", !applies);
    term.querySelectorAll("input, textarea").forEach((it) => it.toggleAttribute("disabled", !applies));
  }
}

/** @returns {Promise<string>} What went wrong, if anything. */
async function sendOrder() {
  const { token, ...fields } = Object.fromEntries(new FormData(form));
  const given = Object.entries(fields)
    .filter(([, value]) => value !== "")
    .map(([name, value]) => [name, field(name).type === "checkbox" || value]);
  try {
    const response = await fetch(`${BASE}orders`, {
      method: "POST",
      headers: { "content-type": "application/json", authorization: `Bearer ${token}` },
      body: JSON.stringify({ breaker: orderedBreaker, ...Object.fromEntries(given) }),
      signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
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
