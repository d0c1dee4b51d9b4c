// Typesets formulas as MathML, from the tokens that scoring/formulas.py reads them into.
// A token is its text, whether it differs from the other side's, and whether it is set upright.

const ACCENTS = { hat: "^", tilde: "~", bar: "‾", vec: "→", dot: "˙", ddot: "¨", check: "ˇ", breve: "˘", acute: "´", grave: "`", overbrace: "⏞" };
const BELOW = { underline: "_", underbrace: "⏟" };
const SCRIPT = { "^": /^[⁰¹²³⁴-⁾ⁿⁱ]$/u, _: /^[₀-₎]$/u };

function typeset(tokens, wrong) {
  let at = 0;
  const sign = () => (tokens[at]?.[2] ? "" : tokens[at]?.[0]);
  function leaf([text, , upright]) {
    if (/^\\./.test(text) || (upright && /\p{L}/u.test(text))) return math("mtext", {}, text);
    const tag = /[\p{L}∂∇/]/u.test(text) ? "mi" : /\d/.test(text) ? "mn" : "mo";
    return math(tag, { stretchy: upright ?? true }, text.replace("-", "−"));
  }

  // What is made of a token that differs is marked as a whole.
  function marked(make) {
    const differs = tokens[at]?.[1];
    const node = make();
    if (differs) node.classList.add(wrong);
    return node;
  }
  function upTo(...ends) {
    const row = math("mrow", {});
    while (at < tokens.length && !ends.includes(sign())) row.append(withScripts());
    return row;
  }
  function matrix() {
    const table = math("mtable", {}, math("mtr", {}));
    do {
      table.lastChild.append(math("mtd", {}, upTo("&", ";", "}")));
      if (sign() === ";") table.append(math("mtr", {}));
    } while (["&", ";"].includes(tokens[at++]?.[0]));
    return table;
  }
  function withScripts() {
    const scriptHere = () => Object.keys(SCRIPT).find((one) => one === sign() || SCRIPT[one].test(sign()));
    let node = scriptHere() ? math("mrow", {}) : marked(atom);
    for (let kind; (kind = scriptHere()); ) {
      const script = math("mrow", {});
      if (sign() === kind) script.append(marked(() => (at++, marked(atom))));
      else while (SCRIPT[kind].test(sign())) script.append(marked(() => leaf([tokens[at++][0].normalize("NFKC")])));
      const isBoth = kind === "^" && node.localName === "msub";
      node = math(isBoth ? "msubsup" : kind === "^" ? "msup" : "msub", {}, ...(isBoth ? node.children : [node]), script);
    }
    return node;
  }
  function atom() {
    const [text, token] = [sign(), tokens[at++] ?? [""]];
    const [name, next] = [text?.startsWith("\\") ? text.slice(1) : "", () => marked(atom)];
    const closed = (end) => [upTo(end), at++][0];
    if (text === "{") return closed("}");
    if (name === "matrix" && sign() === "{") return at++, matrix();
    if (name === "frac") return math("mfrac", {}, next(), next());
    if (name === "binom") return math("mrow", {}, leaf(["("]), math("mfrac", { linethickness: 0 }, next(), next()), leaf([")"]));
    if (name === "overset" || name === "underset") return math(`m${name.slice(0, -3)}`, {}, ...[next(), next()].reverse());
    if (Object.hasOwn(ACCENTS, name)) return math("mover", { accent: "true" }, next(), leaf([ACCENTS[name]]));
    if (Object.hasOwn(BELOW, name)) return math("munder", {}, next(), leaf([BELOW[name]]));
    if (text !== "√") return leaf(token);
    const index = sign() === "[" && (at++, closed("]"));
    return index ? math("mroot", {}, next(), index) : math("msqrt", {}, next());
  }
  // MathML doesn't wrap, so a line is cut where it may: before each relation and sum.
  const pieces = [];
  while (at < tokens.length) {
    if (sign() === "\\\\") at++, pieces.push(element("br"));
    const mayBreak = /^[-+=<>≤≥≡≈]$/.test(sign());
    if (mayBreak || pieces.at(-1)?.localName !== "math") pieces.push(math("math", { displaystyle: "true" }));
    if (mayBreak) pieces.at(-1).append(math("mi", {}));
    pieces.at(-1).append(withScripts());
  }
  return pieces;
}

function formulaPair({ name, score, cost, was, same, sides }) {
  const then = was != null && was !== cost ? `, and cost ${fixed(was, cost)} before` : "";
  const price = `${same ? "typesets alike, and its spelling " : ""}costs ${fixed(cost, 0)} of ${score}`;
  const title = element("b", "", name, muted(` ${cost ? price : "costs nothing"}${then}`));
  const shown = (label, tokens, wrong) =>
    block(label, element("div", "grid", ...(tokens.length ? typeset(tokens, wrong) : [muted("No such formula.")])));
  const pair = element("div", "pair", shown("gold", sides[0], "missed"), shown("answer", sides[1], "wrong"));
  return element("div", "formula", title, pair);
}

function formulaList(detail) {
  const [wrong, right] = [false, true].map((same) => detail?.formulas.filter((one) => one.same === same) ?? []);
  const cost = right.reduce((sum, one) => sum + one.cost, 0);
  const title = `Formulas that typeset alike: ${right.length}${cost ? `, whose spelling costs ${fixed(cost, 0)}` : ""}`;
  const folded = element("details", {}, element("summary", "", title), ...right.map(formulaPair));
  return [...wrong.map(formulaPair), ...(right.length ? [folded] : [])];
}
