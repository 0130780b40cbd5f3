"use strict";

const collator = new Intl.Collator(undefined, { numeric: true });
const forests = new Map();

// A table's rows as trees, in the order in which they came.
function forest(table) {
  if (!forests.has(table)) {
    const path = [{ children: [] }];
    for (const row of table.tBodies[0].rows) {
      const depth = Number(row.dataset.depth ?? 0);
      const node = { row, children: [] };
      path[depth].children.push(node);
      path[depth + 1] = node;
    }
    forests.set(table, path[0].children);
  }
  return forests.get(table);
}

function textOf(cell) {
  return (cell.querySelector("summary") ?? cell).textContent;
}

// Cells without a number go last, in either direction. Layers stay in their groups.
function sort(table, column, sign) {
  const compare = (one, other) => {
    const [a, b] = [one.row.cells[column], other.row.cells[column]];
    const [x, y] = [a.dataset.value, b.dataset.value];
    if (x && y) return sign * (x - y);
    if (x || y) return x ? -1 : 1;
    return sign * collator.compare(textOf(a), textOf(b));
  };
  const rows = document.createDocumentFragment();
  const place = (nodes) => {
    for (const node of sign ? [...nodes].sort(compare) : nodes) {
      rows.append(node.row);
      place(node.children);
    }
  };
  const roots = forest(table);
  table.tBodies[0].replaceChildren();
  place(roots);
  table.tBodies[0].append(rows);
}

// Numbers start with the largest, names with the first; a third click restores the order.
function nextOrder(heading) {
  const table = heading.closest("table");
  const column = heading.cellIndex;
  const numeric = [...table.tBodies[0].rows].some((row) => row.cells[column].dataset.value);
  const orders = numeric ? ["descending", "ascending"] : ["ascending", "descending"];
  const order = orders[orders.indexOf(heading.getAttribute("aria-sort")) + 1];
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  if (order) heading.setAttribute("aria-sort", order);
  sort(table, column, { ascending: 1, descending: -1 }[order] ?? 0);
}

// A filter looks into folded groups, and keeps the groups around what it finds.
function show(nodes, words, open) {
  let found = 0;
  for (const node of nodes) {
    const folded = node.row.querySelector(".fold[aria-expanded=false]");
    let count = show(node.children, words, open && !folded);
    if (words.length) {
      const texts = [node.row.dataset.words ?? "", ...[...node.row.cells].map(textOf)];
      node.text ??= texts.join(" ").toLowerCase();
      count += words.every((word) => node.text.includes(word));
    }
    node.row.hidden = words.length ? !count : !open;
    found += count;
  }
  return found;
}

function refresh(box) {
  const words = box.querySelector("input").value.toLowerCase().split(/\s+/).filter(Boolean);
  let total = 0;
  for (const table of box.querySelectorAll("table")) {
    const found = show(forest(table), words, true);
    table.closest(".table").hidden = words.length > 0 && !found;
    // A sum under a filter would look like the sum of what is shown.
    if (table.tFoot) table.tFoot.hidden = words.length > 0;
    total += found;
  }
  box.querySelector("output").value = words.length ? `${total} found` : "";
}

document.addEventListener("click", ({ target }) => {
  if (target.matches(".sort")) {
    nextOrder(target.parentElement);
  } else if (target.matches(".fold")) {
    target.setAttribute("aria-expanded", target.getAttribute("aria-expanded") === "false");
    refresh(target.closest(".filtered"));
  }
});

for (const box of document.querySelectorAll(".filtered")) {
  box.querySelector("input").addEventListener("input", () => refresh(box));
  refresh(box);
}
