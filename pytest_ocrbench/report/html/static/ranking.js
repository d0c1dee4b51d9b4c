// The rows, the opened sample and the charts in the report of several runs.

const HOW = "Untick a run to hide its answer. The gold is marked where most runs differ from it.";
const PLOT = { height: 108, top: 8, bottom: 88 };
const short = (value) => String(Number(Math.abs(value) < 1 ? value.toFixed(3) : value.toPrecision(3)));
const labelsOf = (row) => index.benchmarks.find((one) => one.name === row.benchmark).labels;
const bySpread = (a, b) => b.spread - a.spread || a.place - b.place;
const choosers = [];
let unticked = new Set();

const report = {
  labelWidth: 185,
  orders: { spread: bySpread, flips: (a, b) => b.flips - a.flips || bySpread(a, b) },
  facets: { shows: (row) => row.shows },
  searched: ({ answers }) => answers.map((answer) => answer.text.raw),
  state: () => [
    ...[...unticked].map((label) => ["hide", label]),
    ...choosers.filter((one) => one.selectedIndex > 0).map((one) => [one.name, one.value]),
  ],
  restore(state) {
    unticked = new Set(state.getAll("hide"));
    for (const one of choosers) {
      one.selectedIndex = Math.max([...one.options].findIndex(({ value }) => value === state.get(one.name)), 0);
      one.draw();
    }
  },
  orderTitle: ({ order }) => (order === "flips" ? "Flips" : "Spread"),

  answers: ({ answers, labels }) =>
    answers
      .map((answer) => ({ ...answer, runs: answer.runs.filter((run) => !unticked.has(labels[run])) }))
      .filter((answer) => answer.runs.length),

  cells(row, slices, { order }) {
    const known = row.scores.filter((score) => score != null);
    const range = known.length ? `${fixed(Math.min(...known))} to ${fixed(Math.max(...known))}` : "";
    return [
      element("td", "", strip(row)),
      element("td", "tags", ...row.shows.map((word) => element("span", "tag", word))),
      slices,
      element("td", "number wide", muted(`${row.metric ?? ""} `), range),
      lastCell(order === "flips" ? row.flips : fixed(row.spread)),
    ];
  },

  showSample(row, detail) {
    const labels = labelsOf(row);
    const runs = labels.map((label, run) => runChoice(row, run, label, answerOf(detail, run)));
    const failed = detail?.answers.filter((answer) => answer.error) ?? [];
    const errors = failed.map(({ runs, error }) => `${nameOf(runs, labels)}: ${error}`);
    byId("why").replaceChildren(
      element("h3", "", `${row.metric ?? "Score"} by run. ${HOW}`),
      element("div", "runs", ...runs),
      element("p", "hint", detail?.doubt && isolated(detail.doubt)),
      ...errors.map((error) => element("p", "reason", visible(error))),
    );
  },
};

function runChoice(row, run, label, answer) {
  const check = element("input", { type: "checkbox", checked: !unticked.has(label) });
  check.onchange = () => {
    unticked[check.checked ? "delete" : "add"](label);
    rewriteAddress();
    showTexts();
  };
  const missed = row.missed.includes(run);
  const score = element("b", missed ? "worse" : "", `${fixed(row.scores[run])}${missed ? " ✕" : ""}`);
  const flags = muted(answer?.flags.slice(0, 2).join(", "));
  return element("label", "", check, element("bdi", "", label), score, flags);
}

// A bar for each run, as high as its error. Those over the sample's limits stand out.
function strip(row) {
  const labels = labelsOf(row);
  const losses = row.scores.map((score) => (score == null ? 0 : row.rising ? 1 - score : score));
  const step = Math.min(12, 240 / losses.length);
  const bars = losses.map((loss, run) => {
    const missed = row.missed.includes(run);
    const height = 1.5 + 16.5 * Math.sqrt(clamp(loss, 0, 1));
    const place = { x: run * step, y: 18 - height, width: step * 0.75, height };
    const words = `${labels[run]}: ${fixed(row.scores[run])}${missed ? ", missed its limits" : ""}`;
    return shape("rect", { class: missed ? "bar over" : "bar", ...place }, shape("title", {}, words));
  });
  const node = shape("svg", { class: "strip-of-runs", width: step * losses.length, height: 18 }, ...bars);
  node.setAttribute("role", "img");
  node.ariaLabel = `${row.metric} by run: ${row.scores.map((score) => fixed(score)).join(", ")}`;
  return node;
}

// The charts from run to run: one for each metric and slice, with the limit that each run had.
function scaleOf(series) {
  const all = [...series.values, ...series.limits].filter((v) => v != null);
  const [least, most] = [Math.min(...all), Math.max(...all)];
  // A flat line must look flat, so the scale spans at least a little.
  const spare = Math.max(0, Math.max(0.02, most / 20) - (most - least)) / 2;
  const low = least >= 0 ? Math.max(0, least - spare) : least - spare;
  const high = most <= 1 ? Math.min(1, most + spare) : most + spare;
  return { low, high, y: (v) => PLOT.bottom - ((v - low) / (high - low)) * (PLOT.bottom - PLOT.top) };
}

function plot(series, labels, title) {
  const { low, high, y } = scaleOf(series);
  const x = (run) => `${(100 * (run + 0.5)) / labels.length}%`;
  const line = (kind, x1, y1, x2, y2) => shape("line", { class: kind, x1, y1, x2, y2 });
  const marks = [PLOT.top, PLOT.bottom].map((level) => line("track", 0, level, "100%", level));
  const dots = [];
  series.values.forEach((value, run) => {
    const [limit, last] = [series.limits[run], series.values[run - 1]];
    if (limit != null) marks.push(line("limit", x(run - 0.5), y(limit), x(run + 0.5), y(limit)));
    if (value == null) return;
    if (last != null) marks.push(line("course", x(run - 1), y(last), x(run), y(value)));
    const open = series.open[run];
    const words = `${labels[run]}: ${fixed(value)}${limit == null ? "" : `, limit ${limit}`}`;
    const tip = shape("title", {}, open ? `${words}, gate ${open}` : words);
    const at = { cx: x(run), cy: y(value), r: open ? 5 : 3.5 };
    dots.push(shape("circle", { class: `new ${open}`, ...at }, tip));
  });
  const every = Math.ceil(labels.length / 10);
  for (let run = (labels.length - 1) % every; run < labels.length; run += every) {
    marks.push(shape("text", { x: x(run), y: PLOT.height - 2 }, run + 1));
  }
  const picture = shape("svg", { height: PLOT.height, role: "img" }, ...marks, ...dots);
  picture.ariaLabel = `${title} by run: ${series.values.map((value) => fixed(value)).join(", ")}`;
  const scale = element("div", "scale", element("span", "", short(high)), element("span", "", short(low)));
  return element("div", "trend-plot", scale, picture);
}

function trendChart(series, labels, heading, remark) {
  const known = series.values.filter((value) => value != null);
  const course = element("span", "number", `${fixed(known[0], known.at(-1))} → ${fixed(known.at(-1), known[0])}`);
  const caption = element("figcaption", "", heading, muted(remark), course);
  return element("figure", "trend", caption, plot(series, labels, heading.textContent));
}

function showTrends(section) {
  const { name, labels, metrics } = index.benchmarks[section.dataset.trends];
  const direction = (metric) => `${metric.rising ? "higher" : "lower"} is better`;
  const linkOf = ({ slice }) =>
    element("a", { href: linkTo({ benchmark: name, slice: slice ?? "" }) }, element("bdi", "", slice ?? "all"));
  for (const metric of metrics) {
    const whole = metric.series.find((series) => !series.slice);
    const heading = element("b", "", metric.name);
    const grid = section.querySelector(metric.folded ? ".rates" : ".overall");
    if (whole) grid.append(trendChart(whole, labels, heading, direction(metric)));
    for (const series of metric.series.filter((one) => one.slides)) {
      const chart = trendChart(series, labels, linkOf(series), metric.name);
      byId(`slides-${section.dataset.trends}`).lastElementChild.append(chart);
    }
  }
  section.querySelector("details").hidden = !section.querySelector(".rates").children.length;
  const chooser = section.querySelector("select");
  if (!chooser) return;
  const sliced = metrics.filter((metric) => metric.series.some((series) => series.slice));
  chooser.append(...sliced.map((metric) => new Option(`${metric.name} (${direction(metric)})`, metric.name)));
  chooser.name = `trend-${section.dataset.trends}`;
  chooser.draw = () => {
    const some = sliced[chooser.selectedIndex]?.series.filter((series) => series.slice) ?? [];
    const charts = some.map((series) => trendChart(series, labels, linkOf(series), `${thousands(series.count)} samples`));
    section.querySelector(".by-slice").replaceChildren(...charts);
  };
  chooser.onchange = () => (chooser.draw(), rewriteAddress());
  choosers.push(chooser);
}

document.querySelectorAll("[data-trends]").forEach(showTrends);
for (const cell of document.querySelectorAll("[data-strip-of]")) {
  const { stripOf, benchmark } = cell.dataset;
  const row = index.rows.find((one) => one.id === stripOf && one.benchmark === benchmark);
  if (row) cell.append(strip(row));
}
