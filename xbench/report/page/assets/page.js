"use strict";

const collator = new Intl.Collator(undefined, { numeric: true });
const VERDICTS = ["slower", "faster", "unclear", "mismatch", "unsupported", "error", "timeout"];
// By <table>: a promise of its Table.
const tables = new Map();
// A large page lays out only the tables and charts that are near the screen.
const isLarge = document.documentElement.classList.contains("large");

function labelOf(row) {
  return (row.cells[0].querySelector("summary") ?? row.cells[0]).textContent;
}

// A long table holds its rows compressed, and only those that show are ever laid out.
async function rowsOf(body) {
  if (!body.dataset.rows) return [...body.rows];
  const bytes = Uint8Array.from(atob(body.dataset.rows), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const template = document.createElement("template");
  template.innerHTML = await new Response(stream).text();
  return [...template.content.children];
}

class Table {
  constructor(element, rows) {
    this.element = element;
    this.frame = element.closest(".table");
    this.most = Number(element.tBodies[0].dataset.most ?? Infinity);
    this.order = { column: 0, sign: 0 };
    this.words = [];
    this.flat = false;
    this.nodes = [];
    const path = [{ children: [] }];
    for (const row of rows) {
      const depth = Number(row.dataset.depth ?? 0);
      const fold = row.querySelector(".fold");
      const label = labelOf(row);
      const name = row.dataset.name ?? label;
      const folded = fold?.getAttribute("aria-expanded") === "false";
      const node = { row, fold, label, name, depth, folded, children: [] };
      path[depth].children.push(node);
      path[depth + 1] = node;
      this.nodes.push(node);
    }
    this.roots = path[0].children;
  }

  // Names and ops match in any part. A verdict matches as a whole word, and numbers never do.
  matches(node) {
    node.text ??= `${node.name} ${node.label} ${node.row.dataset.op ?? ""}`.toLowerCase();
    const hasVerdict = (word) =>
      VERDICTS.includes(word) && [...node.row.cells].some((c) => c.textContent.endsWith(word));
    return this.words.every((word) => node.text.includes(word) || hasVerdict(word));
  }

  // Marks the rows that match and the groups around them. Returns how many match.
  mark(nodes) {
    let total = 0;
    for (const node of nodes) {
      const count = this.mark(node.children) + (this.matches(node) && !(this.flat && node.fold));
      node.found = count > 0;
      total += count;
    }
    return total;
  }

  // Cells without a number go last, in either direction.
  sorted(nodes) {
    const { column, sign } = this.order;
    if (!sign) return nodes;
    const keyed = nodes.map((node) => {
      const cell = node.row.cells[column];
      const text = column ? cell.textContent : this.flat ? node.name : node.label;
      return { node, text, value: cell.dataset.value };
    });
    keyed.sort((a, b) => {
      if (a.value && b.value) return sign * (a.value - b.value);
      if (a.value || b.value) return a.value ? -1 : 1;
      return sign * collator.compare(a.text, b.text);
    });
    return keyed.map(({ node }) => node);
  }

  // A filter opens every group, so it keeps its own record of what is folded.
  get foldKey() {
    return this.words.length ? "foldedInFilter" : "folded";
  }

  visible(nodes = this.roots) {
    if (this.flat) return this.sorted(this.nodes.filter((node) => node.found && !node.fold));
    return this.sorted(nodes.filter((node) => node.found)).flatMap((node) =>
      node[this.foldKey] ? [node] : [node, ...this.visible(node.children)],
    );
  }

  filter(words, flat) {
    // A table without groups or hidden rows is complete as it was loaded.
    const isPlain = this.most === Infinity && this.roots.length === this.nodes.length;
    if (isPlain && !words.length && !this.words.length && flat === this.flat) {
      fit(this.element);
      return this.nodes.length;
    }
    if (words.join() !== this.words.join()) {
      for (const node of this.nodes) node.foldedInFilter = false;
    }
    Object.assign(this, { words, flat });
    return this.show();
  }

  foldAll(folded) {
    for (const node of this.nodes) node[this.foldKey] = folded && Boolean(node.fold);
    this.show();
  }

  toggle(button) {
    const node = this.nodes.find((one) => one.fold === button);
    node[this.foldKey] = !node[this.foldKey];
    this.show();
    button.focus({ preventScroll: true });
  }

  // Numbers start with the largest, names with the first; a third click restores the order.
  sortBy(heading) {
    const column = heading.cellIndex;
    const numeric = this.nodes.some((node) => node.row.cells[column].dataset.value);
    const orders = numeric ? ["descending", "ascending"] : ["ascending", "descending"];
    const order = orders[orders.indexOf(heading.getAttribute("aria-sort")) + 1];
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    if (order) heading.setAttribute("aria-sort", order);
    this.order = { column, sign: { ascending: 1, descending: -1 }[order] ?? 0 };
    this.show();
  }

  // Returns how many rows match.
  show() {
    const count = this.mark(this.roots);
    const nodes = this.visible();
    const shown = nodes.slice(0, this.most);
    for (const node of shown) {
      node.fold?.setAttribute("aria-expanded", !node[this.foldKey]);
      if (node.depth) {
        const label = node.fold ?? node.row.cells[0].querySelector("summary") ?? node.row.cells[0];
        label.textContent = this.flat ? node.name : node.label;
      }
    }
    this.element.classList.toggle("flat", this.flat);
    this.element.tBodies[0].replaceChildren(...shown.map((node) => node.row));
    const more = this.frame.querySelector(":scope > .more");
    if (more) {
      more.hidden = shown.length === nodes.length;
      more.textContent = `Show all ${nodes.length.toLocaleString("en")} rows`;
    }
    this.frame.hidden = this.words.length > 0 && !count;
    // A sum under a filter would look like the sum of what is shown.
    if (this.element.tFoot) this.element.tFoot.hidden = this.words.length > 0;
    fit(this.element);
    return count;
  }
}

function tableOf(element) {
  if (!tables.has(element)) {
    tables.set(element, rowsOf(element.tBodies[0]).then((rows) => new Table(element, rows)));
  }
  return tables.get(element);
}

const unfitted = new Set();

// Reading a width after a change lays out the whole page, so all tables are measured together.
function fit(element) {
  if (!unfitted.size) queueMicrotask(fitTogether);
  unfitted.add(element);
}

function fitTogether() {
  const elements = [...unfitted].filter(
    (one) => !isLarge || one.checkVisibility({ contentVisibilityAuto: true }),
  );
  unfitted.clear();
  for (const element of elements) element.classList.remove("stacked");
  elements.filter((one) => one.offsetWidth > one.parentElement.clientWidth).forEach(stack);
}

// A table that is too wide becomes a list, in which each value stands under its heading.
function stack(element) {
  const headings = [...(element.tHead.lastElementChild?.cells ?? [])];
  const groups = headings.map((heading) => heading.dataset.group ?? "");
  for (const cell of element.querySelectorAll(":scope > * > tr > td")) {
    const column = cell.cellIndex;
    cell.dataset.heading = `${groups[column] ?? ""} ${headings[column]?.textContent ?? ""}`.trim();
    cell.classList.toggle("first", groups[column] !== groups[column - 1]);
  }
  element.classList.toggle("grouped", groups.some((group, n) => group && group === groups[n - 1]));
  element.classList.add("stacked");
}

function tablesIn(box) {
  return Promise.all([...box.querySelectorAll(":scope > .table > .scroll > table")].map(tableOf));
}

const boxes = [...document.querySelectorAll(".filtered")];

function stateOf(box) {
  const flat = box.querySelector("button.flat")?.getAttribute("aria-pressed") === "true";
  return { text: box.querySelector("input").value, flat };
}

async function refresh(box) {
  const own = await tablesIn(box);
  const { text, flat } = stateOf(box);
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  const total = own.reduce((sum, table) => sum + table.filter(words, flat), 0);
  box.querySelector("output").value = words.length ? `${total} found` : "";
  for (const button of box.querySelectorAll(".fold-all, .unfold-all")) button.disabled = flat;
}

// The filter is kept in the history, so that it and its table come back together.
function change(box) {
  history.replaceState(boxes.map(stateOf), "");
  return refresh(box);
}

function restore() {
  boxes.forEach((box, index) => {
    const { text, flat } = history.state?.[index] ?? stateOf(box);
    box.querySelector("input").value = text;
    box.querySelector("button.flat")?.setAttribute("aria-pressed", flat);
    if (!box.closest("details:not([open])")) refresh(box);
  });
}

function fitAll(within = document) {
  for (const element of within.querySelectorAll("table")) {
    if (!element.closest("details:not([open])")) fit(element);
  }
}

document.addEventListener("click", async ({ target }) => {
  const box = target.closest(".filtered");
  const own = () => tableOf(target.closest(".table").querySelector("table"));
  if (target.matches(".sort")) {
    (await own()).sortBy(target.parentElement);
  } else if (target.matches(".fold")) {
    (await own()).toggle(target);
  } else if (target.matches(".more")) {
    Object.assign(await own(), { most: Infinity }).show();
  } else if (target.matches("button.flat")) {
    target.setAttribute("aria-pressed", !stateOf(box).flat);
    change(box);
  } else if (target.matches(".fold-all, .unfold-all")) {
    for (const table of await tablesIn(box)) table.foldAll(target.matches(".fold-all"));
  }
});
document.addEventListener("input", ({ target }) => change(target.closest(".filtered")));
document.addEventListener(
  "toggle",
  ({ target }) => {
    for (const box of target.open ? target.querySelectorAll(".filtered") : []) refresh(box);
    const table = target.closest("table");
    if (table) fit(table);
  },
  true,
);
document.addEventListener(
  "contentvisibilityautostatechange",
  ({ target, skipped }) => skipped || fitAll(target),
  true,
);
let width = innerWidth;
addEventListener("resize", () => {
  // A phone also resizes the page as its address bar comes and goes.
  if (innerWidth !== width) fitAll();
  width = innerWidth;
});
addEventListener("pageshow", restore);
addEventListener("popstate", restore);

document.documentElement.classList.add("scripted");
for (const more of document.querySelectorAll(".table:not(.filtered *) > .more")) {
  tableOf(more.parentElement.querySelector("table")).then((table) => table.show());
}
restore();
fitAll();
