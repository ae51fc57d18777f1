"use strict";
// Names reach the page only through textContent and attributes, so they stay text.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const zoom = 72 / Math.max(...data.tile);
const [tileHeight, tileWidth] = data.tile.map((side) => side * zoom);
const MOST_CLASSES_IN_MATRIX = 62;

function add(parent, tag, text, className) {
  const element = parent.appendChild(document.createElement(tag));
  if (text !== undefined) element.textContent = text;
  if (className) element.className = className;
  return element;
}

function addTile(tiles, image, place, caption) {
  const column = add(tiles, "div");
  const tile = add(column, "div", undefined, "tile");
  Object.assign(tile.style, {
    width: `${tileWidth}px`,
    height: `${tileHeight}px`,
    backgroundImage: `url(${image.strip})`,
    backgroundSize: `${tileWidth * data.panels.length}px ${tileHeight}px`,
    backgroundPosition: `${-place * tileWidth}px 0`,
  });
  add(column, "div", caption);
  return tile;
}

function addCard(image) {
  const card = add(byId("cards"), "div", undefined, "card");
  card.dataset.index = image.index;
  const lengths = add(card, "p");
  add(lengths, "b", `${data.classes[image.label]}: ${image.length}`);
  lengths.append(`, rival ${data.classes[image.rival]}: ${image.rivalLength}`);
  const tiles = add(card, "div", undefined, "tiles");
  data.panels.forEach((panel, place) => addTile(tiles, image, place, panel));
  if (image.map) {
    const overlay = add(addTile(tiles, image, 0, "Caps-CAM"), "img");
    Object.assign(overlay, { src: image.map, alt: "Caps-CAM" });
  }
  const file = image.path && `, ${image.path.split(/[\\/]/).slice(-2).join("/")}`;
  add(card, "p", `rank ${image.rank} of ${data.counts[image.label]}, index ${image.index}${file}`, "note");
}

function show(heading, about, total, indices) {
  const all = indices.length === total;
  const count = all ? `${total} in all.` : `Showing ${indices.length} of ${total}; ranking.csv has them all.`;
  byId("heading").textContent = heading;
  byId("about").textContent = total ? `${about} ${count}` : "There are no such images.";
  byId("cards").replaceChildren();
  indices.forEach((index) => addCard(data.images[index]));
  document.querySelector("#matrix .picked")?.classList.remove("picked");
}

function showClass(label) {
  const about = "From most to least typical, by the length of the class's capsule.";
  show(`Class ${data.classes[label]}`, about, data.counts[label], data.byClass[label] ?? []);
  byId("class").value = label;
}

function showOther(...view) {
  show(...view);
  byId("class").selectedIndex = -1; // so that picking the same class again is a change
}

function addCell(parent, [label, rival, count, indices]) {
  const heading = `${data.classes[label]} with the rival ${data.classes[rival]}`;
  const button = add(parent, "button", count);
  const strength = Math.sqrt(count / data.cells[0][2]);
  Object.assign(button.dataset, { label, rival });
  button.title = heading;
  button.style.background = `rgba(8, 81, 156, ${strength})`;
  button.style.color = strength > 0.55 ? "white" : "black";
  button.onclick = () => {
    showOther(heading, "The longest rival first.", count, indices);
    button.classList.add("picked");
    byId("cards").firstChild?.scrollIntoView({ block: "nearest" });
  };
}

function buildMatrix() {
  const table = byId("matrix");
  if (data.classes.length > MOST_CLASSES_IN_MATRIX) {
    for (const cell of data.cells.slice(0, 100)) {
      const row = table.insertRow();
      add(row, "th", `${data.classes[cell[0]]} → ${data.classes[cell[1]]}`);
      addCell(row.insertCell(), cell);
    }
    return;
  }
  const headings = table.insertRow();
  const upright = data.classes.some((name) => name.length > 4) ? "upright" : undefined;
  ["", ...data.classes].forEach((name) => add(headings, "th", name, upright));
  for (const name of data.classes) {
    const row = table.insertRow();
    add(row, "th", name);
    data.classes.forEach(() => row.insertCell());
  }
  data.cells.forEach((cell) => addCell(table.rows[cell[0] + 1].cells[cell[1] + 1], cell));
}

data.classes.forEach((name, label) => (add(byId("class"), "option", name).value = label));
byId("class").onchange = (event) => showClass(Number(event.target.value));
byId("show-matrix").onclick = (event) => {
  byId("runners-up").hidden = !byId("runners-up").hidden;
  event.target.setAttribute("aria-expanded", !byId("runners-up").hidden);
};
byId("show-suspects").onclick = () =>
  showOther(
    "Likely label errors",
    "The rival is longer than the labelled class, by the widest gap first. A model learns the " +
      "wrong labels that it is trained on, so look among images that it was not trained on.",
    ...data.suspects,
  );
byId("show-ambiguous").onclick = () =>
  showOther("Ambiguous images", "Two capsules are at least 0.3 long.", ...data.ambiguous);
buildMatrix();
showClass(data.firstClass);
