"use strict";
const $ = (selector, within = document) => within.querySelector(selector);
const report = JSON.parse($("#data").textContent);
const inferred = report.before.estimated;
const ROWS_AT_ONCE = 25;
// The least share of execution for each color but the first, which is for code that never ran.
const LEVELS = [0, 1e-5, 1e-4, 1e-3, 1e-2];

// Strings become text nodes, never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A control character could hide a part of a name, or turn the line around.
const visible = (text) => text.replace(/[\p{Cc}\p{Cf}]/gu, (letter) => `\\u{${letter.codePointAt(0).toString(16)}}`);
const hex = (address) => `0x${address.toString(16)}`;
const grouped = new Intl.NumberFormat("en-US");
const number = (value, estimated) => (estimated ? "~" : "") + grouped.format(value);

function percent(share, estimated) {
  const rounded = `${(100 * share).toFixed(2)}%`;
  if (estimated) return `~${rounded}`;
  return share === 0 ? "0%" : share < 1e-4 ? "<0.01%" : share >= 0.9999 && share < 1 ? ">99.99%" : rounded;
}

function size(bytes) {
  const [unit, name] = bytes >= 2 ** 20 ? [2 ** 20, "MiB"] : bytes >= 1024 ? [1024, "KiB"] : [1, "bytes"];
  return `${Number((bytes / unit).toFixed(1))} ${name}`;
}

function showFigures() {
  for (const [key, label] of report.figures) {
    const [before, after] = [report.before[key], report.after[key]];
    const change = Math.round(100 * (after / before - 1));
    const bar = (value) => element("div", { className: "bar", style: `width: ${(100 * value) / Math.max(before, after, 1)}%` });
    const texts = [label, number(before, inferred), number(after, true), before ? `${change > 0 ? "+" : ""}${change}%` : ""];
    const cells = texts.map((text) => element("td", {}, text));
    $("#figures tbody").append(element("tr", {}, ...cells, element("td", { className: "wide" }, bar(before), bar(after))));
  }
}

const byAddress = new Map(report.functions.map((entry) => [entry.address, entry]));

function drawMap(key, title, estimated, scaleOf) {
  const [map, figure] = [report.maps[key], $(`#${key}`)];
  const width = Math.max(figure.clientWidth, 100);
  // Maps with one scale get cells of one size, and are about half as high as wide.
  const side = Math.min(Math.max(Math.floor(Math.sqrt((width * Math.min(width / 2, 200)) / scaleOf.cells)), 5), 20);
  const columns = Math.floor(width / side);
  const [wide, high] = [columns * side, Math.ceil(map.cells / columns) * side];
  const canvas = element("canvas", { width: wide * devicePixelRatio, height: high * devicePixelRatio, role: "img" });
  canvas.style = `width: ${wide}px; height: ${high}px`;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(figure);
  const colors = [0, 1, 2, 3, 4, 5].map((level) => style.getPropertyValue(`--heat-${level}`));
  const executed = new Map(map.executed.map(([cell, share, hottest]) => [cell, { share, hottest }]));
  for (let cell = 0; cell < map.cells; cell++) {
    pen.fillStyle = colors[LEVELS.findLastIndex((least) => executed.get(cell)?.share >= least) + 1];
    pen.fillRect((cell % columns) * side, Math.floor(cell / columns) * side, side - 1, side - 1);
  }

  const cellAt = (event) => Math.floor(event.offsetY / side) * columns + Math.floor(event.offsetX / side);
  canvas.onpointermove = canvas.onpointerdown = (event) => {
    const cell = cellAt(event);
    if (cell < 0 || cell >= map.cells) return;
    const found = executed.get(cell);
    const entry = byAddress.get(found?.hottest);
    const name = entry?.short ?? entry?.name ?? "stubs of the PLT";
    const what = found ? `${percent(found.share, estimated)} of execution, most of it in ${visible(name)}` : "never ran";
    $("#cell").textContent = `${hex(map.address + cell * map.cell_bytes)}: ${what}`;
  };
  canvas.onclick = (event) => {
    const hottest = executed.get(cellAt(event))?.hottest;
    if (hottest == null) return;
    search(hex(hottest));
    $("#functions").scrollIntoView();
  };
  const share = percent(Math.min(Number(map.executed.reduce((sum, cell) => sum + cell[1], 0).toFixed(12)), 1), estimated);
  canvas.ariaLabel = `${title}: ${size(map.cells * map.cell_bytes)} in cells of ${size(map.cell_bytes)}, with ${share} of execution`;
  figure.replaceChildren(element("figcaption", {}, canvas.ariaLabel), canvas);
}

function drawMaps() {
  const { before, after_new: copies, after_new_closer: closer } = report.maps;
  const larger = before.cells > copies.cells ? before : copies;
  drawMap("before", "Original code", inferred, larger);
  drawMap("after_old", "Original code", true, larger);
  drawMap("after_new", "New code", true, larger);
  if (2 * closer.cell_bytes < copies.cell_bytes) drawMap("after_new_closer", "New code, closer", true, closer);
}

function showLegend() {
  const labels = ["never ran", "ran", ...LEVELS.slice(1).map((least) => `≥ ${Number((100 * least).toPrecision(1))}%`)];
  const swatch = (level) => element("i", { style: `background: var(--heat-${level})` });
  $("#legend").append("A cell's share of execution: ", ...labels.map((label, level) => element("span", {}, swatch(level), label)));
}

// The name, which opens to show all that is known. That is built only then, as a function may have thousands of fragments.
function nameCell(entry) {
  const details = element("details", {}, element("summary", {}, visible(entry.short ?? entry.name)));
  const fill = () => {
    if (entry.short) details.append(element("p", {}, element("code", {}, visible(entry.name))));
    details.append(element("p", {}, element("code", {}, visible(entry.symbol)), ` at ${hex(entry.address)}`));
    if (!entry.fragments) return;
    const counts = `${number(entry.entries, inferred)} entries, ${number(entry.instructions, inferred)} instructions run`;
    details.append(element("p", {}, `Original: ${number(entry.bytes)} bytes, ${counts}`));
    entry.fragments.forEach(({ area, address, bytes, instructions }, index) => {
      const place = `Fragment ${index} (${area}) at ${hex(address)}`;
      details.append(element("p", {}, `${place}: ${number(bytes)} bytes, ${number(instructions, true)} instructions run`));
    });
  };
  details.addEventListener("toggle", fill, { once: true });
  return details;
}

// Only some rows are in the document, so that a large program's page opens at once. Returns what sets the rows.
function table(section, columns, nothing) {
  let [rows, shown, order] = [[], 0, columns[1]];
  const [body, more] = [$("tbody", section), $("p button", section)];
  const cell = (entry, { show, className = "" }) => element("td", { className }, show(entry));
  more.onclick = () => {
    const next = rows.slice(shown, Math.max(2 * shown, ROWS_AT_ONCE));
    shown += next.length;
    next.forEach((entry) => body.append(element("tr", {}, ...columns.map((column) => cell(entry, column)))));
    more.hidden = shown === rows.length;
    $("table", section).hidden = rows.length === 0;
    $("[role=status]", section).textContent = rows.length ? `${number(shown)} of ${number(rows.length)}` : nothing;
  };
  const set = (entries) => {
    // Numbers fall and words rise.
    const compare = (left, right) => (typeof left === "number" ? right - left : (left > right) - (left < right));
    [rows, shown] = [entries.toSorted((left, right) => compare(order.key(left), order.key(right))), 0];
    heads.forEach((head, index) => (head.ariaSort = columns[index] === order ? "other" : null));
    body.replaceChildren();
    more.onclick();
  };
  const heads = columns.map((column) => {
    const sort = () => ((order = column), set(rows));
    return element("th", { className: column.className ?? "" }, element("button", { onclick: sort }, column.title));
  });
  $("thead tr", section).append(...heads);
  return set;
}

const countColumn = (title, key, estimated, className) => ({ title, key, className, show: (entry) => number(key(entry), estimated) });
const hotBytes = (entry) => entry.fragments.reduce((sum, part) => sum + (part.area === "cold" ? 0 : part.bytes), 0);
const firstColumns = [
  { title: "Function", key: (entry) => entry.short ?? entry.name, show: nameCell },
  { title: "Executed", key: (entry) => entry.executed_share, show: (entry) => percent(entry.executed_share, entry.estimated ?? inferred) },
];
const setFunctions = table($("#functions"), [
  ...firstColumns,
  countColumn("Entries", (entry) => entry.entries, inferred, "wide"),
  countColumn("Bytes", (entry) => entry.bytes, false, "wide"),
  countColumn("Hot bytes", hotBytes, false, "wide"),
  countColumn("Fragments", (entry) => entry.fragments.length, false, "wide"),
], "No function matches.");
const reason = (entry) => entry.reason;
const setSkipped = table($("#skipped"), [...firstColumns, { title: "Reason", key: reason, show: reason, className: "words" }], "Nothing was skipped.");

// Every word must be in the name or the symbol, or be the function's address or one in a fragment.
function search(query) {
  $("#search").value = query;
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (entry, word) => {
    const address = /^0x[0-9a-f]+$/.test(word) ? Number(word) : NaN;
    const holds = (part) => address >= part.address && address < part.address + part.bytes;
    entry.searched ??= `${entry.name} ${entry.symbol}`.toLowerCase();
    return entry.searched.includes(word) || address === entry.address || entry.fragments.some(holds);
  };
  setFunctions(report.functions.filter((entry) => words.every((word) => matches(entry, word))));
}

document.title = `${visible(report.file)}: hotcold report`;
$("#headline").textContent = visible(report.headline);
$("#notes").append(...report.notes.map((note) => element("p", {}, note)));
showLegend();
showFigures();
$("#search").oninput = (event) => search(event.target.value);
search(new URLSearchParams(location.hash.slice(1)).get("search") ?? "");
setSkipped(report.skipped);
drawMaps();
addEventListener("resize", drawMaps);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawMaps);
