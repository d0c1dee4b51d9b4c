// Shows a record as a table: a row for each leaf, with the gold and each answer side by side.
// A leaf is its place, its gold, and for each answer its text, its fault and its marks.

const FEW_LEAVES = 40;
const rowOf = (place) => place.slice(0, place.lastIndexOf("]") + 1);

function leafRow([place, gold, readings], answers) {
  const given = answers.map((answer) => {
    const [text, , marks] = readings[answer.number];
    return { ...answer, text, marks };
  });
  const faults = answers.map((answer) => readings[answer.number][1]);
  const cells = sidesOf({ text: gold }, given, lettersInALine()).map((one, s) => {
    const fault = faults[s - 1] && element("span", "tag", faults[s - 1]);
    return element("td", "", passage(one, 0, one.text.length), fault);
  });
  const name = element("th", { scope: "row" }, element("bdi", "", visible(place)));
  return element("tr", faults.some(Boolean) ? "" : "same", name, ...cells);
}

// Of a long record, the right leaves are folded away, unless their row has a wrong one.
function leafTable({ rows, more }, answers, reference) {
  const isWrong = ([, , readings]) => answers.some((answer) => readings[answer.number][1]);
  const faulty = new Set(rows.filter(isWrong).map(([place]) => rowOf(place)).filter(Boolean));
  const matters = (leaf) => isWrong(leaf) || faulty.has(rowOf(leaf[0]));
  const first = rows.length > FEW_LEAVES ? rows.filter(matters) : rows;
  const heads = ["field", reference, ...answers.map((answer) => answer.label)];
  const head = element("tr", "", ...heads.map((label) => element("th", "", label)));
  const body = element("tbody", "", ...first.map((leaf) => leafRow(leaf, answers)));
  const onclick = ({ target }) => {
    body.replaceChildren(...rows.map((leaf) => leafRow(leaf, answers)));
    target.remove();
  };
  const folded = rows.length - first.length;
  return element(
    "div",
    "leaves",
    element("table", "", element("thead", "", head), body),
    folded > 0 && element("button", { onclick }, `Show ${thousands(folded)} right values too`),
    more > 0 && element("p", "muted", `The report leaves out ${thousands(more)} more values.`),
  );
}
