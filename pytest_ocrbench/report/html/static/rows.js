// The rows of the list in the report of one run.

const usualOrder = index.byRegression ? "regression" : "error";
const failing = (outcome) => outcome === "failed" || outcome === "error";
const OWN_ORDERS = {
  regression: (a, b) => (b.regression ?? 0) - (a.regression ?? 0) || OWN_ORDERS.error(a, b),
  error: (a, b) => b.error - a.error || a.place - b.place,
  gain: (a, b) => (b.gain ?? 0) - (a.gain ?? 0),
  loss: (a, b) => ("loss" in b) - ("loss" in a) || (b.loss ?? 0) - (a.loss ?? 0),
};
const OWN_FACETS = {
  cause: (row) => row.causes,
  outcome: (row) => [
    row.outcome,
    ...(row.gain ? [row.gain < 0 ? "worse" : "better"] : []),
    ...(row.was && failing(row.outcome) && !failing(row.was) ? ["newly failing"] : []),
  ],
};

const searchedIn = (detail) => [
  detail.gold ?? scoredGold(detail),
  detail.new.text,
  detail.new.error,
  ...detail.reasons,
];

function orderTitle(order) {
  if (order === "loss") return "Paired loss";
  return `Share of the ${order === "regression" ? "regression" : "error"}`;
}

function listCells(row, slices, order) {
  const share = { regression: row.regression, loss: row.loss };
  const size = (order in share ? share[order] : row.error) ?? 0;
  const bar = element("div", "share");
  bar.style.width = `${100 * Math.min(Math.max(size, 0), 1)}%`;
  const before = row.old != null && row.gain ? element("span", "muted", `${figure(row.old)} → `) : "";
  const tags = row.causes
    .slice(0, 3)
    .map((cause, n) => element("span", n ? "tag minor" : "tag", cause));
  const metric = element("span", "muted", `${row.metric ?? ""} `);
  return [
    element("td", "", statusOf(row.outcome)),
    element("td", "tags", ...tags),
    slices,
    element("td", "figure", metric, before, figure(row.score)),
    element("td", "figure", order === "loss" ? figure(row.loss) : percent(size)),
    element("td", "share-cell", bar),
  ];
}
