// The rows and the opened sample in the report of one run.
// A blame is a failure or a headline, with the samples that are behind it.

const blameNumbers = new Map(index.blames.map((blame, number) => [blame.key, number]));
const failing = (outcome) => outcome === "failed" || outcome === "error";
const failuresBehind = (row) => Object.keys(row.blamed).filter((n) => index.blames[n].failed);
const placeOf = (row, { blame }) => (blame ? row.blamed[blameNumbers.get(blame)][0] : row.rank);
const causesOf = (row, chosen) =>
  chosen.blame ? standing(row, chosen).causes : index.causeLists[row.causes];
const percent = (share) => (share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`);
const course = (old, score) => [
  old != null && old !== score && muted(`${fixed(old, score)} → `),
  element("b", "", fixed(score, old)),
];

// How a row stands in the chosen blame, or else in its benchmark's usual one.
function standing(row, { blame }) {
  const [, share, causes, ...scores] = row.blamed[blameNumbers.get(blame) ?? index.usual[row.benchmark]] ?? [];
  const [metric, score, old] = scores.length ? scores : [row.metric, row.score, row.old];
  return { share, causes: index.causeLists[causes] ?? [], metric, score, old };
}

// Shares are shown only where all rows have them of one total.
const sharedOut = ({ blame, benchmark }) =>
  index.blames[blameNumbers.get(blame) ?? index.usual[severalBenchmarks ? benchmark : index.rows[0]?.benchmark]];

// A sample that passed may have got worse and so failed a gate, and then it must not look fine.
function statusOf(row) {
  if (row.outcome === "passed" && failuresBehind(row).some((n) => index.blames[n].worse))
    return element("span", "status blamed", "passed, but to blame");
  return element("span", `status ${row.outcome}`, row.outcome);
}

const report = {
  labelWidth: 90,
  orders: {
    worst: (a, b, chosen) => placeOf(a, chosen) - placeOf(b, chosen),
    gain: (a, b) => b.gain - a.gain,
    loss: (a, b) => b.loss - a.loss,
  },
  keeps: { gain: (row) => row.gain > 0, loss: (row) => "loss" in row },
  facets: {
    blame: (row, { cause }) =>
      Object.entries(row.blamed)
        .filter(([, [, , causes]]) => !cause || index.causeLists[causes].includes(cause))
        .map(([number]) => index.blames[number].key),
    cause: causesOf,
    field: (row) => index.causeLists[row.fields] ?? [],
    outcome: (row) => [
      row.outcome,
      ...(row.gain ? [row.gain < 0 ? "worse" : "better"] : []),
      ...(row.was && failing(row.outcome) && !failing(row.was) ? ["newly failing"] : []),
    ],
  },
  titles: { blame: new Map(index.blames.map(({ key, title }) => [key, title])) },
  searched: (detail) => [detail.answers.at(-1).text.raw],
  answers: ({ answers: [first, last] }) => (last ? [{ ...first, kind: "earlier" }, last] : [first]),

  remark({ blame }) {
    const number = blameNumbers.get(blame);
    if (number === undefined) return "";
    const { title, claim, count } = index.blames[number];
    const unlisted = count - index.rows.filter((row) => number in row.blamed).length;
    const lack = ` The file had no room for ${thousands(unlisted)} of its ${thousands(count)} samples.`;
    return element("span", "", element("b", "", title), claim && `: ${claim}`, unlisted > 0 && lack);
  },

  orderTitle(chosen) {
    if (chosen.order === "loss") return "Paired loss";
    return sharedOut(chosen) ? `Share of ${sharedOut(chosen).subject}` : "";
  },

  cells(row, slices, chosen) {
    const { share, causes, metric, score, old } = standing(row, chosen);
    const last = chosen.order === "loss" ? fixed(row.loss) : sharedOut(chosen) && share && percent(share);
    const tags = causes.length && !chosen.cause ? causes : causesOf(row, chosen);
    const tag = (cause, n) => element("span", n ? "tag minor" : "tag", cause);
    return [
      element("td", "", statusOf(row)),
      element("td", "tags", ...tags.slice(0, 3).map(tag)),
      slices,
      element("td", "number score", muted(`${metric ?? ""} `), ...course(old, score)),
      lastCell(last),
    ];
  },

  showSample(row, detail) {
    byId("sample-outcome").replaceChildren(statusOf(row));
    byId("tables").replaceChildren(...(detail?.tables ?? []).map(tablePair), ...formulaList(detail));
    showRerun(detail);
    showWhy(row, detail);
    showSnapshot(detail);
  },
};

function showRerun(detail) {
  const [code, button] = [byId("rerun").lastChild, byId("copy")];
  byId("rerun").hidden = !(index.rerun && detail);
  code.textContent = `${index.rerun} ${detail?.rerun}`;
  button.firstChild.data = "Copy rerun command ";
  button.onclick = async () => {
    // A page that is served without HTTPS has no clipboard, so the command is selected too.
    getSelection().selectAllChildren(code);
    const copied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
    button.firstChild.data = copied ? "Copied " : "Selected: press Ctrl+C ";
    button.scrollIntoView({ block: "nearest" });
  };
}

function showSnapshot(detail) {
  const target = byId("snapshot");
  target.replaceChildren();
  if (!detail?.snapshot) return;
  const { text, marks } = detail.snapshot;
  const answer = { text: detail.answers.at(-1).text.raw, marks, kind: "answer", runs: [0] };
  const snapshot = { label: "snapshot", text };
  const lines = comparison(snapshot, [answer], ["answer"], "lines", lettersInALine());
  target.append(block("The lines that changed since the snapshot", lines));
  for (const line of lines.querySelectorAll(".line.same")) line.remove();
  widenThinMarks(target);
}

function showWhy(row, detail) {
  const [answer, earlier] = [detail?.answers.at(-1), detail?.answers.at(-2)];
  const known = answer?.scores ?? { [row.metric]: row.score };
  const scores = Object.entries(known).map(([name, score]) => {
    const old = detail ? earlier?.scores[name] : row.old;
    return element("span", "", `${name} `, ...course(old, score));
  });
  const [lost, won] = detail?.shift ?? [detail?.edits ?? {}, {}];
  const changed = Object.keys({ ...lost, ...won });
  const blamed = Object.values(row.blamed).flatMap(([, , causes]) => index.causeLists[causes]);
  const named = detail?.shift ? [...changed, ...blamed.filter((cause) => !(cause in detail.edits))] : index.causeLists[row.causes];
  const counted = (n) => `${thousands(n)} ${detail.unit}${n === 1 ? "" : "s"}`;
  const causes = [...new Set(named)].filter((cause) => Object.hasOwn(index.causes, cause)).map((cause) => {
    const since = detail?.shift ? ` new, ${thousands(won[cause] ?? 0)} mended` : "";
    const count = changed.includes(cause) && muted(` ${counted(lost[cause] ?? 0)}${since}.`);
    return element("li", "", element("span", "tag", cause), ` ${index.causes[cause]}`, count);
  });
  const all = Object.values(detail?.edits ?? {}).reduce((sum, n) => sum + n, 0);
  if (detail?.shift) causes.push(element("li", "muted", `It now has ${counted(all)} in all.`));
  const reasons = [answer?.error, ...(detail?.reasons ?? [])].filter(Boolean);
  const shares = failuresBehind(row).map((n) => `${index.blames[n].key} (${percent(row.blamed[n][1])})`);
  const faults = (detail?.faults ?? []).map((fault) => element("li", "", visible(fault)));
  byId("why").replaceChildren(
    element("p", "scores", ...scores),
    ...reasons.map((reason) => element("p", "reason", visible(reason))),
    element("p", "muted blamed-for", shares.length > 0 && `To blame for ${listOf(shares)}`),
    element("ul", "", ...causes, detail?.hint && element("li", "hint", visible(detail.hint))),
    element("ul", "faults", ...faults),
  );
}

// Tables are built from their cells' texts, never from a model's HTML.
function grid(label, table, wrong) {
  if (!table) return block(label, element("p", "muted", "No such table."));
  const cell = ([text, rowSpan, colSpan, differs]) =>
    element("td", { className: differs ? wrong : "", rowSpan, colSpan, dir: "auto" }, visible(text));
  const rows = table.rows.map((cells) => element("tr", "", ...cells.map(cell)));
  const more = table.more > 0 && element("p", "muted", `and ${thousands(table.more)} more rows`);
  return block(label, element("div", "grid", element("table", "", ...rows), more));
}

function tablePair({ number, same, gold, answer }) {
  const name = number ? `Table ${number}` : "A table that the gold lacks";
  const title = element("summary", "", same ? `${name} is the same` : name);
  const sides = element("div", "pair", grid("gold", gold, "missed"), grid("answer", answer, "wrong"));
  return element("details", { open: !same }, title, sides);
}
