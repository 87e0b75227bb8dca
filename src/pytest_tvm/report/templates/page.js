// What the reader does changes the address, and `render` makes the page match the address.

const dialog = byId("case");
const filters = byId("filters");
const allDetails = [...document.querySelectorAll("template")];
const NO_CASE = { case: "", tvm: "" };
// By address: the element through which the reader went on from there.
const exits = new Map();
let appliedFilters = null;
let lastCase = null;

const placeOf = ({ place }) => (place ? byId(place) : null);

function caseOf({ case: id, tvm = "" }) {
  const named = allDetails.filter((details) => details.dataset.id === id);
  return named.find((details) => details.dataset.tvm === tvm) ?? named[0];
}

function go(exit, changes, kind) {
  exits.set(hashWith({}), exit);
  writeAddress(changes, kind);
  render();
}

function render() {
  const address = readAddress();
  renderFilters(address);
  const details = caseOf(address);
  renderCase(details);
  // A link from another night can name what has since been fixed or removed.
  const missing = (!details && address.case) || (!placeOf(address) && address.place);
  byId("missing").hidden = !missing;
  byId("missing-name").textContent = missing;
}

function renderFilters({ find = "", verdict = "", status = "", news = "" }) {
  const wanted = { find, verdict, status, news };
  // Opening a case must not cost the reader their place in the grid.
  if (JSON.stringify(wanted) === appliedFilters) return;
  appliedFilters = JSON.stringify(wanted);
  for (const menu of filters.querySelectorAll("select")) {
    const value = wanted[menu.name];
    // A link from another night can ask for a status that no case has now.
    if (![...menu.options].some((option) => option.value === value)) menu.add(new Option(value));
    menu.value = value;
  }
  filters.elements.find.value = find;
  filters.elements.news.checked = Boolean(news);
  filterGrid(wanted);
}

function renderCase(details) {
  if (!details) return dialog.close();
  const body = byId("case-body");
  body.replaceChildren(details.content.cloneNode(true));
  body.querySelector("h2").id = "case-title";
  lastCase = details.id.replace("case-", "");
  dialog.showModal();
  body.focus();
  dialog.scrollTop = 0;
}

function goToPlace() {
  const place = byId("missing").hidden ? placeOf(readAddress()) : byId("missing");
  if (place?.matches(".cause")) place.open = true;
  focusFirstOf([handleOf(place)], { preventScroll: true });
  place?.scrollIntoView();
}

// A section takes the focus only when it is sent there, so that Tab goes on from it.
function handleOf(place) {
  if (place?.matches(".cause")) return place.firstElementChild;
  if (place?.matches("section, main, #missing")) place.tabIndex = -1;
  return place;
}

// What is hidden, gone or behind the dialog refuses the focus.
function focusFirstOf(elements, options) {
  elements.find((each) => (each?.focus(options), each === document.activeElement));
}

// A case that a link opened has no exit to return to, but it has a button somewhere.
function restoreFocus(options) {
  const buttons = ["#grid ", ""].map((part) => `${part}[data-case="${lastCase}"]`);
  const place = placeOf(readAddress()) ?? document.querySelector("main");
  const ofCase = buttons.flatMap((selector) => [...document.querySelectorAll(selector)]);
  focusFirstOf([exits.get(hashWith({})), ...ofCase, handleOf(place)], options);
  if (!dialog.open) lastCase = null;
}

// In a large graph, the culprit would often start out of sight.
function centreCulprit(cause) {
  const culprit = cause.querySelector(".culprit");
  if (!culprit) return;
  const picture = culprit.closest(".scroll");
  const [inner, outer] = [culprit, picture].map((element) => element.getBoundingClientRect());
  picture.scrollBy(
    (inner.left + inner.right - outer.left - outer.right) / 2,
    (inner.top + inner.bottom - outer.top - outer.bottom) / 2,
  );
}

// A stale green page must not pass for last night's.
function showAge(time) {
  const days = Math.floor((Date.now() - Date.parse(time.dateTime)) / 86_400_000);
  if (days >= 1) time.textContent = `${days} ${days === 1 ? "day" : "days"} old`;
}

filters.addEventListener("input", ({ target }) => {
  const value = target.type === "checkbox" && !target.checked ? "" : target.value;
  const kind = target.name === "find" ? "typing" : "";
  go(target, { ...NO_CASE, [target.name]: value, place: "models" }, kind);
});
filters.addEventListener("submit", (event) => event.preventDefault());
filters.addEventListener("reset", () => {
  go(byId("find"), { find: "", verdict: "", status: "", news: "" });
  byId("find").focus();
});

// Esc, Close or a click outside. When `render` closes it, the address names no case to show.
dialog.addEventListener("close", () => {
  if (dialog.open || !caseOf(readAddress())) return;
  if (history.state?.kind === "case") return history.back();
  history.replaceState({}, "", hashWith(NO_CASE));
  restoreFocus();
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || dialog.open || event.target === byId("find")) return;
  event.preventDefault();
  byId("find").focus();
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-case]");
  const link = event.target.closest("a[href^='#']");
  if (button) {
    const { id, tvm } = detailsOf(button).dataset;
    go(button, { case: id, tvm }, "case");
  } else if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault(); // the browser's own jump would drop the filters
    go(link, { ...NO_CASE, place: link.hash.slice(1) });
    goToPlace();
  }
});

window.addEventListener("popstate", () => {
  render();
  // A pasted address has no state. On Back and Forward, the browser restores the scrolling.
  const settle = history.state ? () => restoreFocus({ preventScroll: true }) : goToPlace;
  history.replaceState(history.state ?? {}, "");
  setTimeout(settle); // after the browser's own jump, which moves the focus
});

for (const cause of document.querySelectorAll(".cause")) {
  cause.addEventListener("toggle", () => centreCulprit(cause));
  if (cause.open) centreCulprit(cause);
}
document.querySelectorAll("time").forEach(showAge);
history.replaceState(history.state ?? {}, "");
render();
// Any sooner, and the browser's own jump to the place would take the focus away.
window.addEventListener("load", () => {
  goToPlace();
  byId("case-body").focus();
});
