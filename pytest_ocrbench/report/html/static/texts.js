// Shows the gold and the answers with their differences marked.
// A difference, or place, is [gold start, gold end, answer start, answer end].

const UNSAFE = /([\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\p{Cs}])/u;
const UNSEEN = /((?![\t\n ])[\p{C}\p{Z}])/u;
const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}]/gu;
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}]/u;
const LONGEST_MARK = 1400;

// Text nodes, with code points in place of the characters that would hide or reorder text.
function visible(text, hidden = UNSAFE) {
  const nodes = document.createDocumentFragment();
  text.split(hidden).forEach((piece, n) => {
    const code = n % 2 && piece.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
    if (piece) nodes.append(code ? element("bdi", "code", `U+${code}`) : piece);
  });
  return nodes;
}

// Keeps quoted right-to-left text from reordering the words around it.
function isolating(words, quoted) {
  const pieces = words.split(quoted);
  return element("span", "", ...pieces.map((piece) => element("bdi", "", visible(piece))));
}

function directionOf(text) {
  const count = (pattern) => text.slice(0, 2000).match(pattern)?.length ?? 0;
  return 2 * count(RIGHT_TO_LEFT) > count(/\p{L}/gu) ? "rtl" : "ltr";
}

function mark(tag, text) {
  if (text.length <= LONGEST_MARK) {
    return element(tag, "", visible(text.length < 9 ? text.replaceAll("\n", "↵\n") : text, UNSEEN));
  }
  const grapheme = new Intl.Segmenter().segment(text).containing(LONGEST_MARK / 2);
  const head = text.slice(0, grapheme.index);
  const more = element("button", "", `${thousands(text.length - head.length)} more characters`);
  const node = element(tag, "", visible(head, UNSEEN), more);
  more.dir = "ltr";
  more.onclick = () => node.replaceChildren(visible(text, UNSEEN));
  return node;
}

// One side of the comparison: its text, and the [start, end] of each part to mark.
function side(label, text, tag, spans, places) {
  return { label, text, tag, spans, places, direction: directionOf(text), next: 0 };
}

// Call it with rising positions: `next` remembers the first span that may still matter.
function passage(one, start, end) {
  const node = element("div", "text");
  node.dir = one.direction;
  let at = start;
  const reach = end + (end === one.text.length);
  for (; one.next < one.spans.length && one.spans[one.next][0] < reach; one.next++) {
    const [first, last] = one.spans[one.next];
    const [from, to] = [Math.max(first, at), Math.min(last, end)];
    if (from < to) {
      node.append(visible(one.text.slice(at, from)), mark(one.tag, one.text.slice(from, to)));
      at = to;
    } else if (one.showsGaps && first === last && first >= at) {
      node.append(visible(one.text.slice(at, first)), element("span", "gap"));
      at = first;
    }
    if (last > end) break;
  }
  node.append(visible(one.text.slice(at, end)));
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

// The answer's position for one in the gold, or null inside a stretch that was read otherwise.
function counterpart(places, position) {
  let [low, high] = [0, places.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (places[middle][0] < position) low = middle + 1;
    else high = middle;
  }
  if (!low) return position;
  const [, goldEnd, answerStart, answerEnd] = places[low - 1];
  if (position >= goldEnd) return answerEnd + position - goldEnd;
  return answerEnd - answerStart < 4 ? answerEnd : null;
}

// For each line's start, and for the end: the position in the gold and in every answer.
function lineCuts(gold, answers, width) {
  const sides = [gold, ...answers];
  const cuts = [sides.map(() => 0)];
  for (const cut of breaks(gold.text, width)) {
    const across = answers.map((answer) => counterpart(answer.places, cut));
    if (!across.includes(null)) cuts.push([cut, ...across]);
  }
  return [...cuts, sides.map((one) => one.text.length)];
}

function lineByLine(gold, answers, width) {
  const [sides, cuts] = [[gold, ...answers], lineCuts(gold, answers, width)];
  const lines = element("div", "lines");
  for (let n = 1; n < cuts.length; n++) {
    const texts = sides.map((one, s) => one.text.slice(cuts[n - 1][s], cuts[n][s]));
    const same = texts.every((text) => text === texts[0]);
    const unchanged = texts[1] === texts[2];
    const line = element("div", same ? "line same" : "line");
    // A line that both answers read alike is shown once, so that the changed lines stand out.
    sides.slice(0, same ? 1 : unchanged ? 2 : 3).forEach((one, s) => {
      const label = same ? "same" : unchanged && s ? "both" : one.label;
      const text = passage(one, cuts[n - 1][s], cuts[n][s]);
      text.classList.add(label);
      line.append(element("span", "label", label), text);
    });
    lines.append(line);
  }
  return lines;
}

function block(label, node) {
  return element("div", "", element("h3", "", label), node);
}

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

function answerSide([label, text, lengths]) {
  const places = placesOf(lengths);
  const spans = places.map((place) => place.slice(2));
  return side(label, text, "ins", spans, places);
}

function wholeTexts(sides) {
  const blocks = sides.map((one) => block(one.label, passage(one, 0, one.text.length)));
  return element("div", "whole", ...blocks);
}

// An answer is [label, text, lengths]. The gold's marks are those of the last, the new answer.
function comparison(goldText, answerTexts, layout, width) {
  const answers = answerTexts.map(answerSide);
  const gold = side("gold", goldText, "del", answers.at(-1).places);
  return layout === "lines" ? lineByLine(gold, answers, width) : wholeTexts([gold, ...answers]);
}

const unmarked = (texts) => wholeTexts(texts.map(([label, text]) => side(label, text, "", [])));
