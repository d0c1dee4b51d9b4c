// The dialog that shows one sample.

const dialog = byId("sample");
const choice = { form: "normalised", layout: null };
let shown = {};

async function showSample(row) {
  const mine = (shown = { row });
  const detail = await detailOf(row);
  if (shown !== mine) return;
  shown.detail = detail;
  byId("sample-outcome").replaceChildren(statusOf(row.outcome));
  byId("sample-id").textContent = row.id;
  byId("sample-slices").textContent = [row.benchmark, ...row.slices].join(" · ");
  if (!dialog.open) {
    dialog.showModal();
    byId("text-pane").focus();
  }
  showPicture(row, detail);
  showWhy(row, detail);
  byId("tables").replaceChildren(...tablePairs(detail?.tables ?? []));
  showTexts();
  showFacts(row, detail);
  byId("text-pane").scrollTo(0, 0);
}

function hideSample() {
  shown = {};
  dialog.close();
}

function showWhy(row, detail) {
  const scores = Object.entries(detail?.new.scores ?? { [row.metric]: row.score });
  const figures = scores.map(([name, value]) => {
    const old = detail ? detail.old?.scores[name] : row.old;
    const before = old != null && old !== value && element("span", "muted", `${figure(old)} → `);
    return element("span", "", `${name} `, before, element("b", "", figure(value)));
  });
  const causes = row.causes.map((cause) => {
    const [edits, old] = [detail?.new.edits[cause], detail?.old && (detail.old.edits[cause] ?? 0)];
    const before = old != null && old !== edits ? `, baseline ${thousands(old)}` : "";
    const count = edits && ` ${thousands(edits)} ${detail.unit}${edits === 1 ? "" : "s"}${before}.`;
    const words = [` ${index.causes[cause] ?? ""}`, count && element("span", "muted", count)];
    return element("li", "", element("span", "tag", cause), ...words);
  });
  const reasons = [detail?.new.error, ...(detail?.reasons ?? [])].filter(Boolean);
  const faults = (detail?.faults ?? []).map((fault) => element("li", "", visible(fault)));
  byId("why").replaceChildren(
    element("p", "scores", ...figures),
    ...reasons.map((reason) => element("p", "reason", visible(reason))),
    element("ul", "", ...causes, detail?.hint && element("li", "hint", visible(detail.hint))),
    element("ul", "faults", ...faults),
  );
}

function showTexts() {
  const { detail } = shown;
  const target = byId("texts");
  byId("text-tools").hidden = !detail?.new.normalised;
  if (!detail) {
    target.replaceChildren(
      "The report had no room for this sample's texts. The run file has them.",
    );
    return;
  }
  const columns = detail.task === "text2d";
  const layout = choice.layout ?? (columns ? "whole" : "lines");
  for (const [name, value] of Object.entries({ form: choice.form, layout })) {
    for (const button of byId(name).children) button.ariaPressed = button.value === value;
  }
  const answers = [
    ["baseline", detail.old],
    [detail.old ? "new" : "answer", detail.new],
  ].filter(([, one]) => one);
  const scored = choice.form === "normalised" && detail.new.normalised;
  const gold = scored ? scored[0] : detail.gold;
  const width = Math.max(30, (target.clientWidth - 90) / 9.5);
  const given = answers.map(([label, one]) =>
    scored
      ? [label, one.normalised?.[1] ?? one.text, one.differences.normalised]
      : [label, one.text, one.differences.raw],
  );
  target.className = columns ? "columns" : "";
  target.replaceChildren(
    gold == null ? unmarked(given) : comparison(gold, given, layout, columns ? Infinity : width),
  );
  if (!scored && detail.new.markup) {
    target.append(unmarked([["the model's own markup", detail.new.markup]]));
  }
}

function showFacts(row, detail) {
  const rerun = index.command && `${index.command} --ocr-sample=${row.quoted ?? row.id}`;
  const swaps = detail?.confusions.map(([gold, answer, count]) =>
    element("div", "", isolated(gold), " → ", isolated(answer), ` ×${count}`),
  );
  const facts = {
    Confusions: swaps?.length && element("div", "", ...swaps),
    "Looks for": detail?.query,
    Prompt: detail?.prompt,
    Finish: [detail?.new.finish, detail?.new.tokens && `${detail.new.tokens} tokens`]
      .filter(Boolean)
      .join(", "),
    "Not normalised": detail?.new.unprepared,
    Image: detail?.image,
    Rerun: rerun && element("code", "", rerun),
  };
  byId("facts").replaceChildren(
    ...Object.entries(facts).flatMap(([name, value]) =>
      value
        ? [element("dt", "", name), element("dd", "", value.nodeType ? value : visible(value))]
        : [],
    ),
  );
}

// Keeps a quoted right-to-left letter from reordering the words around it.
function isolated(words) {
  const pieces = words.split(/(?<=^")(.+)(?=" \(U\+)/su);
  return element("span", "", ...pieces.map((piece) => element("bdi", "", visible(piece))));
}

for (const name of Object.keys(choice)) {
  byId(name).onclick = ({ target }) => {
    choice[name] = target.value ?? choice[name];
    showTexts();
  };
}
