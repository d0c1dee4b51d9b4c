// Shows text so that all of it can be seen, and so that each line runs the right way.
// A text's turns are the [position, direction] at which its direction changes.

const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}]/u;
const PHRASE = new RegExp(`(${RIGHT_TO_LEFT.source}(?: *(?:${RIGHT_TO_LEFT.source}|\\p{M}))*)`, "u");
const TAG = /(<[/?!]?[A-Za-z][^<>\n]{0,200}>)/u;
const A_PHRASE = 12;
const UNSAFE = /([\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\p{Cs}])/u;
const UNSEEN = /((?![\t\n ])[\p{C}\p{Z}])/u;
const LAM_ALEF = /[\u0644\u06b5-\u06b8]\p{M}*[\u0622\u0623\u0625\u0627\u0671-\u0673]\p{M}*/u;
const LONGEST_MARK = 1400;
const THINNEST_MARK = 2.5;

// Nodes for a text: `odd` makes those of the pattern's one group, and `even` those of the rest.
function inPieces(text, pattern, odd, even) {
  const nodes = document.createDocumentFragment();
  text.split(pattern).forEach((piece, n) => piece && nodes.append((n % 2 ? odd : even)(piece)));
  return nodes;
}

// Text nodes, with code points in place of the characters that would hide or reorder text.
function visible(text, hidden = UNSAFE) {
  const code = (character) => character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  return inPieces(text, hidden, (one) => element("bdi", "code", `U+${code(one)}`), String);
}

// Keeps right-to-left words from reordering the sentence around them.
const isolated = (text) =>
  inPieces(text, PHRASE, (one) => element("bdi", "", visible(one)), visible);

// Among right-to-left text, a tag's brackets and slash would trade places.
function withReadableTags(text, hidden) {
  const plain = (piece) => visible(piece, hidden);
  const tag = (piece) => element("bdi", { className: "markup", dir: "ltr" }, plain(piece));
  return inPieces(text, TAG, tag, plain);
}

// `write` is `visible` or `withReadableTags`.
function mark(tag, text, write, lineRuns) {
  const isSlight = text.length < 9 || !text.trim();
  const whole = () => write(isSlight ? text.replaceAll("\n", "↵\n") : text, UNSEEN);
  const look = { className: RIGHT_TO_LEFT.test(text) ? "deep" : "" };
  // A line runs as its gold does, and a phrase that is added in another direction keeps its own.
  const letters = lettersOf(text);
  if (letters.length >= A_PHRASE && directionOf(letters) !== lineRuns) look.dir = directionOf(letters);
  if (text.length <= LONGEST_MARK) return element(tag, look, whole());
  const grapheme = new Intl.Segmenter().segment(text).containing(LONGEST_MARK / 2);
  const head = text.slice(0, grapheme.index);
  const onclick = ({ target }) => target.parentNode.replaceChildren(whole());
  const rest = `${thousands(text.length - head.length)} more characters`;
  const start = write(isSlight ? head.replaceAll("\n", "↵") : head, UNSEEN);
  return element(tag, look, start, element("button", { dir: "ltr", onclick }, rest));
}

// Lam and alef are one glyph and a tag is set apart, so a mark must take all of either.
function snapped(spans, text) {
  const units = [...text.matchAll(new RegExp(`${TAG.source}|${LAM_ALEF.source}`, "gu"))];
  const around = new Map();
  for (const { 0: unit, index } of units) {
    for (let at = index + 1; at < index + unit.length; at++) around.set(at, [index, index + unit.length]);
  }
  return spans.map(([start, end]) =>
    start < end ? [around.get(start)?.[0] ?? start, around.get(end)?.[1] ?? end] : [start, end],
  );
}

// A font may have any other ligature, and draws it with its first letter. Only measuring tells.
function widenThinMarks(root) {
  let thin = [...root.querySelectorAll("del, ins")];
  for (let letters = 0; letters < 4 && thin.length; letters++) {
    thin = thin.filter((node) => node.getBoundingClientRect().width < THINNEST_MARK);
    thin.forEach(takeLetterBefore);
  }
}

function takeLetterBefore(node) {
  const before = node.previousSibling;
  const letter = before?.data?.slice(-20).match(/[^\p{M}\s]\p{M}*$/u)?.[0];
  if (!letter) return node.classList.add("thin");
  before.data = before.data.slice(0, -letter.length);
  node.prepend(letter);
}

function lettersOf(text) {
  const outsideTags = text.slice(0, 2000).split(TAG).filter((_, n) => n % 2 === 0);
  return outsideTags.join("").match(/\p{L}/gu) ?? [];
}

// A line of numbers or tags has no direction of its own.
function directionOf(letters) {
  if (!letters.length) return null;
  const backwards = letters.filter((letter) => RIGHT_TO_LEFT.test(letter));
  return 2 * backwards.length > letters.length ? "rtl" : "ltr";
}

// Sorts the turns and keeps the real ones. Of several at one position, the last counts.
function tidied(turns, length) {
  const byPosition = [...new Map(turns)].sort((a, b) => a[0] - b[0]);
  const inside = byPosition.filter(([at]) => at === 0 || at < length);
  return inside.filter(([, direction], n) => direction !== inside[n - 1]?.[1]);
}

// `cuts` are the starts of its lines after the first.
function turnsOf(text, cuts) {
  if (!RIGHT_TO_LEFT.test(text)) return [[0, "ltr"]];
  const starts = [0, ...cuts];
  const lines = starts.map((at, n) => [at, directionOf(lettersOf(text.slice(at, starts[n + 1])))]);
  const turns = lines.filter(([, direction]) => direction);
  return tidied(turns.length ? [[0, turns[0][1]], ...turns] : [[0, "ltr"]], text.length);
}
