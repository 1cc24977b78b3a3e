// Fills the page from the report that the address chooses.
const data = JSON.parse($("#data").textContent);
const reports = data.files ?? [data];
const setting = (name) => new URLSearchParams(location.hash.slice(1)).get(name);
const chosenReport = () => reports[Number(setting("file"))] ?? reports[0];
const report = chosenReport();
const inferred = report.before.estimated;

const rewritten = report.functions.filter((entry) => entry.fragments.length > 0);
const idle = report.never_ran.map(([symbol, name, parts]) => ({ symbol, name, parts, address: parts[0][0] }));
const byAddress = new Map([...report.skipped, ...rewritten].map((entry) => [entry.address, entry]));
// A skipped function that was counted is in both lists of the report.
report.functions.forEach((entry) => Object.assign(byAddress.get(entry.address), { ...entry, ...byAddress.get(entry.address) }));
const bytesOf = (entry) => entry.parts.reduce((sum, part) => sum + part[1], 0);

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

function inlinedInto(entry) {
  const link = ({ address, calls }) => {
    const name = element("button", { className: "link", onclick: () => search(hex(address)) }, shownName(byAddress.get(address)));
    return element("p", {}, "Inlined into ", name, `: ${number(calls, true)} calls`);
  };
  return (entry.inlined_into ?? []).map(link);
}

// The name, which opens to show all that is known. That is built only then, as a function may have thousands of fragments.
function nameCell(entry) {
  const details = element("details", {}, element("summary", {}, shownName(entry)));
  const fill = () => {
    const add = (...children) => details.append(element("p", {}, ...children));
    if (entry.short) add(element("code", {}, visible(entry.name)));
    add(element("code", {}, visible(entry.symbol)), ` at ${hex(entry.address)}`);
    const counts = entry.fragments ? `, ${number(entry.entries, inferred)} entries, ${number(entry.instructions, inferred)} instructions run` : "";
    add(`Original: ${number(bytesOf(entry))} bytes${counts}`);
    entry.fragments?.forEach(({ area, address, bytes, instructions }, index) => {
      add(`Fragment ${index} (${area}) at ${hex(address)}: ${number(bytes)} bytes, ${number(instructions, true)} instructions run`);
    });
    inlinedInto(entry).forEach((line) => details.append(line));
  };
  details.addEventListener("toggle", fill, { once: true });
  return details;
}

const countColumn = (title, key, estimated) => ({ title, key, className: "wide", show: (entry) => number(key(entry), estimated) });
const nameColumn = { title: "Function", key: (entry) => entry.short ?? entry.name, rises: true, show: nameCell };
const shareColumn = {
  title: "Executed",
  key: (entry) => entry.executed_share,
  show: (entry) => (entry.unknown ? "unknown" : percent(entry.executed_share, entry.estimated ?? inferred)),
};
const bytesColumn = countColumn("Bytes", bytesOf, false);
const hotBytes = (entry) => entry.fragments.reduce((sum, part) => sum + (part.area === "cold" ? 0 : part.bytes), 0);
const reason = (entry) => entry.reason;
const tables = [
  ["rewritten", table($("#functions"), rewritten, [
    nameColumn,
    shareColumn,
    countColumn("Entries", (entry) => entry.entries, inferred),
    bytesColumn,
    countColumn("Hot bytes", hotBytes, false),
    countColumn("Fragments", (entry) => entry.fragments.length, false),
    countColumn("Inlined into", (entry) => entry.inlined_into.length, false),
  ], "Nothing was rewritten.")],
  ["skipped", table($("#skipped"), report.skipped, [
    nameColumn,
    shareColumn,
    { title: "Reason", key: reason, rises: true, show: reason, className: "words" },
  ], "Nothing was skipped.")],
];
$("#idle h2").textContent = report.idle_label[0].toUpperCase() + report.idle_label.slice(1);
tables.push([report.idle_label, table($("#idle"), idle, [
  nameColumn,
  { ...bytesColumn, className: "" },
  { title: "Address", key: (entry) => entry.address, rises: true, className: "wide", show: (entry) => hex(entry.address) },
], "There is no such function.")]);

function search(query) {
  if ($("#search").value !== query) $("#search").value = query;
  const rankOf = matcher(query);
  const counts = tables.map(([label, narrow]) => `${number(narrow(rankOf))} ${label}`).join(", ");
  const isUnknown = holds(report.unknown_code, addressIn(query.trim().toLowerCase()));
  $("#found").textContent = isUnknown
    ? "This address lies in code with no known function, which was not counted."
    : `${query.trim() ? "Found" : `All ${number(report.functions_found)} functions`}: ${counts}.`;
}

document.title = `${visible(report.file)}: hotcold report`;
if (reports.length > 1) {
  const link = (other, index) => element("a", { href: `#file=${index}`, ariaCurrent: other === report ? "page" : null }, visible(other.file));
  $("nav").append(...reports.map(link));
}
$("#warnings").append(...report.warnings.map((warning) => element("p", {}, element("strong", {}, "Warning: "), warning)));
$("#headline").textContent = visible(report.headline);
$("#notes").append(...report.notes.map((note) => element("p", {}, note)));
showLegend();
showFigures();
$("#search").oninput = (event) => search(event.target.value);
search(setting("search") ?? "");
addEventListener("hashchange", () => (chosenReport() === report ? search(setting("search") ?? "") : location.reload()));
drawMaps();
// A phone's height changes as it scrolls, which must not take the chosen cell away.
let drawnWidth = innerWidth;
addEventListener("resize", () => drawnWidth !== innerWidth && ((drawnWidth = innerWidth), drawMaps()));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawMaps);
