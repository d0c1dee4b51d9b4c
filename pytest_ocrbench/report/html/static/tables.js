// Shows a sample's tables side by side. They are built from cells' texts, never from a model's HTML.

function grid(label, table, mark) {
  if (!table) return block(label, element("p", "muted", "No such table."));
  const rows = table.rows.map((cells) => {
    const row = element("tr");
    for (const [text, rowSpan, colSpan, differs] of cells) {
      const cell = element("td", differs ? mark : "", visible(text));
      row.append(Object.assign(cell, { rowSpan, colSpan, dir: "auto" }));
    }
    return row;
  });
  const more = table.more > 0 && element("p", "muted", `and ${thousands(table.more)} more rows`);
  return block(label, element("div", "grid", element("table", "", ...rows), more));
}

function tablePairs(pairs) {
  return pairs.map((pair) => {
    const name = pair.number ? `Table ${pair.number}` : "A table that the gold lacks";
    const sides = [grid("gold", pair.gold, "missed"), grid("answer", pair.answer, "wrong")];
    const title = element("summary", "", pair.same ? `${name} is the same` : name);
    const node = element("details", "", title, element("div", "pair", ...sides));
    node.open = !pair.same;
    return node;
  });
}
