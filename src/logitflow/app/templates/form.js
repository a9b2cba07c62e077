// The form's behaviour. The server renders each result, and escapes the users' text in it.

const DEBOUNCE_MS = 250; // so that typing 88 does not first show an error for 8
const POLL_INTERVAL_MS = 5000;
const DOWNLOAD_URL_LIFETIME_MS = 60_000;
const STORAGE_KEY = `logitflow:${location.pathname}`;

const findElement = (selector, root = document) => root.querySelector(selector);
const parseHtml = (text) => new DOMParser().parseFromString(text, "text/html");
const getSettings = () => findElement("main").dataset;
const getFields = () => [...document.querySelectorAll(".field")];
const getFeature = (field) => JSON.parse(field.dataset.feature);
const getControl = (field) => findElement("input, select", field);

let debounceTimer;
let latestRequestId = 0; // the response to an earlier request is discarded
let needsRetry = false; // the last request failed, and not because of the case

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Returns undefined if the field is empty, and null if it is marked as not measured.
function readValue(field) {
  const control = getControl(field);
  if (findElement(":checked[type=checkbox]", field)) return null;
  if (!control.value.trim()) return undefined;
  return control.matches("select") ? JSON.parse(control.value) : control.value;
}

function readEntries() {
  const entries = getFields().map((field) => [getFeature(field), readValue(field)]);
  return entries.filter(([, value]) => value !== undefined);
}

function fillForm(entries) {
  const values = new Map(entries);
  for (const field of getFields().filter((field) => values.has(getFeature(field)))) {
    const [control, value] = [getControl(field), values.get(getFeature(field))];
    if (control.matches("select")) {
      control.selectedIndex = [...control.options].findIndex((option) => option.value && JSON.parse(option.value) === value);
    } else {
      control.value = value ?? "";
      findElement("[type=checkbox]", field).checked = value === null;
    }
    field.closest("details")?.setAttribute("open", "");
  }
}

// The tab keeps the case until it is closed or signed out, unless the browser denies storage.
function accessStorage(callback) {
  try {
    return callback(sessionStorage);
  } catch {
    return null;
  }
}

async function postRequest(url, body) {
  const response = await fetch(url, { method: "POST", body }).catch(() => {
    throw new Error("The app cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) throw new Error("You are signed out. Reload the page.");
  const content = await response.json().catch(() => ({}));
  throw new Error(content.error ?? `The app returned status ${response.status}.`);
}

function schedulePrediction() {
  for (const checkbox of document.querySelectorAll(".field [type=checkbox]")) {
    getControl(checkbox.closest(".field")).disabled = checkbox.checked;
  }
  accessStorage((storage) => storage.setItem(STORAGE_KEY, JSON.stringify(readEntries())));
  findElement("#result").ariaBusy = "true";
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(requestPrediction, DEBOUNCE_MS, ++latestRequestId);
}

async function requestPrediction(requestId) {
  const entries = readEntries();
  needsRetry = false;
  if (entries.every(([, value]) => value === null)) return renderResult("empty");
  try {
    const body = JSON.stringify({ cases: [Object.fromEntries(entries)] });
    const result = await (await postRequest(getSettings().caseUrl, body)).json();
    if (requestId !== latestRequestId) return;
    if (result.version !== getSettings().version) return await reloadForm();
    renderResult(result.html ? "scored" : "failed", result);
  } catch (error) {
    if (requestId !== latestRequestId) return;
    needsRetry = true;
    renderResult("failed", { notes: [error.message] });
  }
}

function renderResult(state, { notes = [], fields = [], html = "" } = {}) {
  const parts = parseHtml(html ?? "");
  for (const slot of document.querySelectorAll("[data-slot]")) {
    slot.replaceChildren(...(findElement(`[data-slot=${slot.dataset.slot}]`, parts)?.childNodes ?? []));
  }
  findElement("#result").dataset.state = state;
  findElement("#result").ariaBusy = "false";
  findElement("#failure").textContent = state === "failed" ? notes.join("\n") : "";
  for (const field of getFields()) {
    const flag = fields.find(({ feature }) => feature === getFeature(field));
    findElement(".error", field).textContent = flag?.note ?? "";
    getControl(field).ariaInvalid = String(flag?.code === "invalid_value");
  }
}

// Another version may have other fields, so this fetches the page and copies the entered values.
async function reloadForm() {
  const response = await fetch(location.pathname);
  const newDocument = parseHtml(await response.text());
  if (!findElement("#case", newDocument)) throw new Error("Another version is live. Reload the page.");
  const entries = readEntries();
  const focusedFeature = document.activeElement.closest(".field")?.dataset.feature;
  const wasExpanded = findElement("details")?.open;
  findElement("#file-status", newDocument).replaceWith(findElement("#file-status"));
  for (const selector of ["#dataset-bar", "main"]) {
    findElement(selector).replaceWith(findElement(selector, newDocument));
  }
  if (wasExpanded) findElement("details")?.setAttribute("open", "");
  fillForm(entries);
  const focusedField = getFields().find((field) => field.dataset.feature === focusedFeature);
  if (focusedField) getControl(focusedField).focus();
  schedulePrediction();
}

async function pollState() {
  if (document.hidden) return;
  const response = await fetch(location.pathname, { method: "HEAD" });
  const state = response.headers.get("Logitflow-State");
  if (state && state !== getSettings().state) await reloadForm();
  else if (needsRetry) schedulePrediction();
}

// Returns the tone and the text of the file's result.
async function scoreFile(file) {
  const maxBytes = Number(getSettings().maxRequestBytes);
  if (file.size > maxBytes) throw new Error(`It is over the limit of ${maxBytes / 2 ** 20} MiB.`);
  const response = await postRequest(getSettings().fileUrl, file);
  const getHeader = (name) => response.headers.get(`Logitflow-${name}`);
  const [rowCount, unscoredCount, outOfRangeCount] = ["Rows", "Unscored", "Outside"].map(getHeader).map(Number);
  if (!rowCount) throw new Error("It has a header and no rows, so there is nothing to score.");
  const extension = response.headers.get("Content-Disposition").split(".").pop();
  const fileName = `${file.name.replace(/\.[^.]*$/, "")}-scores.${extension}`;
  const url = URL.createObjectURL(await response.blob());
  createElement("a", { href: url, download: fileName }).click();
  setTimeout(URL.revokeObjectURL, DOWNLOAD_URL_LIFETIME_MS, url);
  const sentences = [
    `Scored ${rowCount - unscoredCount} of ${rowCount} ${rowCount === 1 ? "row" : "rows"}, in ${fileName}.`,
    unscoredCount && "The column “notes” says why the others were not.",
    outOfRangeCount && `In ${outOfRangeCount} of them, a value is outside the training range.`,
    decodeURIComponent(getHeader("Remarks")),
  ];
  return [unscoredCount || outOfRangeCount ? "warning" : "success", sentences.filter(Boolean).join(" ")];
}

// Each file has its own entry, and the latest files' entries come first.
async function scoreFiles(files) {
  const entries = files.map(({ name }) =>
    createElement("div", { className: "banner neutral" }, createElement("strong", {}, name), createElement("p", {}, "Scoring…")),
  );
  findElement("#file-status").prepend(...entries);
  for (const [index, file] of files.entries()) {
    const [tone, text] = await scoreFile(file).catch((error) => ["danger", error.message]);
    entries[index].className = `banner ${tone}`;
    entries[index].lastChild.textContent = text;
    entries[index].scrollIntoView({ block: "nearest" });
  }
}

const pollQuietly = () => pollState().catch(() => {}); // the next prediction reports an outage

addEventListener("input", ({ target }) => {
  if (target.id !== "file") return schedulePrediction();
  scoreFiles([...target.files]).then(() => (target.value = ""));
});
addEventListener("reset", () => setTimeout(schedulePrediction));
addEventListener("submit", (event) => event.target.id === "case" && event.preventDefault());
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  scoreFiles([...event.dataTransfer.files]);
});
addEventListener("online", pollQuietly);
setInterval(pollQuietly, POLL_INTERVAL_MS);
fillForm(accessStorage((storage) => JSON.parse(storage.getItem(STORAGE_KEY))) ?? []);
schedulePrediction();
