"use strict";
// Names reach the page only through textContent and attributes, so they stay text.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const MOST_CLASSES_IN_MATRIX = 62;
const FEW_CARDS = 12;
const FEW_WIDE_CARDS = 5;
const CAPTIONS = { image: data.noun, own: "as label", rival: "as rival", joint: "as both" };
const LISTS = {
  suspects: {
    heading: "Likely label errors",
    about:
      `Those where ${data.disputed}, by the widest gap first. A model learns the ` +
      "wrong labels that it is trained on, so look among images that it was not trained on.",
  },
  ambiguous: { heading: `Ambiguous ${data.noun}s`, about: "Two capsules are at least 0.3 long." },
};

function add(parent, tag, text, className) {
  const element = parent.appendChild(document.createElement(tag));
  if (text !== undefined) element.textContent = text;
  if (className) element.className = className;
  return element;
}

// The cards

function sizeCards() {
  const [height, width] = data.tile;
  const { style, classList } = byId("cards");
  classList.toggle("small", data.smallTiles);
  style.setProperty("--side", data.smallTiles ? "72px" : "176px");
  style.setProperty("--tiles", data.panels.length + (data.method ? 1 : 0));
  style.setProperty("--aspect", `${width} / ${height}`);
  style.setProperty("--share", `${(100 * width) / Math.max(height, width)}%`);
}

// Pictures are elements, not backgrounds, because browsers leave backgrounds out of print.
function addTile(tiles, src, caption) {
  const column = add(tiles, "div");
  const tile = add(column, "div", undefined, "tile");
  Object.assign(add(tile, "img"), { src, alt: caption });
  add(column, "div", caption);
  return tile;
}

function addCard(image) {
  const card = add(byId("cards"), "div", undefined, "card");
  const label = data.classes[image.label];
  card.dataset.index = image.index;
  const lengths = add(card, "p", "label ");
  add(lengths, "b", `${image.rank ? "" : "not "}${label}: ${image.length}`);
  if (image.threshold) lengths.append(`, threshold ${image.threshold}`);
  if (image.rival >= 0) lengths.append(`, rival ${data.classes[image.rival]}: ${image.rivalLength}`);
  const tiles = add(card, "div", undefined, "tiles");
  data.panels.forEach((panel, place) => addTile(tiles, image.pictures[place], CAPTIONS[panel]));
  if (image.map) {
    const explained = `${data.method} for class ${label}`;
    const overlay = add(addTile(tiles, image.pictures[0], "map"), "img", undefined, "map");
    Object.assign(overlay, { src: image.map, alt: explained });
    const doubt = image.mapIsConstant ? "; it is constant, and says nothing" : "";
    add(card, "p", `map: ${explained}${doubt}`, "note explained");
  }
  const facts = image.rank ? [`rank ${image.rank} of ${data.counts[image.label]}`] : [];
  facts.push(`index ${image.index}`);
  if (image.fold) facts.push(`fold ${image.fold}`);
  if (image.path) facts.push(image.path.split(/[\\/]/).slice(-2).join("/"));
  add(card, "p", facts.join(", "), "note");
}

// The views. Each says which images it has, and which control stands for it.

function classView(label) {
  return {
    heading: `Class ${data.classes[label]}`,
    about: "From most to least typical, by the length of the class's capsule.",
    total: data.counts[label],
    indices: data.byClass[label] ?? [],
    label,
    isSpread: true,
  };
}

function cellView([label, rival, total, indices]) {
  return {
    heading: `${data.classes[label]} with the rival ${data.classes[rival]}`,
    about: "The longest rival first.",
    total,
    indices,
    cell: `[data-label="${label}"][data-rival="${rival}"]`,
  };
}

function listView(list) {
  const [total, indices] = data[list];
  return { ...LISTS[list], total, indices, list };
}

// A class is sampled from end to end. Of a list, the head matters most.
function firstFew({ indices, isSpread }) {
  const count = data.smallTiles || data.panels.length === 1 ? FEW_CARDS : FEW_WIDE_CARDS;
  if (indices.length <= count || !isSpread) return indices.slice(0, count);
  const step = (indices.length - 1) / (count - 1);
  return Array.from({ length: count }, (_, place) => indices[Math.round(place * step)]);
}

function show(view, indices = firstFew(view)) {
  const { total } = view;
  const all = indices.length === total;
  const count = all ? `${total} in all.` : `Showing ${indices.length} of ${total}; ranking.csv has them all.`;
  byId("heading").textContent = view.heading;
  byId("about").textContent = total ? `${view.about} ${count}` : "There are no such images.";
  byId("key").hidden = indices.length === 0;
  byId("cards").replaceChildren();
  indices.forEach((index) => addCard(data.images[index]));
  Object.assign(byId("show-more"), {
    hidden: indices.length === view.indices.length,
    textContent: `Show ${view.indices.length} ${data.noun}s`,
    onclick: () => show(view, view.indices),
  });

  byId("class").selectedIndex = view.label ?? -1;
  for (const list of Object.keys(LISTS)) {
    byId(`show-${list}`).setAttribute("aria-pressed", list === view.list);
  }
  document.querySelector("#matrix .picked")?.classList.remove("picked");
  if (view.cell) byId("matrix").querySelector(view.cell)?.classList.add("picked");
}

// The address: #class=A, #class=A&rival=B or #list=suspects, each perhaps with &matrix=open.
// It holds names, not numbers, so that an old address never shows another class.

const address = () => new URLSearchParams(location.hash.slice(1));
let shownAddress;

// Undefined if this page has no such view.
function viewAt(place) {
  if ([...place.keys()].every((key) => key === "matrix")) return classView(data.firstClass);
  if (place.has("list")) {
    return Object.hasOwn(LISTS, place.get("list")) ? listView(place.get("list")) : undefined;
  }
  const label = data.classes.indexOf(place.get("class"));
  if (!place.has("rival")) return label < 0 ? undefined : classView(label);
  const rival = data.classes.indexOf(place.get("rival"));
  const cell = data.cells.find((cell) => cell[0] === label && cell[1] === rival);
  return cell && cellView(cell);
}

function followAddress() {
  if (location.hash === shownAddress) return;
  shownAddress = location.hash;
  const view = viewAt(address());
  byId("unknown-view").hidden = view !== undefined;
  byId("runners-up").hidden = !address().has("matrix");
  byId("show-matrix").setAttribute("aria-expanded", address().has("matrix"));
  show(view ?? classView(data.firstClass));
}

function go(view, { withMatrix = address().has("matrix"), replace = false } = {}) {
  const place = new URLSearchParams(view);
  if (withMatrix) place.set("matrix", "open");
  else place.delete("matrix");
  // An empty address would scroll to the top.
  const hash = `#${String(place) || new URLSearchParams({ class: data.classes[data.firstClass] })}`;
  if (replace) location.replace(hash);
  else location.hash = hash;
  followAddress();
}

// Stepping through the classes with the keys is one move, so Back leads to where it began.
function connectPicker(picker) {
  let isByKey = false;
  let reachedByKey;
  picker.onkeydown = () => (isByKey = true);
  picker.onpointerdown = picker.onblur = () => (isByKey = false);
  picker.onchange = () => {
    go({ class: data.classes[picker.value] }, { replace: isByKey && reachedByKey === location.hash });
    reachedByKey = isByKey ? location.hash : undefined;
  };
}

// The matrix of runners-up

function addCell(parent, cell) {
  const [label, rival, count] = cell;
  const button = add(parent, "button", count);
  const strength = Math.sqrt(count / data.cells[0][2]);
  Object.assign(button.dataset, { label, rival });
  button.title = cellView(cell).heading;
  button.style.setProperty("--strength", strength);
  button.classList.toggle("dark", strength > 0.55);
  button.onclick = () => {
    go({ class: data.classes[label], rival: data.classes[rival] });
    byId("cards").firstChild?.scrollIntoView({ block: "nearest" });
  };
}

function addName(row, name, className) {
  add(add(row, "th", undefined, className), "span", name);
}

function buildMatrix() {
  const table = byId("matrix");
  if (data.classes.length > MOST_CLASSES_IN_MATRIX) {
    for (const cell of data.cells.slice(0, 100)) {
      const row = table.insertRow();
      addName(row, `${data.classes[cell[0]]} → ${data.classes[cell[1]]}`);
      addCell(row.insertCell(), cell);
    }
    return;
  }
  const headings = table.createTHead().insertRow();
  const body = table.createTBody();
  const upright = data.classes.some((name) => name.length > 4) ? "upright" : undefined;
  addName(headings, "");
  data.classes.forEach((name) => addName(headings, name, upright));
  for (const name of data.classes) {
    const row = body.insertRow();
    addName(row, name);
    data.classes.forEach(() => row.insertCell());
  }
  data.cells.forEach((cell) => addCell(table.rows[cell[0] + 1].cells[cell[1] + 1], cell));
}

data.classes.forEach((name, label) => (add(byId("class"), "option", name).value = label));
connectPicker(byId("class"));
byId("show-matrix").onclick = () => go(address(), { withMatrix: !address().has("matrix") });
Object.keys(LISTS).forEach((list) => (byId(`show-${list}`).onclick = () => go({ list })));
addEventListener("hashchange", followAddress);
sizeCards();
buildMatrix();
followAddress();
