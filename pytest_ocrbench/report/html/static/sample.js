// The dialog that shows one sample: its texts, and its zoomable image with the boxes drawn over it.
// A detail has `labels` for its runs, and `answers` that each name the runs which gave them.

const dialog = byId("sample");
const viewport = byId("viewport");
const choice = { form: null, layout: null };
const switches = { whose: null, matched: true, missed: true, spurious: true };
let shown = {};
let zoom = 1;

const answerOf = (detail, run) => detail?.answers.find((answer) => answer.runs.includes(run));
const lettersInALine = () => Math.max(30, (byId("texts").clientWidth - report.labelWidth) / 9.5);

async function showSample(row) {
  const mine = (shown = { row });
  const detail = await detailOf(row);
  if (shown !== mine) return;
  shown.detail = detail;
  byId("sample-id").textContent = row.id;
  byId("sample-slices").textContent = [row.benchmark, ...row.slices].join(" · ");
  const wasOpen = dialog.open;
  if (!wasOpen) dialog.showModal();
  showPicture(row, detail);
  report.showSample(row, detail);
  showFacts(detail);
  showTexts();
  byId("text-pane").scrollTo(0, 0);
  const focused = document.activeElement;
  if (!wasOpen || !dialog.contains(focused) || focused.disabled) byId("text-pane").focus();
}

function hideSample() {
  shown = {};
  dialog.close();
}

function showFacts(detail) {
  const tokens = detail?.tokens && `${detail.tokens} tokens`;
  const facts = {
    "Looks for": detail?.query,
    Prompt: detail?.prompt,
    Finish: [detail?.finish, tokens].filter(Boolean).join(", "),
    "Not normalised": detail?.answers.at(-1).unprepared,
    Image: detail?.image,
  };
  byId("facts").replaceChildren();
  for (const [name, text] of Object.entries(facts)) {
    if (text) byId("facts").append(element("dt", "", name), element("dd", "", visible(text)));
  }
}

function showTexts() {
  const { detail } = shown;
  const [target, golds] = [byId("texts"), detail?.gold ?? {}];
  byId("text-tools").hidden = !Object.keys(golds).length;
  byId("legend").hidden = Boolean(detail?.reference); // Neither answer is known to be wrong.
  const hasTwoForms = "normalised" in golds || Boolean(detail?.leaves);
  byId("form").hidden = !hasTwoForms;
  if (!detail)
    return target.replaceChildren("The report had no room for these texts. The run file has them.");
  const columns = detail.task === "text2d";
  const layout = choice.layout ?? (columns ? "whole" : "lines");
  const form = hasTwoForms ? (choice.form ?? "normalised") : "raw";
  for (const [name, value] of Object.entries({ form, layout })) {
    for (const button of byId(name).children) button.ariaPressed = button.value === value;
  }
  const inForm = (forms) => forms[form] ?? forms.raw?.replaceAll("\n", " ");
  const answers = report.answers(detail).map(({ text, marks, runs, number, kind = "answer" }) => {
    const label = nameOf(runs, detail.labels);
    return { label, text: inForm(text), marks: marks[form], runs, number, kind };
  });
  const gold = { label: detail.reference ?? "gold", text: inForm(golds) };
  const width = columns ? Infinity : lettersInALine();
  target.className = columns ? "columns" : "";
  const leaves = form === "normalised" && detail.leaves;
  byId("layout").hidden = Boolean(leaves);
  if (leaves) target.replaceChildren(leafTable(leaves, answers, gold.label));
  else if (form in golds) target.replaceChildren(comparison(gold, answers, detail.labels, layout, width));
  else target.replaceChildren(unmarked(answers));
  if (form === "raw" && detail.markup)
    target.append(unmarked([{ label: "the model's own markup", text: detail.markup, kind: "own" }]));
  widenThinMarks(target);
}

// Shows the texts anew, with the same part of the gold under the tools as before.
function keepingThePlace(change) {
  const covers = () => [...byId("texts").querySelectorAll("[data-from]")];
  const edge = () => byId("text-tools").getBoundingClientRect().bottom;
  const first = covers().find((node) => node.getBoundingClientRect().bottom > edge());
  const box = first?.getBoundingClientRect();
  const hidden = box ? (edge() - box.top) / box.height : 0;
  const isAtTheTop = !first || (hidden <= 0.01 && first === covers()[0]);
  change();
  if (isAtTheTop) return;
  const place = +first.dataset.from + hidden * (first.dataset.to - first.dataset.from);
  const now = covers().find((node) => node.dataset.to > place);
  if (!now) return;
  now.scrollIntoView();
  const { top, height } = now.getBoundingClientRect();
  const within = (place - now.dataset.from) / (now.dataset.to - now.dataset.from);
  byId("text-pane").scrollBy(0, top + within * height - edge());
}

function rectangle(kind, [x1, y1, x2, y2], title) {
  const [x, y] = [Math.min(x1, x2), Math.min(y1, y2)];
  const size = { width: Math.abs(x2 - x1), height: Math.abs(y2 - y1) };
  return shape("rect", { class: kind, x, y, ...size }, shape("title", {}, title));
}

// Returns the legend, whose boxes switch each kind on and off.
function drawBoxes(layer, boxes) {
  layer.replaceChildren();
  return Object.entries(boxes).map(([kind, { count, drawn }]) => {
    for (const [box, title] of drawn) layer.append(rectangle(kind, box, title));
    const check = element("input", { type: "checkbox", checked: switches[kind] });
    check.onchange = () => layer.classList.toggle(`no-${kind}`, !(switches[kind] = check.checked));
    check.onchange();
    const swatch = shape("svg", { width: 22, height: 14 }, rectangle(kind, [1, 2, 21, 12], kind));
    const some = drawn.length < count && ` (${thousands(drawn.length)} drawn)`;
    return element("label", "", check, swatch, ` ${thousands(count)} ${kind}`, some);
  });
}

// `sets` has each run's boxes by its label, the newest first.
function showBoxes(canvas, sets) {
  const [layer, legend] = [canvas.appendChild(shape("g", {})), element("span", "legend")];
  const options = [...sets.keys()].map((run) => new Option(run, run, false, run === switches.whose));
  const whose = element("select", { ariaLabel: "Whose boxes", hidden: sets.size < 2 }, ...options);
  const draw = () => legend.replaceChildren(...drawBoxes(layer, sets.get(whose.value)));
  whose.onchange = () => {
    switches.whose = whose.value;
    draw();
  };
  byId("box-tools").append(whose, legend);
  draw();
}

function showPicture(row, detail) {
  const boxes = (detail?.labels ?? []).map((label, run) => [label, answerOf(detail, run).boxes]);
  const sets = new Map(boxes.filter(([, some]) => some).reverse());
  // Without the image, boxes are drawn on a blank sheet.
  const sheet = [null, ...((sets.size && detail.size) || [])];
  const [, width, height, reduced] = row.picture ?? sheet;
  const pages = row.pages ? `; ${1 + row.later.length} of ${thousands(row.pages)} pages` : "";
  const about = `${width} × ${height}${pages}${reduced ? "; this copy is coarser than the model's" : ""}`;
  const why = row.unreadable ?? (detail?.image ? "The report had no room for this image." : "");
  byId("picture-note").replaceChildren(row.picture ? about : visible(why));
  byId("box-tools").replaceChildren();
  byId("panes").className = !width ? "no-picture" : width > 2.5 * height ? "strip" : "";
  viewport.replaceChildren();
  if (!width) return;

  const canvas = shape("svg", { role: "img" });
  canvas.ariaLabel = `The image of ${row.id}`;
  canvas.append(shape("rect", { width, height, fill: "white" }));
  // A document's later pages lie below its first, as wide as that.
  let bottom = 0;
  for (const [number, across, down] of [row.picture ?? sheet, ...(row.later ?? [])]) {
    const place = { y: bottom && bottom + width / 50, width, height: (down * width) / across };
    const href = row.picture && `data:image/jpeg;base64,${byId(`picture-${number}`).textContent}`;
    if (href) canvas.append(shape("image", { href, ...place, preserveAspectRatio: "none" }));
    bottom = place.y + place.height;
  }
  canvas.setAttribute("viewBox", `0 0 ${width} ${bottom}`);
  if (detail?.pointer) {
    const [x, y] = detail.pointer;
    const reach = width / 150;
    const box =
      detail.pointer.length === 4 ? detail.pointer : [x - reach, y - reach, x + reach, y + reach];
    canvas.append(rectangle("asked", box, "where the prompt points"));
  }
  if (sets.size) showBoxes(canvas, sets);
  viewport.append(canvas);
  zoomTo(1);
  viewport.scrollTo(0, 0);
  const sought = detail?.task === "find" ? ".matched, .missed" : ".asked";
  canvas.querySelector(sought)?.scrollIntoView({ block: "center" });
}

// Moves the image to the line of the gold that a mark is in. `records.layout_of` has the format.
function showPlaceOf(mark) {
  const [size, ...lines] = shown.detail.layout.split(",").map((row) => row.split(" ").map(Number));
  const [canvas, text, row] = [viewport.firstChild, mark.closest(".text"), mark.closest("[data-from]")];
  if (!(canvas && row && lines.length)) return;
  const before = new Range();
  before.selectNodeContents(text);
  before.setEndBefore(mark);
  const { from, to } = row.dataset;
  const share = +from + ((to - from) * (before.toString().length + 0.5)) / (text.textContent.length + 1);
  let rest = share * lines.reduce((sum, line) => sum + line[4], 0);
  const line = lines.find((one) => (rest -= one[4]) < 0) ?? lines.at(-1);
  const scale = size[0] ? canvas.viewBox.baseVal.width / size[0] : 1;
  canvas.querySelector(".sought")?.remove();
  const box = rectangle("asked sought", line.map((n) => n * scale), "the mark's line");
  canvas.appendChild(box).scrollIntoView({ block: "center", inline: "center" });
}

// Keeps the point at (x, y) of the viewport where it is. At 1, the image fills the width.
function zoomTo(level, x = viewport.clientWidth / 2, y = viewport.clientHeight / 2) {
  const canvas = viewport.firstChild;
  if (!canvas) return;
  const factor = clamp(level, 0.25, 12) / zoom;
  const left = (viewport.scrollLeft + x) * factor - x;
  const top = (viewport.scrollTop + y) * factor - y;
  zoom *= factor;
  canvas.style.width = `${100 * zoom}%`;
  viewport.scrollTo(left, top);
}

function zoomAt(event, level) {
  const corner = viewport.getBoundingClientRect();
  zoomTo(level, event.clientX - corner.left, event.clientY - corner.top);
}

for (const name of Object.keys(choice)) {
  byId(name).onclick = ({ target }) => {
    choice[name] = target.value ?? choice[name];
    rewriteAddress();
    keepingThePlace(showTexts);
  };
}
byId("texts").onclick = ({ target }) => target.matches("del, ins, .gap") && showPlaceOf(target);
byId("zoom-in").onclick = () => zoomTo(zoom * 1.5);
byId("zoom-out").onclick = () => zoomTo(zoom / 1.5);
byId("zoom-fit").onclick = () => zoomTo(1);
viewport.ondblclick = (event) => zoomAt(event, zoom > 1 ? 1 : 2.5);
viewport.onwheel = (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoomAt(event, zoom * Math.exp(-clamp(event.deltaY, -30, 30) / 100));
};
viewport.onpointermove = (event) => {
  if (event.buttons === 1 && event.pointerType === "mouse") {
    viewport.scrollBy(-event.movementX, -event.movementY);
  }
};
