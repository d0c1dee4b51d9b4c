// The review page: one question at a time. The browser keeps one log of steps for each pair of
// runs, so that a page for a longer draw, or a second tab, goes on from there.
// A step is a question's id and its judgement, which is null where it was skipped.

const rows = index.rows;
const STORED = `ocrbench:${index.draws.join()}`;
let log = [];
let judged = new Map();
let place = 0;

// Every change starts from what is stored now. Where nothing can be stored, the tab remembers.
function updateLog(change = () => {}) {
  const attempt = (use) => {
    try {
      if (byId("forgets").hidden) use();
    } catch {
      byId("forgets").hidden = false;
    }
  };
  attempt(() => (log = JSON.parse(localStorage.getItem(STORED) ?? "[]")));
  const result = change();
  attempt(() => localStorage.setItem(STORED, JSON.stringify(log)));
  // What a judgements file says goes before what the browser remembers.
  judged = new Map([...log.filter(([, judgement]) => judgement), ...Object.entries(index.earlier)]);
  return result;
}

const isOpen = (row) => !judged.has(row.question);
const nextOpen = (from) => rows.slice(from).find(isOpen)?.place ?? rows.length;

function choose(judgement = null) {
  updateLog(() => log.push([rows[place].question, judgement]));
  show(nextOpen(place + 1));
}

// It never goes back beyond this page's own questions.
function undo() {
  const last = updateLog(() => {
    const row = rows.find(({ question }) => question === log.at(-1)?.[0]);
    if (row) log.pop();
    return row;
  });
  if (last) show(last.place);
}

function save() {
  updateLog();
  const ids = [...judged.keys()].sort(new Intl.Collator("en", { numeric: true }).compare);
  const lines = ids.map((question) => `${JSON.stringify({ question, ...judged.get(question) })}\n`);
  const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
  element("a", { href, download: "judgements.jsonl" }).click();
}

function showReading(row, side) {
  const pieces = row.pieces[side].map((piece, n) =>
    n % 2 ? element("ins", "", visible(piece, UNSEEN)) : visible(piece),
  );
  const isEmpty = !row["ab"[side]];
  const reading = element("span", "framed", ...(isEmpty ? [element("bdi", "muted", "nothing")] : pieces));
  const context = (text) => element("span", "muted", visible(text));
  const node = byId(`text-${"ab"[side]}`);
  node.dir = directionOf(lettersOf(row.before + row.a + row.b + row.after)) ?? "ltr";
  node.replaceChildren(context(row.before), reading, isEmpty ? " " : "", context(row.after));
  node.classList.toggle("long", row.a.length + row.b.length > 240);
  node.scrollTop = 0;
}

const extent = ([x, y, right, bottom], gap = 0) =>
  ({ x: x - gap, y: y - gap, width: right - x + 2 * gap, height: bottom - y + 2 * gap });

// The JPEG is of that `part` of the page. A box is drawn clear of its letters.
function picture(jpeg, part, box, view = part) {
  const canvas = shape("svg", { viewBox: Object.values(extent(view)).join(" "), role: "img" });
  const href = `data:image/jpeg;base64,${jpeg}`;
  canvas.append(shape("image", { href, ...extent(part), preserveAspectRatio: "none" }));
  if (box) canvas.append(shape("rect", { class: "asked", ...extent(box, Math.max((box[3] - box[1]) / 5, (view[2] - view[0]) / 150)) }));
  return canvas;
}

function showPage(row) {
  const page = JSON.parse(byId(`page-${row.page}`).textContent);
  byId("sample-id").replaceChildren(visible(row.sample));
  byId("where").textContent = row.whole ? `about ${Math.round(100 * row.at)}% into its text` : "";
  byId("crop").replaceChildren(element("p", "hint", "The image could not be read. Skip this place."));
  byId("viewport").replaceChildren();
  if (!page.picture) return;
  const all = [0, 0, ...page.size];
  const band = [0, (row.at - 0.07) * all[3], all[2], (row.at + 0.07) * all[3]];
  const canvas = picture(page.picture, all, row.box);
  if (row.whole) canvas.append(shape("rect", { class: "about", ...extent(band) }));
  byId("viewport").append(canvas);
  const [jpeg, part] = row.crop ? [page.crops[row.question], row.crop] : [page.picture, all];
  byId("crop").replaceChildren(picture(jpeg, part, row.box, row.whole ? band : part));
  scrollToThePlace();
}

function scrollToThePlace() {
  const [viewport, mark] = [byId("viewport"), byId("viewport").querySelector("rect")];
  if (!mark) return;
  const [outer, inner] = [viewport, mark].map((node) => node.getBoundingClientRect());
  const middle = ({ x, y, width, height }) => [x + width / 2, y + height / 2];
  viewport.scrollBy(...middle(inner).map((at, axis) => at - middle(outer)[axis]));
}

function show(next) {
  place = next;
  const [row, open] = [rows[place], rows.filter(isOpen).length];
  Object.assign(byId("bar"), { max: rows.length, value: rows.length - open });
  byId("count").textContent = `${thousands(rows.length - open)} of ${thousands(rows.length)} judged`;
  byId("typing").hidden = true;
  byId("asking").hidden = !row;
  byId("done").hidden = Boolean(row);
  byId("again").hidden = !open;
  byId("tally").textContent = open ? `That was the last. ${thousands(open)} skipped.` : "All are judged.";
  document.activeElement.blur(); // Or Enter would press the button that was clicked last.
  if (!row) return;
  showReading(row, 0);
  showReading(row, 1);
  byId("names").replaceChildren(isolated(row.names.join("; ")));
  showPage(row);
  byId("viewport").focus({ preventScroll: true }); // The up and down keys scroll it.
}

// It starts from the longer reading, since to delete is quicker than to type.
function startTyping() {
  const { a, b } = rows[place];
  byId("typing").hidden = false;
  byId("typed").value = (b.length > a.length ? b : a).trim();
  byId("typed").focus();
}

const ACTIONS = {
  a: () => choose({ choice: "a" }),
  b: () => choose({ choice: "b" }),
  same: () => choose({ choice: "same" }),
  neither: startTyping,
  cancel: () => show(place),
  skip: () => choose(),
  zoom() {
    byId("viewport").classList.toggle("zoomed");
    scrollToThePlace();
  },
  undo,
  save,
  finish: save,
  again: () => show(nextOpen(0)),
};
for (const [id, action] of Object.entries(ACTIONS)) byId(id).onclick = action;
byId("typing").onsubmit = (event) => {
  event.preventDefault();
  choose({ choice: "neither", text: byId("typed").value.trim() });
};

const KEYS = {
  ...{ a: "a", b: "b", s: "same", n: "neither", 1: "a", 2: "b", 3: "same", 4: "neither" },
  ...{ arrowright: "skip", u: "undo", backspace: "undo", z: "zoom", w: "save", r: "again" },
  enter: "finish",
};

// On an Arabic or Russian keyboard, a key goes by where it lies.
const keyOf = ({ key, code }) =>
  (/^[ -~]+$/.test(key) ? key : code.replace(/^(Key|Digit)/, "")).toLowerCase();

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const isTyping = !byId("typing").hidden;
  const turn = { PageDown: 0.8, PageUp: -0.8 }[event.key];
  for (const text of turn ? document.querySelectorAll(".reading .text") : []) {
    if (text.scrollHeight > text.clientHeight) event.preventDefault();
    text.scrollBy(0, turn * text.clientHeight);
  }
  const takesEnter = event.key === "Enter" && event.target.matches("button");
  const typingKeys = { Enter: byId("typing").querySelector("button"), Escape: byId("cancel") };
  const button = isTyping ? typingKeys[event.key] : byId(KEYS[keyOf(event)]);
  if (takesEnter || !button?.offsetParent) return;
  event.preventDefault();
  if (!event.repeat) button.click(); // A key that is held down must not judge what nobody saw.
});

updateLog();
show(nextOpen(0));
