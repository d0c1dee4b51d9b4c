// The dialog that shows one sample. Each report fills it: fillSample, scoredGold and compared.

const dialog = byId("sample");
const choice = { form: "normalised", layout: null };
let shown = {};

async function showSample(row) {
  const mine = (shown = { row });
  const detail = await detailOf(row);
  if (shown !== mine) return;
  shown.detail = detail;
  byId("sample-id").textContent = row.id;
  byId("sample-slices").textContent = [row.benchmark, ...row.slices].join(" · ");
  if (!dialog.open) {
    dialog.showModal();
    byId("text-pane").focus();
  }
  fillSample(row, detail);
  showTexts();
  byId("text-pane").scrollTo(0, 0);
}

function hideSample() {
  shown = {};
  dialog.close();
}

function showTexts() {
  const { detail } = shown;
  const target = byId("texts");
  const asScored = detail && scoredGold(detail);
  byId("text-tools").hidden = (asScored ?? detail?.gold) == null;
  byId("form").hidden = asScored == null;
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
  const scored = choice.form === "normalised" && asScored != null;
  const gold = scored ? asScored : detail.gold;
  const width = columns ? Infinity : Math.max(30, (target.clientWidth - 90) / 9.5);
  target.className = columns ? "columns" : "";
  target.replaceChildren(...compared(detail, { gold, scored, layout, width }));
}

// An answer as texts.js takes it.
function inForm(label, answer, scored) {
  return scored
    ? [label, answer.normalised?.[1] ?? answer.text, answer.differences.normalised]
    : [label, answer.text, answer.differences.raw];
}

function showFacts(facts) {
  byId("facts").replaceChildren(
    ...Object.entries(facts).flatMap(([name, value]) =>
      value
        ? [element("dt", "", name), element("dd", "", value.nodeType ? value : visible(value))]
        : [],
    ),
  );
}

for (const name of Object.keys(choice)) {
  byId(name).onclick = ({ target }) => {
    choice[name] = target.value ?? choice[name];
    showTexts();
  };
}
