/** Decodes the data, and binds the controls of page.html. */

import { countCellsByColony } from "cellkin/colony.js";
import { decodeDataset, formatCellCount } from "cellkin/data.js";
import { saveCells, saveSvg } from "cellkin/export.js";
import { bindLasso, bindTreeGestures, ZOOM_STEP } from "cellkin/gestures.js";
import { getElement, Page } from "cellkin/page.js";
import { createElement, createSwatch } from "cellkin/panel.js";
import { ViewState } from "cellkin/state.js";

globalThis.addEventListener("error", ({ message }) => {
  getElement("status", HTMLElement).textContent =
    `Error: ${message}. The page requires a browser from 2026 or later.`;
});

const dataset = await decodeDataset(getElement("payload", HTMLElement).textContent);
const cellCounts = countCellsByColony(dataset);
const state = new ViewState(dataset);
const page = new Page(state);

/** @param {string} id @param {(selectedIndex: number) => void} onChange @param {HTMLElement[]} options */
function bindSelect(id, onChange, options) {
  const select = getElement(id, HTMLSelectElement);
  select.append(...options);
  select.addEventListener("change", () => {
    onChange(select.selectedIndex);
    page.update();
  });
}

/** @param {string} id @param {() => void} onClick @param {"update" | "requestDraw"} refresh */
function bindButton(id, onClick, refresh = "update") {
  getElement(id, HTMLElement).addEventListener("click", () => {
    onClick();
    page[refresh]();
  });
}

/** @param {string} name @param {boolean} checked @param {(isChecked: boolean) => void} onChange */
function addTrackCheckbox(name, checked, onChange) {
  const checkbox = createElement("input", { type: "checkbox", checked });
  checkbox.addEventListener("change", () => {
    onChange(checkbox.checked);
    page.update();
  });
  getElement("tracks", HTMLElement).append(createElement("label", {}, checkbox, name));
  return checkbox;
}

function bindColumnControls() {
  if (dataset.readout) {
    addTrackCheckbox("sites", true, (isChecked) => state.showsReadout = isChecked);
    const entries = dataset.readout.legend.map(([label, color]) =>
      createElement("span", {}, createSwatch(color), ` ${label}`)
    );
    getElement("tracks", HTMLElement).append(createElement("p", { className: "muted key" }, ...entries));
  }
  const checkboxes = new Map(
    dataset.columns.filter(({ cellValues }) => cellValues).map((column) => [
      column,
      addTrackCheckbox(
        column.name,
        state.tracks.has(column),
        (isOn) => state.tracks[isOn ? "add" : "delete"](column),
      ),
    ]),
  );
  getElement("track-section", HTMLElement).hidden = !dataset.readout && !checkboxes.size;
  const groups = Map.groupBy(dataset.columns, ({ group }) => group);
  const columns = [...groups.values()].flat();
  const options = [...groups].map(([label, members]) =>
    createElement(
      "optgroup",
      { label },
      ...members.map((column) => new Option(column.name, column.name, false, column === state.colorColumn)),
    )
  );
  bindSelect("color", (index) => {
    const column = columns[index - 1];
    state.setColorColumn(column);
    const checkbox = checkboxes.get(column);
    if (checkbox && !checkbox.checked && !column.nodeValues) checkbox.click();
  }, [new Option("nothing"), ...options]);
}

/** Show the first cell after `previous` whose name contains `query`, in any colony. An exact name goes first. */
function bindSearch() {
  const input = getElement("search", HTMLInputElement);
  let previousCell = -1;
  input.addEventListener("input", () => {
    previousCell = -1;
    input.setCustomValidity("");
  });
  input.addEventListener("keydown", ({ key }) => {
    const query = input.value.trim();
    if (key !== "Enter" || !query) return;
    const { cellNames } = dataset;
    const pattern = new RegExp(
      cellNames.includes(query) ? `^${RegExp.escape(query)}$` : RegExp.escape(query),
      "i",
    );
    const start = previousCell < 0 ? state.colony.cellOffset : previousCell + 1;
    for (let offset = 0; offset < cellNames.length; offset++) {
      const cell = (start + offset) % cellNames.length;
      if (!pattern.test(cellNames[cell])) continue;
      previousCell = cell;
      let endCell = 0;
      state.setColony(cellCounts.findIndex((count) => (endCell += count) > cell));
      state.revealCell(cell - state.colony.cellOffset);
      return page.update();
    }
    input.setCustomValidity("No cell name contains this text.");
    input.reportValidity();
  });
}

bindSelect(
  "colony",
  (index) => state.setColony(index),
  dataset.colonies.map(({ name }, index) =>
    new Option(`${name} (${formatCellCount(cellCounts[index])})`, name)
  ),
);
bindSelect("embedding", () => {}, dataset.embeddings.map(({ name }) => new Option(name)));
bindColumnControls();
bindSearch();
bindButton("zoom-in", () => state.zoomRows(1 / ZOOM_STEP, 0.5), "requestDraw");
bindButton("zoom-out", () => state.zoomRows(ZOOM_STEP, 0.5), "requestDraw");
bindButton(
  "up",
  () => state.openClade(state.colony.findAncestor(state.root, state.colony.sizes[state.root] + 1)),
);
bindButton("reset", () => state.openClade(0));
bindButton("open", () => {
  state.openClade(state.selection?.node ?? 0);
  state.selection = undefined;
});
bindButton("clear", () => state.selection = undefined);
bindButton("export-cells", () => saveCells(state), "requestDraw");
bindButton("export-svg", () => {
  const layout = page.computeLayout();
  saveSvg(page.buildScene(layout), layout);
}, "requestDraw");
bindButton(
  "fullscreen",
  () => document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen(),
);
bindTreeGestures(page);
bindLasso(page);
getElement("colony-control", HTMLElement).hidden = dataset.colonies.length === 1;
getElement("map-section", HTMLElement).hidden = !dataset.embeddings.length;
getElement("fullscreen", HTMLElement).hidden = !document.fullscreenEnabled;
getElement("notes", HTMLElement).append(...dataset.notes.map((note) => createElement("p", {}, note)));
new ResizeObserver(() => page.requestDraw()).observe(page.canvas);
page.update();
