// A small chart for each metric and slice, from run to run, with the limit that each run had.

const PLOT = { height: 108, top: 8, bottom: 88 };
const short = (value) => String(Number(Math.abs(value) < 1 ? value.toFixed(3) : value.toPrecision(3)));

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
  const marks = [PLOT.top, PLOT.bottom].map((level) =>
    shape("line", { class: "track", x1: 0, x2: "100%", y1: level, y2: level }),
  );
  series.limits.forEach((limit, run) => {
    if (limit == null) return;
    const ends = { x1: x(run - 0.5), x2: x(run + 0.5), y1: y(limit), y2: y(limit) };
    marks.push(shape("line", { class: "limit", ...ends }));
  });
  series.values.forEach((value, run) => {
    const before = series.values[run - 1];
    if (value == null || before == null) return;
    const ends = { x1: x(run - 1), x2: x(run), y1: y(before), y2: y(value) };
    marks.push(shape("line", { class: "course", ...ends }));
  });
  series.values.forEach((value, run) => {
    if (value == null) return;
    const [failed, limit] = [series.failed.includes(run), series.limits[run]];
    const words = `${labels[run]}: ${figure(value)}${limit == null ? "" : `, limit ${limit}`}`;
    const tip = shape("title", {}, failed ? `${words}. A gate failed` : words);
    const at = { cx: x(run), cy: y(value), r: failed ? 5 : 3.5 };
    marks.push(shape("circle", { class: failed ? "new failed" : "new", ...at }, tip));
  });
  const every = Math.ceil(labels.length / 10);
  for (let run = (labels.length - 1) % every; run < labels.length; run += every) {
    marks.push(shape("text", { x: x(run), y: PLOT.height - 2 }, run + 1));
  }
  const picture = shape("svg", { height: PLOT.height, role: "img" }, ...marks);
  picture.ariaLabel = `${title} by run: ${series.values.map(figure).join(", ")}`;
  const scale = element("div", "scale", element("span", "", short(high)), element("span", "", short(low)));
  return element("div", "trend-plot", scale, picture);
}

function trendChart(series, labels, heading, remark) {
  const known = series.values.filter((value) => value != null);
  const course = element("span", "figure", `${figure(known[0])} → ${figure(known.at(-1))}`);
  const caption = element("figcaption", "", heading, element("span", "muted", remark), course);
  return element("figure", "trend", caption, plot(series, labels, heading.textContent));
}

function showTrends(section) {
  const { name, labels, metrics } = index.benchmarks[section.dataset.trends];
  const direction = (metric) => `${metric.rising ? "higher" : "lower"} is better`;
  for (const metric of metrics) {
    const whole = metric.series.find((series) => !series.slice);
    const heading = element("b", "", metric.name);
    const grid = section.querySelector(metric.folded ? ".rates" : ".overall");
    if (whole) grid.append(trendChart(whole, labels, heading, direction(metric)));
  }
  section.querySelector("details").hidden = !section.querySelector(".rates").children.length;
  const chooser = section.querySelector("select");
  if (!chooser) return;
  const sliced = metrics.filter((metric) => metric.series.some((series) => series.slice));
  chooser.append(...sliced.map((metric) => new Option(`${metric.name} (${direction(metric)})`, metric.name)));
  chooser.onchange = () => {
    const some = sliced[chooser.selectedIndex]?.series.filter((series) => series.slice) ?? [];
    const charts = some.map((series) => {
      const link = element("a", "", element("bdi", "", series.slice));
      link.href = linkTo({ benchmark: name, slice: series.slice });
      return trendChart(series, labels, link, thousands(series.count));
    });
    section.querySelector(".by-slice").replaceChildren(...charts);
  };
  chooser.onchange();
}

document.querySelectorAll("[data-trends]").forEach(showTrends);
