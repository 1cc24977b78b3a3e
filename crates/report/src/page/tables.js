// Tables of functions. Only some rows are in the document, so that a large program's page opens at once.
const ROWS_AT_ONCE = 25;

// Returns what narrows the table to the entries that a matcher likes, and gives their number.
function table(section, entries, columns, nothing) {
  let [rows, shown, order, isReversed, isRanked] = [[], 0, columns[1], false, false];
  const [body, more, choice] = [$("tbody", section), $(".more", section), $("select", section)];
  // A narrow screen shows, of the wide columns, only the one that is sorted by.
  const classOf = (column) => `${column.className ?? ""}${column === order ? " sorted" : ""}`;
  const showMore = () => {
    const next = rows.slice(shown, Math.max(2 * shown, ROWS_AT_ONCE));
    shown += next.length;
    const cells = (entry) => columns.map((column) => element("td", { className: classOf(column) }, column.show(entry)));
    next.forEach(({ entry }) => body.append(element("tr", {}, ...cells(entry))));
    more.hidden = shown === rows.length;
    $("table", section).hidden = $(".sort", section).hidden = rows.length === 0;
    const none = entries.length ? "None of these matches." : nothing;
    $("[role=status]", section).textContent = rows.length ? `${number(shown)} of ${number(rows.length)}` : none;
  };
  const sort = () => {
    const falls = !order.rises !== isReversed;
    const compare = (left, right) => ((left > right) - (left < right)) * (falls ? -1 : 1);
    rows.sort((left, right) => (isRanked && right.rank - left.rank) || compare(order.key(left.entry), order.key(right.entry)));
    columns.forEach((column, index) => {
      heads[index].ariaSort = column !== order ? null : falls ? "descending" : "ascending";
      heads[index].className = classOf(column);
    });
    choice.selectedIndex = columns.indexOf(order);
    shown = 0;
    body.replaceChildren();
    showMore();
  };
  const sortBy = (column) => {
    [order, isReversed, isRanked] = [column, column === order && !isReversed, false];
    sort();
  };
  const heads = columns.map((column) => element("th", {}, element("button", { onclick: () => sortBy(column) }, column.title)));
  $("thead tr", section).append(...heads);
  choice.append(...columns.map((column) => element("option", {}, column.title)));
  choice.onchange = () => sortBy(columns[choice.selectedIndex]);
  more.onclick = showMore;
  $("h2", section).append(` (${number(entries.length)})`);
  return (rankOf) => {
    [rows, isRanked] = [entries.map((entry) => ({ entry, rank: rankOf(entry) })).filter((row) => row.rank > 0), true];
    sort();
    return rows.length;
  };
}

