// The list of samples: its filters, the keys, and the address that stands for all of it.
// Each report's rows.js says what its rows hold.

const PAGE = 50;
const filters = byId("filters");
const fields = Object.fromEntries(
  [...filters.elements].filter((f) => f.name).map((f) => [f.name, f]),
);
const listBody = byId("list").tBodies[0];
const collator = new Intl.Collator("en", { numeric: true });
const ORDERS = { ...OWN_ORDERS, id: (a, b) => collator.compare(a.id, b.id) };
const FACETS = { benchmark: (row) => [row.benchmark], slice: (row) => row.slices, ...OWN_FACETS };
let matches = [];
let listed = null;

function fillFilters() {
  for (const [name, valuesOf] of Object.entries(FACETS)) {
    const counts = new Map();
    for (const value of index.rows.flatMap(valuesOf))
      counts.set(value, (counts.get(value) ?? 0) + 1);
    for (const value of [...counts.keys()].sort(collator.compare)) {
      fields[name].add(new Option(`${value} (${thousands(counts.get(value))})`, value));
    }
  }
}

function address(row) {
  const state = new URLSearchParams();
  for (const [name, field] of Object.entries(fields)) {
    if (field.value && !(name === "order" && field.value === usualOrder))
      state.set(name, field.value);
  }
  if (row) {
    state.set("of", row.benchmark);
    state.set("sample", row.id);
  }
  return linkTo(state);
}

function listRow(row) {
  const link = element("a", "", row.id);
  link.href = address(row);
  const where = fields.benchmark.length > 2 ? [row.benchmark] : [];
  const slices = [...where, ...row.slices.map((s) => s.replace(/^.*?=/, ""))].join(" · ");
  const cells = listCells(row, element("td", "muted wide", slices), fields.order.value);
  const line = element("tr", "", element("th", "", link), ...cells);
  line.onclick = (event) => event.target === link || getSelection().toString() || link.click();
  return line;
}

function showMore(upTo = listBody.rows.length + PAGE) {
  for (const row of matches.slice(listBody.rows.length, upTo)) listBody.append(listRow(row));
  byId("more").hidden = listBody.rows.length >= matches.length;
}

async function showList() {
  const state = address();
  if (state === listed) return;
  const sought = searchable(fields.search.value).trim();
  if (sought) byId("count").textContent = "Searching…";
  const texts = sought ? await textsToSearch() : [];
  if (state !== address()) return;
  listed = state;
  const chosen = Object.entries(FACETS).filter(([name]) => fields[name].value);
  matches = index.rows
    .filter((row) => chosen.every(([name, valuesOf]) => valuesOf(row).includes(fields[name].value)))
    .filter(
      (row) => !sought || searchable(row.id).includes(sought) || texts[row.place]?.includes(sought),
    )
    .sort(ORDERS[fields.order.value]);
  byId("order-title").textContent = orderTitle(fields.order.value);
  byId("count").textContent =
    `${thousands(matches.length)} of ${thousands(index.rows.length)} samples`;
  listBody.replaceChildren();
  showMore();
}

async function follow() {
  if (byId(location.hash.slice(1))) return showList();
  const state = new URLSearchParams(location.hash.slice(1));
  for (const [name, field] of Object.entries(fields)) {
    const value = state.get(name) ?? "";
    const offered = !field.options || [...field.options].some((option) => option.value === value);
    // A filter that nothing matches must show nothing, not everything.
    if (!offered && name !== "order") field.add(new Option(`${value} (0)`, value));
    field.value = value;
  }
  fields.order.value ||= usualOrder;
  await showList();
  const benchmark = state.get("of") ?? state.get("benchmark");
  const wanted = (row) =>
    row.id === state.get("sample") && row.benchmark === (benchmark ?? row.benchmark);
  const row = state.has("sample") && index.rows.find(wanted);
  if (!row) {
    hideSample();
    if (state.size) byId("samples").scrollIntoView();
    return;
  }
  const place = matches.indexOf(row);
  byId("sample-place").textContent =
    place < 0 ? "" : `${thousands(place + 1)} of ${thousands(matches.length)}`;
  byId("previous").disabled = place <= 0;
  byId("next").disabled = place === matches.length - 1;
  await showSample(row);
}

function step(by) {
  const row = matches[matches.indexOf(shown.row) + by];
  if (!row) return;
  history.replaceState(null, "", address(row));
  follow();
}

function focusRow(place) {
  if (place >= listBody.rows.length && place < listBody.rows.length + 20 * PAGE)
    showMore(place + PAGE);
  listBody.rows[Math.max(place, 0)]?.querySelector("a").focus();
}

function closeSample() {
  const place = matches.indexOf(shown.row);
  history.replaceState(null, "", address());
  hideSample();
  focusRow(place);
}

function moveInList(by) {
  focusRow([...listBody.rows].indexOf(document.activeElement.closest("tr")) + by);
}

const SAMPLE_KEYS = {
  j: () => step(1),
  k: () => step(-1),
  Escape: closeSample,
  r: () => byId("form").querySelector("[aria-pressed=false]")?.click(),
  "+": () => byId("zoom-in").click(),
  "-": () => byId("zoom-out").click(),
  0: () => byId("zoom-fit").click(),
};
const LIST_KEYS = {
  j: () => moveInList(1),
  k: () => moveInList(-1),
  "/": () => fields.search.focus(),
};
const ROW_KEYS = { ...LIST_KEYS, ArrowDown: LIST_KEYS.j, ArrowUp: LIST_KEYS.k };

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === fields.search) return;
  const keys = dialog.open ? SAMPLE_KEYS : listBody.contains(event.target) ? ROW_KEYS : LIST_KEYS;
  if (!Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key]();
});
addEventListener("hashchange", follow);
filters.oninput = () => {
  history.replaceState(null, "", address());
  showList();
};
filters.onsubmit = (event) => event.preventDefault();
fields.search.onkeydown = async ({ key }) => {
  if (key !== "Enter" && key !== "ArrowDown") return;
  await showList();
  setTimeout(focusRow, 0, 0);
};
filters.onreset = (event) => {
  event.preventDefault();
  history.replaceState(null, "", "#");
  follow();
};
byId("more").onclick = () => showMore(listBody.rows.length + 4 * PAGE);
byId("previous").onclick = () => step(-1);
byId("next").onclick = () => step(1);
byId("close").onclick = closeSample;
for (const button of document.querySelectorAll(".unfold")) {
  button.onclick = () => {
    button.closest("tbody").className = "";
    button.remove();
  };
}
// A link to the address that is already shown changes nothing, so it raises no event.
addEventListener("click", ({ target }) => target.closest("a")?.hash === location.hash && follow());

fillFilters();
byId("benchmark-filter").hidden = fields.benchmark.length <= 2;
fields.order.value = usualOrder;
follow();
