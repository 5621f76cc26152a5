import { drawBranches } from "cellkin/branches.js";
import { formatCellCount, formatNumber } from "cellkin/data.js";
import { Layout } from "cellkin/layout.js";
import * as panel from "cellkin/panel.js";
import { ScatterPlot } from "cellkin/scatter.js";
import { Scene } from "cellkin/scene.js";
import { drawTracks } from "cellkin/tracks.js";
/** @import {ViewState} from "cellkin/state.js" */

/** @template {HTMLElement} T @param {string} id @param {new () => T} type @returns {T} */
export function getElement(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new TypeError(`#${id} is not a ${type.name}`);
  return element;
}

/** Renders a `ViewState` into the elements of page.html. */
export class Page {
  canvas = getElement("tree", HTMLCanvasElement);
  /** @type {ScatterPlot | undefined} */
  scatterPlot;
  #frameRequest = 0;
  #describedRoot = 0;

  /** @param {ViewState} state */
  constructor(state) {
    this.state = state;
  }

  computeLayout() {
    return new Layout(this.state, this.canvas.clientWidth, this.canvas.clientHeight);
  }

  /** @param {Layout} layout */
  buildScene(layout) {
    const scene = new Scene();
    drawTracks(scene, layout);
    drawBranches(scene, layout);
    return scene;
  }

  /** Redraw the tree in the next frame, after a change of the visible rectangle. */
  requestDraw() {
    if (this.state.root !== this.#describedRoot) this.update();
    this.showTarget(undefined);
    this.#frameRequest ||= requestAnimationFrame(() => {
      this.#frameRequest = 0;
      this.#drawTree();
    });
  }

  /** Update the whole page, after a change of the colony, the opened clade, the selection or the columns. */
  update() {
    const { state } = this;
    const { selection, colony, dataset } = state;
    const rows = state.listActiveRows();
    this.#describedRoot = state.root;
    const node = selection ? selection.node : state.root;
    const title = selection?.title ?? (state.root ? "Opened clade" : colony.data.name);
    const isCell = node !== undefined && colony.isLeaf(node);
    getElement("selection-title", HTMLElement).textContent = isCell
      ? title
      : `${title}: ${formatCellCount(rows.length)}`;
    const facts = node
      ? [...panel.describeNode(state, node, dataset.columns), ...panel.describeNewEdits(state, node)]
      : [];
    getElement("details", HTMLElement).replaceChildren(...panel.createFactElements(facts));
    getElement("legend", HTMLElement).replaceChildren(
      ...panel.listShownColumns(state).map((column) =>
        panel.createLegend(state, column, rows, () => this.update())
      ),
    );
    getElement("colony", HTMLSelectElement).selectedIndex = colony.index;
    getElement("open", HTMLElement).hidden = selection?.node === undefined || isCell || node === state.root;
    getElement("clear", HTMLElement).hidden = !selection;
    getElement("up", HTMLButtonElement).disabled = state.root === 0;
    const embedding = dataset.embeddings[getElement("embedding", HTMLSelectElement).selectedIndex];
    this.scatterPlot = embedding && new ScatterPlot(getElement("map", HTMLCanvasElement), state, embedding);
    this.scatterPlot?.draw(rows);
    this.requestDraw();
  }

  /** Outline and describe what is under the pointer. @param {MouseEvent | undefined} event */
  showTarget(event) {
    const hover = getElement("hover", HTMLElement);
    const tooltip = getElement("tooltip", HTMLElement);
    const layout = this.computeLayout();
    const target = event && layout.findTarget(event.offsetX, event.offsetY);
    hover.hidden = tooltip.hidden = !target;
    if (!target) return;
    const [left, top, width, height] = layout.getCladeBox(target.node).map((value) => `${value}px`);
    Object.assign(hover.style, { left, top, width, height });
    tooltip.replaceChildren(...panel.createTooltip(this.state, target));
    tooltip.style.left = "0";
    const fitsRight = event.offsetX + 16 + tooltip.offsetWidth < layout.width;
    tooltip.style.left = `${Math.max(event.offsetX + (fitsRight ? 16 : -16 - tooltip.offsetWidth), 0)}px`;
    tooltip.style.top = `${
      Math.max(Math.min(event.offsetY + 12, layout.height - tooltip.offsetHeight), 0)
    }px`;
  }

  #drawTree() {
    const { canvas, state } = this;
    const layout = this.computeLayout();
    const scene = this.buildScene(layout);
    const { cellCount } = state.colony;
    const visibleCount = layout.endRow - layout.firstRow;
    if (visibleCount < cellCount) {
      // A scroll bar shows where the visible cells are in the whole colony.
      const trackHeight = layout.bottom - layout.top;
      const thumbHeight = Math.max(trackHeight * visibleCount / cellCount, 6);
      const thumbTop = layout.top +
        (trackHeight - thumbHeight) * layout.firstRow / (cellCount - visibleCount);
      scene.addRectangle("#ededed", layout.width - 8, layout.top, 5, trackHeight);
      scene.addRectangle("#7b8794", layout.width - 8, thumbTop, 5, thumbHeight);
    }
    canvas.width = layout.width * devicePixelRatio;
    canvas.height = layout.height * devicePixelRatio;
    const context = canvas.getContext("2d");
    context?.scale(devicePixelRatio, devicePixelRatio);
    if (context) scene.drawOnCanvas(context);
    getElement("status", HTMLElement).textContent = `Showing ${formatNumber(visibleCount)} of ${
      formatCellCount(cellCount)
    }`;
  }
}
