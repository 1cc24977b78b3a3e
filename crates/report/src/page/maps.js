// Heat maps of the address space. One cell at a time is chosen, by pointer, by keys or by the buttons below the maps.

// The least share of execution for each color but the first, which is for code that does not run.
const LEVELS = [0, 1e-5, 1e-4, 1e-3, 1e-2];
// A finger covers several cells, and chooses the nearest in which anything happens.
const FINGER_PIXELS = 22;

let chosen = null;

function describeCell(view, cell) {
  const [found, blind] = [view.executed.get(cell), view.uncounted.get(cell)];
  const nameAt = (address) => (byAddress.has(address) ? shownName(byAddress.get(address)) : "stubs of the PLT");
  const facts = [];
  if (found) {
    const part = found.part === 1 ? "all of it" : `${Math.max(Math.floor(100 * found.part), 1)}% of it`;
    facts.push(`${percent(found.share, view.estimated)} of execution, ${part} in ${nameAt(found.hottest)}`);
  }
  if (blind) {
    const example = blind.longest === null ? "code with no known function" : `the skipped ${nameAt(blind.longest)}`;
    facts.push(`${size(blind.bytes)} not counted, such as ${example}`);
  }
  return `${hex(view.map.address + cell * view.map.cell_bytes)}: ${facts.join("; ") || view.idle}`;
}

function choose(view, cell) {
  if (cell === undefined || cell < 0 || cell >= view.map.cells) return;
  if (chosen) chosen.view.cursor.hidden = true;
  chosen = { view, cell, entry: view.executed.get(cell)?.hottest ?? view.uncounted.get(cell)?.longest };
  const { side, columns, cursor } = view;
  cursor.style = `left: ${(cell % columns) * side}px; top: ${Math.floor(cell / columns) * side}px; width: ${side - 1}px; height: ${side - 1}px`;
  cursor.hidden = false;
  $("#cell").textContent = describeCell(view, cell);
  $("#find").disabled = chosen.entry == null;
}

// Goes to the next or the previous cell that ran or was not counted.
function step(view, direction) {
  const from = chosen?.view === view ? chosen.cell : -1;
  choose(view, direction > 0 ? view.notable.find((cell) => cell > from) : view.notable.findLast((cell) => cell < from));
}

function findChosen() {
  if (chosen?.entry == null) return;
  search(hex(chosen.entry));
  $("#lists").scrollIntoView();
  const name = $("#lists summary");
  name.parentElement.open = true;
  name.focus();
}

function listen(view, canvas) {
  const { side, columns } = view;
  const cellAt = (event) => {
    const distance = (cell) => Math.hypot(((cell % columns) + 0.5) * side - event.offsetX, (Math.floor(cell / columns) + 0.5) * side - event.offsetY);
    const near = event.pointerType === "touch" ? view.notable.filter((cell) => distance(cell) < FINGER_PIXELS) : [];
    const under = Math.floor(event.offsetY / side) * columns + Math.floor(event.offsetX / side);
    return near.sort((left, right) => distance(left) - distance(right))[0] ?? under;
  };
  canvas.onpointermove = canvas.onpointerdown = (event) => choose(view, cellAt(event));
  // A finger has no other way to read a cell, so only a mouse goes on to the function.
  canvas.onclick = (event) => event.pointerType !== "touch" && findChosen();
  canvas.onfocus = () => chosen?.view === view || choose(view, view.hottest);
  canvas.onkeydown = (event) => {
    const move = (by) => () => choose(view, (chosen?.view === view ? chosen.cell : 0) + by);
    const action = {
      ArrowLeft: move(-1),
      ArrowRight: move(1),
      ArrowUp: move(-columns),
      ArrowDown: move(columns),
      PageUp: () => step(view, -1),
      PageDown: () => step(view, 1),
      Home: () => choose(view, view.hottest),
      Enter: findChosen,
    }[event.key];
    if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  };
}

function drawMap(key, title, scaleOf) {
  const [map, figure, isAfter] = [report.maps[key], $(`#${key}`), key !== "before"];
  const width = Math.max(figure.clientWidth, 100);
  // Maps with one scale get cells of one size, and are about half as high as wide.
  const side = Math.min(Math.max(Math.floor(Math.sqrt((width * Math.min(width / 2, 200)) / (scaleOf.cells || 1))), 5), 20);
  const columns = Math.floor(width / side);
  const executed = new Map(map.executed.map(([cell, share, hottest], index) => [cell, { share, hottest, part: map.hottest_shares[index] }]));
  const uncounted = new Map(map.uncounted.map(([cell, bytes, longest]) => [cell, { bytes, longest }]));
  const view = {
    map, side, columns, executed, uncounted,
    estimated: isAfter || inferred,
    idle: isAfter ? "not expected to run" : report.idle_label,
    notable: [...new Set([...executed.keys(), ...uncounted.keys()])].sort((left, right) => left - right),
    hottest: map.executed.reduce((best, cell) => (cell[1] > best[1] ? cell : best), [0, 0])[0],
    cursor: element("i", { className: "cursor", hidden: true }),
  };

  const [wide, high] = [columns * side, Math.ceil(map.cells / columns) * side];
  const canvas = element("canvas", { width: wide * devicePixelRatio, height: high * devicePixelRatio, tabIndex: 0, role: "application" });
  canvas.style = `width: ${wide}px; height: ${high}px`;
  canvas.setAttribute("aria-describedby", "keys");
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(figure);
  const colors = [0, 1, 2, 3, 4, 5, "uncounted"].map((level) => style.getPropertyValue(`--heat-${level}`));
  for (let cell = 0; cell < map.cells; cell++) {
    const level = LEVELS.findLastIndex((least) => executed.get(cell)?.share >= least) + 1;
    const [left, top] = [(cell % columns) * side, Math.floor(cell / columns) * side];
    pen.fillStyle = colors[level];
    pen.fillRect(left, top, side - 1, side - 1);
    // Uncounted code fills its part of the cell, and leaves room for the color of what ran.
    const height = Math.ceil(((side - 1) * (uncounted.get(cell)?.bytes ?? 0)) / map.cell_bytes);
    pen.fillStyle = colors.at(-1);
    pen.fillRect(left, top, side - 1, Math.min(height, level ? (side - 1) / 2 : side - 1));
  }
  listen(view, canvas);
  const share = percent(Math.min(Number(map.executed.reduce((sum, cell) => sum + cell[1], 0).toFixed(12)), 1), view.estimated);
  const caption = `${title}: ${size(map.cells * map.cell_bytes)} in cells of ${size(map.cell_bytes)}, with ${share} of counted execution`;
  canvas.ariaLabel = `${isAfter ? "After" : "Before"}. ${caption}`;
  figure.replaceChildren(element("figcaption", {}, caption), element("div", { className: "frame" }, canvas, view.cursor));
  return view;
}

function drawMaps() {
  const { before, after_new: copies, after_new_closer: closer } = report.maps;
  const larger = before.cells > copies.cells ? before : copies;
  const first = drawMap("before", "Original code", larger);
  drawMap("after_old", "Original code", larger);
  if (copies.cells > 0) drawMap("after_new", "New code", larger);
  if (closer.cells > 0 && 2 * closer.cell_bytes < copies.cell_bytes) drawMap("after_new_closer", "New code, closer", closer);
  chosen = null;
  $("#cell").textContent = "Choose a cell for its address and its hottest function.";
  $("#find").disabled = true;
  $("#previous").onclick = () => step(chosen?.view ?? first, -1);
  $("#next").onclick = () => step(chosen?.view ?? first, 1);
  $("#find").onclick = findChosen;
}

function showLegend() {
  const shares = LEVELS.slice(1).map((least) => `≥ ${Number((100 * least).toPrecision(1))}%`);
  const labels = [...[report.idle_label, "ran", ...shares].entries(), ["uncounted", "skipped or unknown code, not counted"]];
  const swatch = (level) => element("i", { style: `background: var(--heat-${level})` });
  $("#legend").append("A cell's share of execution: ", ...labels.map(([level, label]) => element("span", {}, swatch(level), label)));
}

