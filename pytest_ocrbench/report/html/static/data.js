// The packed samples, and the one way in which text enters the page: as text nodes.

const byId = (id) => document.getElementById(id);
const index = JSON.parse(byId("index").textContent);
index.rows.forEach((row, place) => (row.place = place));

// `properties` is an object of them, or just the class.
function element(tag, properties, ...children) {
  const node = document.createElement(tag);
  Object.assign(node, typeof properties === "string" ? { className: properties } : properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

const maker = (namespace) => (tag, attributes, ...children) => {
  const node = document.createElementNS(`http://www.w3.org/${namespace}`, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
};
const [shape, math] = ["2000/svg", "1998/Math/MathML"].map(maker);

const muted = (text) => element("span", "muted", text);
const thousands = (count) => count.toLocaleString("en");
const fixed = (value, beside) => (value == null ? "–" : value.toFixed(digitsFor(value, beside)));
// Enough digits to tell a value from the one beside it.
const digitsFor = (a, b) => clamp(Math.ceil(-Math.log10(Math.abs(a - (b ?? a)) || 1)), 3, 6);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const linkTo = (state) => `#${new URLSearchParams(state)}`;

function listOf(names) {
  const rest = names.length > 4 ? ` and ${names.length - 3} more` : "";
  return names.slice(0, rest ? 3 : 4).join(", ") + rest;
}

// The details of the samples in one chunk, or none where the file had no room for them.
async function unpack(number) {
  const packed = byId(`chunk-${number}`);
  if (!packed) return [];
  const binary = atob(packed.textContent);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}

async function detailOf(row) {
  return (await unpack(Math.floor(row.place / index.chunkSize)))[row.place % index.chunkSize];
}

// Without case, accents, vowel marks, tatweel and hyphens. Upper case is where "ı" meets "i", and "ß" "ss".
const searchable = (text) =>
  text
    .normalize("NFKD")
    .replace(/[\p{M}\p{Cf}\u0640]/gu, "")
    .toUpperCase()
    .replace(/[-¬⸗‐]\s*/g, "") // So a word is found that a line's end has cut.
    .replace(/\s{2,}|[^\S ]/g, " ");

// For each row, what a search looks through. This unpacks every chunk.
async function textsToSearch() {
  const textOf = (detail) => [detail.gold.raw ?? detail.gold.normalised, ...report.searched(detail)];
  const length = Math.ceil(index.rows.length / index.chunkSize);
  const chunks = Array.from({ length }, async (_, number) =>
    (await unpack(number)).map((detail) => searchable(textOf(detail).join(" "))),
  );
  const texts = (await Promise.all(chunks)).flat();
  return index.rows.map((row) => `${searchable(row.id)}\n${texts[row.place] ?? ""}`);
}
