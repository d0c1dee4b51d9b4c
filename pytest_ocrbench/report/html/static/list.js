// The list of samples, its filters, the address and the keys. `report` is the page's own part.
// The address stands for the whole view: the filters, the section, the open sample and its form.
// Whatever changes the view changes the address first, and `follow` does the rest.

const PAGE = 50;
const filters = byId("filters");
const fields = Object.fromEntries([...filters.querySelectorAll("[name]")].map((f) => [f.name, f]));
const usualOrder = fields.order.options[0].value;
const listBody = byId("list").tBodies[0];
const collator = new Intl.Collator("en", { numeric: true });
const ORDERS = { ...report.orders, id: (a, b) => collator.compare(a.id, b.id) };
// Each gives a row's values, which may depend on what the other filters have chosen.
const FACETS = { benchmark: (row) => [row.benchmark], slice: (row) => row.slices, ...report.facets };
const severalBenchmarks = index.rows.some((row) => row.benchmark !== index.rows[0].benchmark);
let matches = [];
let listed = null; // the filters that `matches` are for
let searchTexts;
let section = "";
let origin = null; // the link that was followed last
let left = null; // the sample that was open last, and whether the list had opened it

const chosenNow = () => Object.fromEntries(Object.entries(fields).map(([n, f]) => [n, f.value]));

function setFilters(state) {
  for (const [name, field] of Object.entries(fields)) {
    const value = state.get(name) ?? "";
    const offered = !field.options || [...field.options].some((option) => option.value === value);
    // A filter that nothing matches must show nothing, not everything.
    if (!offered && name !== "order") field.add(new Option(value, value));
    field.value = value;
  }
  fields.order.value ||= usualOrder;
}

function matching(rows, chosen) {
  const facets = Object.entries(FACETS).filter(([name]) => chosen[name]);
  const kept = rows.filter(report.keeps?.[chosen.order] ?? Boolean);
  return kept.filter((row) => facets.every(([name, of]) => of(row, chosen).includes(chosen[name])));
}

// Each option counts the rows that choosing it would leave.
function offerOptions(name, rows, chosen) {
  const others = { ...chosen, [name]: "" };
  const counts = new Map(chosen[name] ? [[chosen[name], 0]] : []);
  for (const row of matching(rows, others)) {
    for (const value of FACETS[name](row, others)) counts.set(value, (counts.get(value) ?? 0) + 1);
  }
  const titles = report.titles?.[name] ?? new Map();
  const named = [...titles.keys()].filter((value) => counts.has(value));
  const rest = [...counts.keys()].filter((value) => !titles.has(value)).sort(collator.compare);
  const field = fields[name];
  field.length = 1;
  for (const value of [...named, ...rest])
    field.add(new Option(`${titles.get(value) ?? value} (${thousands(counts.get(value))})`, value));
  field.value = chosen[name];
}

// A narrow screen has no headings, so the cell names itself there.
function lastCell(text) {
  const cell = element("td", "number", text);
  cell.dataset.title = byId("order-title").textContent.toLowerCase();
  return cell;
}

function listRow(row, chosen) {
  const link = element("a", { href: address(row) }, element("bdi", "", row.id));
  const where = severalBenchmarks ? [row.benchmark] : [];
  const slices = [...where, ...row.slices.map((s) => s.replace(/^.*?=/, ""))].join(" · ");
  const cells = report.cells(row, element("td", "muted wide", slices), chosen);
  const line = element("tr", "", element("th", "", link), ...cells);
  line.onclick = ({ target }) => link.contains(target) || getSelection().toString() || link.click();
  // The section and a sample's form may have changed since the row was made.
  link.onclick = () => void (link.href = address(row));
  return line;
}

function showMore(upTo = listBody.rows.length + PAGE) {
  const chosen = chosenNow();
  for (const row of matches.slice(listBody.rows.length, upTo)) listBody.append(listRow(row, chosen));
  byId("more").hidden = listBody.rows.length >= matches.length;
}

async function showList() {
  const chosen = chosenNow();
  const state = JSON.stringify(chosen);
  byId("remark").replaceChildren(report.remark?.(chosen) ?? "");
  if (state === listed) return;
  const sought = searchable(chosen.search).trim();
  if (sought) [listed, byId("count").textContent] = [null, "Searching…"];
  const texts = sought ? await (searchTexts ??= textsToSearch()) : [];
  if (state === listed || state !== JSON.stringify(chosenNow())) return;
  listed = state;
  const found = index.rows.filter((row) => !sought || texts[row.place].includes(sought));
  for (const name of Object.keys(FACETS)) offerOptions(name, found, chosen);
  matches = matching(found, chosen).sort((a, b) => ORDERS[chosen.order](a, b, chosen));
  byId("order-title").textContent = report.orderTitle(chosen);
  byId("count").textContent =
    `${thousands(matches.length)} of ${thousands(index.rows.length)} samples`;
  listBody.replaceChildren();
  showMore();
}

function focusRow(place) {
  if (place >= listBody.rows.length && place < listBody.rows.length + 20 * PAGE)
    showMore(place + PAGE);
  listBody.rows[Math.max(place, 0)]?.querySelector("a").focus();
}

function address(row) {
  const state = new URLSearchParams();
  for (const [name, field] of Object.entries(fields)) {
    if (field.value && !(name === "order" && field.value === usualOrder))
      state.set(name, field.value);
  }
  if (section) state.set("at", section);
  if (listBody.rows.length > PAGE && listed === JSON.stringify(chosenNow())) state.set("rows", listBody.rows.length);
  for (const [name, value] of report.state?.() ?? []) state.append(name, value);
  if (row) {
    state.set("of", row.benchmark);
    state.set("sample", row.id);
    for (const [name, value] of Object.entries(choice)) if (value) state.set(name, value);
  }
  return linkTo(state);
}

// A history entry's state says that it was shown before, and what opened its sample.
function rewriteAddress() {
  history.replaceState(history.state ?? {}, "", address(shown.row));
}

function go(hash, opener) {
  const isNew = (hash === "#" ? "" : hash) !== location.hash;
  if (isNew) history.pushState({ opener }, "", hash);
  return follow(true);
}

// When the reader comes back to an entry, the browser restores its place on the page.
async function follow(arrives) {
  const hash = location.hash.slice(1);
  const state = new URLSearchParams(byId(hash) ? { at: hash } : hash);
  section = byId(state.get("at"))?.closest("main") ? state.get("at") : "";
  setFilters(state);
  report.restore?.(state);
  await showList();
  if (hash !== location.hash.slice(1)) return;
  showMore(+state.get("rows") || 0);

  const benchmark = state.get("of") ?? state.get("benchmark");
  const wanted = (row) =>
    row.id === state.get("sample") && row.benchmark === (benchmark ?? row.benchmark);
  const row = state.has("sample") && index.rows.find(wanted);
  if (row) return openSample(row, state);
  hideSample();
  if (state.has("sample"))
    byId("remark").replaceChildren(visible(`This report lists no sample ${state.get("sample")}.`));
  rewriteAddress();
  if (left?.fromList) setTimeout(focusRow, 0, matches.indexOf(left.row));
  else if (!arrives) origin?.focus({ preventScroll: true });
  else if (section || Object.keys(fields).some((name) => state.has(name))) arriveAt(byId(section || "samples"));
  left = null;
}

async function openSample(row, state) {
  for (const name of Object.keys(choice)) {
    const offered = [...byId(name).children].some((button) => button.value === state.get(name));
    if (offered) choice[name] = state.get(name);
  }
  const place = matches.indexOf(row);
  byId("sample-place").textContent =
    place < 0 ? "" : `${thousands(place + 1)} of ${thousands(matches.length)}`;
  byId("previous").disabled = place <= 0;
  byId("next").disabled = place === matches.length - 1;
  left = { row, fromList: history.state?.opener !== "page" };
  const showing = showSample(row);
  rewriteAddress();
  await showing;
}

function arriveAt(target) {
  target.scrollIntoView();
  target.tabIndex = -1;
  const firstRow = target.id === "samples" && listBody.querySelector("a");
  (firstRow || target).focus({ preventScroll: true });
}

function step(by) {
  const row = matches[matches.indexOf(shown.row) + by];
  if (!row) return;
  history.replaceState(history.state, "", address(row));
  follow(false);
}

// A sample that was opened from this page has an entry of its own, which closing takes back.
function closeSample() {
  hideSample();
  if (history.state?.opener) return history.back();
  rewriteAddress();
  follow(false);
}

function changeFilters(isTyping) {
  const goesOn = isTyping && history.state?.isTyping;
  section = "";
  history[goesOn ? "replaceState" : "pushState"]({ isTyping }, "", address());
  showList();
}

const press = (id) => () => byId(id).click();
const SAMPLE_KEYS = {
  j: () => step(1),
  k: () => step(-1),
  Escape: closeSample,
  r: () => byId("form").querySelector("[aria-pressed=false]")?.click(),
  c: () => byId("rerun").hidden || byId("copy").click(),
  "+": press("zoom-in"),
  "=": press("zoom-in"),
  "-": press("zoom-out"),
  0: press("zoom-fit"),
};
const LIST_KEYS = {
  j: () => moveInList(1),
  k: () => moveInList(-1),
  "/": () => (fields.search.focus(), fields.search.select()),
};
const ROW_KEYS = { ...LIST_KEYS, ArrowDown: LIST_KEYS.j, ArrowUp: LIST_KEYS.k };

function moveInList(by) {
  focusRow([...listBody.rows].indexOf(document.activeElement.closest("tr")) + by);
}

addEventListener("keydown", (event) => {
  const takesLetters = event.target.matches("[type=search]") && event.key !== "Escape";
  if (event.ctrlKey || event.metaKey || event.altKey || takesLetters) return;
  const keys = dialog.open ? SAMPLE_KEYS : listBody.contains(event.target) ? ROW_KEYS : LIST_KEYS;
  if (!Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key]();
});
fields.search.onkeydown = async ({ key }) => {
  if (key !== "Enter" && key !== "ArrowDown") return;
  await showList();
  setTimeout(focusRow, 0, 0);
};
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  origin = link;
  const target = link.hash.slice(1);
  if (byId(target)) {
    section = target;
    return go(address());
  }
  const opensSample = new URLSearchParams(target).has("sample");
  go(link.hash, opensSample && (listBody.contains(link) ? "list" : "page"));
});
addEventListener("popstate", ({ state }) => follow(!state));
filters.oninput = ({ target }) => changeFilters(target === fields.search);
filters.onsubmit = (event) => event.preventDefault();
filters.onreset = (event) => {
  event.preventDefault();
  go("#");
};
byId("previous").onclick = () => step(-1);
byId("next").onclick = () => step(1);
byId("close").onclick = dialog.oncancel = closeSample;
byId("more").onclick = () => {
  showMore(listBody.rows.length + 4 * PAGE);
  rewriteAddress();
};
byId("benchmark-filter").hidden = !severalBenchmarks;
for (const button of document.querySelectorAll(".unfold")) {
  button.onclick = () => {
    const folded = button.closest("tbody").querySelectorAll("tr[hidden]");
    for (const row of folded) row.hidden = false;
    folded[0].querySelector("a")?.focus();
    button.remove();
  };
}

follow(!history.state);
