// Shows the gold and the answers with their differences marked.
// A difference, or place, is [gold start, gold end, answer start, answer end].

const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}]/u;
const LONGEST_WORD = 30;

// One side of a comparison. Its `kind` is gold, answer, or earlier for the one that the answer is
// held against. It has the [start, end] of each part to mark, and its turns.
function side({ label, text, kind }, spans, turns) {
  const isMixed = turns.some(([, direction]) => direction === "rtl") || RIGHT_TO_LEFT.test(text);
  const write = isMixed ? withReadableTags : visible;
  if (isMixed) spans = snapped(spans, text);
  return { label, text, kind, spans, turns, write, next: 0, turn: 0 };
}

// Call it with rising positions: `next` and `turn` remember the first that may still matter.
function passage(one, start, end) {
  const parts = [];
  let at = start;
  do {
    while (one.turns[one.turn + 1]?.[0] <= at) one.turn++;
    const to = Math.min(one.turns[one.turn + 1]?.[0] ?? end, end);
    parts.push(stretch(one, at, to));
    at = to;
  } while (at < end);
  const node = parts.length > 1 ? element("div", "", ...parts) : parts[0];
  node.classList.add("text", one.kind);
  return node;
}

function stretch(one, start, end) {
  const node = element("div", { dir: one.turns[one.turn][1] });
  const plain = (from, to) => one.write(one.text.slice(from, to));
  const tag = one.kind === "gold" ? "del" : "ins";
  let at = start;
  const reach = end + (end === one.text.length);
  for (; one.next < one.spans.length && one.spans[one.next][0] < reach; one.next++) {
    const [first, last] = one.spans[one.next];
    const [from, to] = [Math.max(first, at), Math.min(last, end)];
    if (from < to) {
      node.append(plain(at, from), mark(tag, one.text.slice(from, to), one.write, node.dir));
      at = to;
    } else if (first === last && first >= at && start < end) {
      node.append(plain(at, first), element("span", "gap"));
      at = first;
    }
    if (last > end) break;
  }
  node.append(plain(at, end));
  return node;
}

// Where to cut the gold into lines: at its line breaks, or else at a space once a line is full.
function* breaks(gold, width) {
  let [start, used, space] = [0, 0, 0];
  for (const { 0: piece, index: at } of gold.matchAll(/\P{M}\p{M}*/gu)) {
    const end = at + piece.length;
    const unspaced = piece > "\u0e00" && UNSPACED.test(piece);
    used += unspaced ? 2 : 1;
    if (piece === " " || unspaced) space = end;
    const cut = piece === "\n" ? end : used >= width && space > start ? space : 0;
    if (cut && cut < gold.length) {
      yield cut;
      [start, used] = [cut, end - cut];
    }
  }
}

// The answer's position for one in the gold. Inside a stretch that was read otherwise it is null,
// unless the stretch's end will do.
function counterpart(places, position, roughly = false) {
  let [low, high] = [0, places.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (places[middle][0] < position) low = middle + 1;
    else high = middle;
  }
  if (!low) return position;
  const [, goldEnd, answerStart, answerEnd] = places[low - 1];
  if (position >= goldEnd) return answerEnd + position - goldEnd;
  return roughly || answerEnd - answerStart < 4 ? answerEnd : null;
}

// Moves a cut out of a word, which it would part and whose Arabic letters it would unjoin.
function betweenWords(text, at) {
  const isInside = (n) => /^\S\S$/.test(text.slice(n - 1, n + 1)) && !UNSPACED.test(text[n - 1]);
  for (let step = 0; at && step < LONGEST_WORD; step++) {
    const edge = [at + step, at - step].find((n) => !isInside(n));
    if (edge !== undefined) return edge;
  }
  return at && null;
}

// Notes which part of the gold a node shows, so that a reader's place can be found in another form.
function covering(node, gold, start, end) {
  const length = gold.text.length || 1;
  Object.assign(node.dataset, { from: start / length, to: end / length });
  return node;
}

// Under each line of the gold stands each reading of it once, with the runs that gave it.
function lineByLine(gold, answers, labels, width) {
  const sides = [gold, ...answers];
  const cuts = [...breaks(gold.text, width)]
    .map((cut) => [cut, ...answers.map((one) => betweenWords(one.text, counterpart(one.places, cut)))])
    .filter((across) => !across.includes(null));
  const lines = element("div", "lines");
  let from = sides.map(() => 0);
  for (const to of [...cuts, sides.map((one) => one.text.length)]) {
    const [right, ...read] = sides.map((one, s) => one.text.slice(from[s], to[s]));
    const isSame = read.every((text) => text === right);
    const label = element("span", "label", isSame ? "same" : gold.label);
    const line = element("div", isSame ? "line same" : "line", label, passage(gold, from[0], to[0]));
    for (const text of new Set(isSame ? [] : read)) {
      const alike = answers.filter((_, a) => read[a] === text);
      const s = read.indexOf(text) + 1;
      const node = passage(sides[s], from[s], to[s]);
      node.classList.add(...alike.map((answer) => answer.kind));
      const runs = alike.flatMap((answer) => answer.runs).sort((a, b) => a - b);
      const title = runs.map((run) => labels[run]).join(", ");
      line.append(element("span", { className: "label", title }, nameOf(runs, labels)), node);
    }
    lines.append(covering(line, gold, from[0], to[0]));
    from = to;
  }
  return lines;
}

const block = (label, node) => element("div", "", element("h3", "", label), node);

function wholeTexts(sides) {
  const blocks = sides.map((one) => block(one.label, passage(one, 0, one.text.length)));
  return covering(element("div", "whole", ...blocks), sides[0], 0, sides[0].text.length);
}

const unmarked = (texts) =>
  wholeTexts(texts.map((one) => side(one, [], turnsOf(one.text, breaks(one.text, Infinity)))));

// The file has three lengths for each difference: the match before it, its gold and its answer.
function placesOf(lengths) {
  const places = [];
  let [gold, answer] = [0, 0];
  for (let n = 0; n < lengths.length; n += 3) {
    const [goldStart, answerStart] = [gold + lengths[n], answer + lengths[n]];
    [gold, answer] = [goldStart + lengths[n + 1], answerStart + lengths[n + 2]];
    places.push([goldStart, gold, answerStart, answer]);
  }
  return places;
}

// The stretches of the gold that more than half of the runs read otherwise.
function missedByMost(answers, length) {
  const changes = new Int32Array(length + 1);
  for (const { places, runs } of answers) {
    for (const [start, end] of places) {
      changes[start] += runs.length;
      changes[end] -= runs.length;
    }
  }
  const half = answers.flatMap((answer) => answer.runs).length / 2;
  const spans = [];
  let count = 0;
  changes.forEach((change, at) => {
    if (count <= half && count + change > half) spans.push([at, at]);
    else if (count > half && count + change <= half) spans.at(-1)[1] = at;
    count += change;
  });
  return spans;
}

// All have a label and a text. Answers also have marks, a kind and runs. The gold's side is first.
function sidesOf(gold, given, width) {
  // Columns, whose width is infinite, stay in line only if all run one way.
  const turns = turnsOf(gold.text, width < Infinity ? breaks(gold.text, width) : []);
  const answers = given.map((answer) => {
    const places = placesOf(answer.marks);
    const cut = (at) => betweenWords(answer.text, counterpart(places, at, true)) ?? Infinity;
    const own = tidied(turns.map(([at, direction]) => [cut(at), direction]), answer.text.length);
    const spans = places.map((place) => place.slice(2));
    return { ...side(answer, spans, own), places, runs: answer.runs };
  });
  const missed = missedByMost(answers.filter(({ kind }) => kind === "answer"), gold.text.length);
  return [side({ ...gold, kind: "gold" }, missed, turns), ...answers];
}

// `labels` name the runs.
function comparison(gold, given, labels, layout, width) {
  if (!given.length) return element("p", "muted", "No run is ticked.");
  const [goldSide, ...answers] = sidesOf(gold, given, width);
  if (layout === "whole") return wholeTexts([goldSide, ...answers]);
  return lineByLine(goldSide, answers, labels, width);
}

function nameOf(runs, labels) {
  if (runs.length > 1 && runs.length === labels.length) return runs.length > 2 ? "all runs" : "both";
  return listOf(runs.map((run) => labels[run]));
}
