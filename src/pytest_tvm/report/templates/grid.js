// The grid: filtering it, showing it a page at a time, and moving in it by keyboard.

const byId = (id) => document.getElementById(id);
const detailsOf = (button) => byId(`case-${button.dataset.case}`);

const grid = byId("grid");
const frame = grid.parentElement;
const headings = grid.tHead.rows[0].cells;
const pageSize = Number(grid.dataset.page);
const rows = [...grid.tBodies[0].rows].map((element) => ({
  element,
  chips: [...element.querySelectorAll("button")],
}));
const searchTexts = new Map();
let matchingRows = [];
let usedColumns = new Set();
let rowLimit = pageSize;
let tabStop = null;

const columnOf = (chip) => chip.parentElement.cellIndex;
const shownChips = (row) => [...row.querySelectorAll("td:not([hidden]) button")];

// All that the grid says about a case, and the marked parts of its details.
function searchText(chip) {
  if (!searchTexts.has(chip)) {
    const parts = [
      chip,
      chip.closest("tr").cells[0],
      ...headings[columnOf(chip)].children,
      ...detailsOf(chip).content.querySelectorAll(".find"),
    ];
    searchTexts.set(chip, parts.map((part) => part.textContent).join("\n").toLowerCase());
  }
  return searchTexts.get(chip);
}

// A case that does not match fades but stays, since an empty cell means that nothing ran.
function filterGrid({ find, verdict, status, news }) {
  const words = find.toLowerCase().split(/\s+/).filter(Boolean);
  const isRed = (chip) => chip.matches(".fault, .error");
  const statusesOf = (chip) => [chip.dataset.status, ...(chip.dataset.behind?.split(" ") ?? [])];
  const isMatch = (chip) =>
    (!status || (status === "red" ? isRed(chip) : statusesOf(chip).includes(status))) &&
    (!news || chip.classList.contains("news")) &&
    words.every((word) => searchText(chip).includes(word));
  matchingRows = [];
  usedColumns = new Set([0]);
  for (const { element, chips } of rows) {
    const matches = verdict && element.dataset.verdict !== verdict ? [] : chips.filter(isMatch);
    element.hidden = true;
    if (!matches.length) continue;
    matchingRows.push({ element, matches });
    for (const chip of chips) {
      const isWanted = matches.includes(chip);
      chip.classList.toggle("faded", !isWanted);
      if (isWanted || isRed(chip)) usedColumns.add(columnOf(chip));
    }
  }
  showRows(pageSize);
  frame.hidden = rows.length > 0 && !matchingRows.length;
  byId("no-match").hidden = !frame.hidden;
  setTabStop(matchingRows[0]?.matches[0]);
  frame.scrollTo(0, 0);
  // In a wide grid, every match could be out of sight.
  const rightOf = (element) => element.getBoundingClientRect().right;
  const isFiltered = words.length || verdict || status || news;
  if (tabStop && isFiltered) frame.scrollLeft = rightOf(tabStop) - rightOf(frame) + 24;
}

function showRows(limit) {
  rowLimit = limit;
  const shown = matchingRows.slice(0, limit).map(({ element }) => element);
  for (const row of [grid.tHead.rows[0], ...shown]) {
    row.hidden = false;
    for (const cell of row.cells) cell.hidden = !usedColumns.has(cell.cellIndex);
  }
  const number = (value) => value.toLocaleString("en");
  const matches = matchingRows.flatMap((row) => row.matches);
  const gone = matches.filter((chip) => chip.dataset.status === "gone").length;
  const isCut = matchingRows.length > limit;
  byId("matches").textContent =
    `${number(matches.length - gone)} of ${grid.dataset.total}` +
    (gone ? `, and ${number(gone)} gone` : "") +
    (isCut ? `; showing ${number(limit)} of ${number(matchingRows.length)} models` : "");
  byId("more").hidden = !isCut;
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
  const shownRows = matchingRows.slice(0, rowLimit).map(({ element }) => element);
  const next = shownRows[shownRows.indexOf(row) + (key === "ArrowDown" ? 1 : -1)];
  const distance = (other) => Math.abs(columnOf(other) - columnOf(chip));
  return next && shownChips(next).sort((a, b) => distance(a) - distance(b))[0];
}

byId("more").addEventListener("click", () => {
  const firstNew = matchingRows[rowLimit];
  showRows(rowLimit + pageSize);
  firstNew.matches[0].focus();
});

grid.addEventListener("focusin", ({ target }) => {
  setTabStop(target);
  if (!target.matches(":focus-visible")) return;
  // The browser takes a cell under the sticky headings or the Model column to be in sight.
  frame.style.scrollPadding = `${headings[0].offsetHeight}px 0 0 ${headings[0].offsetWidth}px`;
  target.scrollIntoView({ block: "nearest", inline: "nearest" });
});

grid.addEventListener("keydown", (event) => {
  if (event.altKey || event.metaKey || !/^(Arrow|Home$|End$)/.test(event.key)) return;
  event.preventDefault();
  neighbour(event.target, event.key)?.focus();
});
