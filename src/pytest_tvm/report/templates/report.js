"use strict";

const byId = (id) => document.getElementById(id);
const grid = byId("grid");
const dialog = byId("case");
const pageSize = Number(grid.dataset.page);
const rows = [...grid.tBodies[0].rows].map((element) => ({
  element,
  chips: [...element.querySelectorAll("button")],
}));
const total = rows.reduce((sum, row) => sum + row.chips.length, 0);
const searchTexts = new Map();
let rowLimit = pageSize;
let tabStop = null;

const detailsOf = (button) => byId(`case-${button.dataset.case}`).content;
const shownChips = (element) => [...element.querySelectorAll("button:not([hidden])")];

function searchText(chip) {
  if (!searchTexts.has(chip)) {
    const parts = [...detailsOf(chip).querySelectorAll(".find")];
    searchTexts.set(chip, parts.map((part) => part.textContent).join("\n").toLowerCase());
  }
  return searchTexts.get(chip);
}

function applyFilters() {
  const words = byId("find").value.toLowerCase().split(/\s+/).filter(Boolean);
  const status = byId("status").value;
  const newsOnly = byId("news-only").checked;
  const hasStatus = (chip) =>
    status === "red" ? chip.matches(".fault, .error") : chip.dataset.status === status;
  const usedColumns = new Set([0]);
  let cases = 0;
  let models = 0;
  for (const { element, chips } of rows) {
    const before = cases;
    for (const chip of chips) {
      const matches =
        (!status || hasStatus(chip)) &&
        (!newsOnly || chip.classList.contains("news")) &&
        words.every((word) => searchText(chip).includes(word));
      chip.toggleAttribute("hidden", !matches);
      if (!matches) continue;
      cases++;
      usedColumns.add(chip.parentElement.cellIndex);
    }
    element.toggleAttribute("hidden", cases === before || ++models > rowLimit);
  }
  // Otherwise the matches in a wide grid could all be out of sight.
  for (const cell of grid.querySelectorAll("tr:not([hidden]) > *")) {
    cell.toggleAttribute("hidden", !usedColumns.has(cell.cellIndex));
  }
  const number = (value) => value.toLocaleString("en");
  byId("matches").value =
    `${number(cases)} of ${number(total)} cases` +
    (models > rowLimit ? `; showing ${number(rowLimit)} of ${number(models)} models` : "");
  byId("more").hidden = models <= rowLimit;
  setTabStop(grid.querySelector("tr:not([hidden]) button:not([hidden])"));
}

// The grid is one stop for the Tab key, however many cases it has.
function setTabStop(chip) {
  if (tabStop) tabStop.tabIndex = -1;
  tabStop = chip;
  if (chip) chip.tabIndex = 0;
}

function neighbour(chip, key) {
  const row = chip.closest("tr");
  const inRow = shownChips(row);
  if (key === "ArrowLeft") return inRow[inRow.indexOf(chip) - 1];
  if (key === "ArrowRight") return inRow[inRow.indexOf(chip) + 1];
  if (key === "Home") return inRow[0];
  if (key === "End") return inRow.at(-1);
  const shownRows = rows.map(({ element }) => element).filter((element) => !element.hidden);
  const next = shownRows[shownRows.indexOf(row) + (key === "ArrowDown" ? 1 : -1)];
  if (!next) return undefined;
  const column = (button) => button.closest("td").cellIndex;
  const distance = (button) => Math.abs(column(button) - column(chip));
  return shownChips(next).sort((a, b) => distance(a) - distance(b))[0];
}

function showCase(button) {
  const body = byId("case-body");
  body.replaceChildren(detailsOf(button).cloneNode(true));
  body.querySelector("h2").id = "case-title";
  dialog.showModal();
}

function openCause(hash) {
  const cause = byId(hash.slice(1));
  if (!cause?.matches(".cause")) return;
  dialog.close();
  cause.open = true;
  cause.scrollIntoView();
  cause.firstElementChild.focus();
}

// In a large graph, the culprit would often start out of sight.
function centreCulprit(cause) {
  const culprit = cause.querySelector(".culprit");
  if (!culprit) return;
  const frame = culprit.closest(".scroll");
  const [inner, outer] = [culprit, frame].map((element) => element.getBoundingClientRect());
  frame.scrollBy(
    (inner.left + inner.right - outer.left - outer.right) / 2,
    (inner.top + inner.bottom - outer.top - outer.bottom) / 2,
  );
}

for (const cause of document.querySelectorAll(".cause")) {
  cause.addEventListener("toggle", () => centreCulprit(cause));
  if (cause.open) centreCulprit(cause);
}

document.querySelector(".filters").addEventListener("input", () => {
  rowLimit = pageSize;
  applyFilters();
});

byId("more").addEventListener("click", () => {
  const firstNew = rowLimit;
  rowLimit += pageSize;
  applyFilters();
  shownChips(grid.querySelectorAll("tbody tr:not([hidden])")[firstNew])[0].focus();
});

grid.addEventListener("focusin", (event) => setTabStop(event.target));

grid.addEventListener("keydown", (event) => {
  if (event.altKey || event.metaKey || !/^(Arrow|Home$|End$)/.test(event.key)) return;
  event.preventDefault();
  neighbour(event.target, event.key)?.focus();
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || dialog.open || event.target === byId("find")) return;
  event.preventDefault();
  byId("find").focus();
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-case]");
  const link = event.target.closest("a[href^='#cause-']");
  if (button) showCase(button);
  else if (event.target === dialog) dialog.close(); // a click on the backdrop
  else if (link) {
    event.preventDefault(); // the browser's own jump would take the focus away again
    location.hash = link.hash;
    openCause(link.hash);
  }
});

window.addEventListener("hashchange", () => openCause(location.hash));
applyFilters();
openCause(location.hash);
