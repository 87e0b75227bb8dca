// What the reader does changes the address, and `render` makes the page match the address.

const dialog = byId("case");
const filters = byId("filters");
const allDetails = [...document.querySelectorAll("template")];
const NO_CASE = { case: "", tvm: "" };
let appliedFilters = null;

const placeOf = ({ place }) => (place ? byId(place) : null);

function caseOf({ case: id, tvm = "" }) {
  const named = allDetails.filter((details) => details.dataset.id === id);
  return named.find((details) => details.dataset.tvm === tvm) ?? named[0];
}

function go(changes, isTyping = false) {
  writeAddress(changes, isTyping);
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
  dialog.showModal();
  body.scrollTop = 0;
}

function scrollToPlace() {
  const place = byId("missing").hidden ? placeOf(readAddress()) : byId("missing");
  if (place?.matches(".cause")) {
    place.open = true;
    place.firstElementChild.focus();
  }
  place?.scrollIntoView();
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
  go({ ...NO_CASE, [target.name]: value, place: "models" }, target.name === "find");
});
filters.addEventListener("submit", (event) => event.preventDefault());

// Esc, Close or a click outside. When `render` closes it, the address names no case to show.
dialog.addEventListener("close", () => {
  if (!dialog.open && caseOf(readAddress())) go(NO_CASE);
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
    go({ case: id, tvm });
  } else if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault(); // the browser's own jump would drop the filters
    go({ ...NO_CASE, place: link.hash.slice(1) });
    scrollToPlace();
  }
});

window.addEventListener("popstate", () => {
  render();
  // A pasted address has no state. On Back and Forward, the browser restores the scrolling.
  if (!history.state) scrollToPlace();
});

for (const cause of document.querySelectorAll(".cause")) {
  cause.addEventListener("toggle", () => centreCulprit(cause));
  if (cause.open) centreCulprit(cause);
}
document.querySelectorAll("time").forEach(showAge);
render();
// Any sooner, and the browser's own jump to the place would take the focus away.
window.addEventListener("load", scrollToPlace);
