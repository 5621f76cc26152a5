import { Colony } from "cellkin/colony.js";
import { ColorScale, haveSameLabels } from "cellkin/colors.js";
/** @import {Column, Dataset} from "cellkin/data.js" */

/**
 * @typedef {object} Selection
 * @property {string} title
 * @property {Uint8Array} mask Whether each row is selected.
 * @property {number} [node] The node, if the selection is a clade or one cell.
 */

const MIN_VISIBLE_ROWS = 4;
const MIN_VISIBLE_TIME_FRACTION = 1e-4;
const CONTEXT_ROW_COUNT = 36;
const MAX_EXACT_SUPPORT_CELLS = 200;
const DEFAULT_TRACK_COUNT = 3;

/** What the page shows. The visible rectangle is in rows and in the x of the tree, within the opened clade. */
export class ViewState {
  /** @type {Map<Column, ColorScale>} */
  #scales = new Map();
  /** The opened clade. */
  root = 0;
  top = 0;
  bottom = 1;
  left = 0;
  right = 1;
  /** @type {Selection | undefined} */
  selection;
  /** @type {Column | undefined} */
  colorColumn;
  /** @type {Uint8Array | undefined} */
  nodeCodes;
  showsReadout = true;

  /** @param {Dataset} dataset */
  constructor(dataset) {
    this.dataset = dataset;
    this.colony = new Colony(dataset, 0);
    const categorical = dataset.columns.filter(({ labels }) =>
      labels && labels.length > 1 && labels.length <= 40
    );
    const genes = dataset.columns.filter(({ group }) => group === "genes");
    // An analysis repeats the labels of its input.
    const distinct = categorical.filter((column) =>
      categorical.find((other) => haveSameLabels(other, column)) === column
    );
    const defaults = [...genes, ...distinct.filter(({ group }) => group !== "reconstruction")];
    this.tracks = new Set(defaults.slice(0, DEFAULT_TRACK_COUNT));
    this.setColorColumn(defaults[0] ?? this.findDefaultSupport());
    this.openClade(0);
  }

  /** In a large tree, one misplaced cell removes a clade's exact support, so its transfer support is preferred. */
  findDefaultSupport() {
    const columns = this.dataset.columns.filter(({ group }) => group === "support");
    return columns.at(this.colony.cellCount > MAX_EXACT_SUPPORT_CELLS ? -1 : 0);
  }

  /** @param {Column} column */
  getScale(column) {
    const scale = this.#scales.get(column) ?? new ColorScale(column, this.dataset);
    this.#scales.set(column, scale);
    return scale;
  }

  /** @param {number} index */
  setColony(index) {
    if (index === this.colony.index) return;
    this.colony = new Colony(this.dataset, index);
    this.selection = undefined;
    this.setColorColumn(this.colorColumn);
    this.openClade(0);
  }

  /** @param {Column | undefined} column */
  setColorColumn(column) {
    this.colorColumn = column;
    this.nodeCodes = column && this.getScale(column).computeNodeCodes(this.colony);
  }

  /** @param {number} node */
  openClade(node) {
    this.root = this.colony.findAncestor(node, 2);
    Object.assign(this, this.getBounds());
  }

  /** The rectangle of the opened clade. */
  getBounds() {
    const { colony, root } = this;
    const right = colony.tipX[root];
    // A long stem would take the space of the clade.
    const stemLength = Math.min(
      colony.x[root] - colony.getStemX(root),
      root ? 0.1 * (right - colony.x[root]) : Infinity,
    );
    const left = colony.x[root] - stemLength;
    const top = colony.firstRows[root];
    return { top, bottom: top + colony.sizes[root], left, right: right > left ? right : left + 1 };
  }

  /** Scale the visible rows by `factor`, around the `anchor` fraction of them. @param {number} factor @param {number} anchor */
  zoomRows(factor, anchor) {
    const rowCount = Math.ceil(factor * (this.bottom - this.top));
    if (factor > 1 && rowCount > this.colony.sizes[this.root] && this.root > 0) {
      // Zooming out of an opened clade opens the one that encloses it.
      const { top, bottom } = this;
      this.openClade(this.colony.findAncestor(this.root, rowCount));
      Object.assign(this, { top, bottom });
    }
    const { top, bottom } = this.getBounds();
    [this.top, this.bottom] = zoomRange(this.top, this.bottom, factor, anchor, top, bottom, MIN_VISIBLE_ROWS);
  }

  /** @param {number} factor @param {number} anchor */
  zoomTime(factor, anchor) {
    const { left, right } = this.getBounds();
    const minSpan = MIN_VISIBLE_TIME_FRACTION * right;
    [this.left, this.right] = zoomRange(this.left, this.right, factor, anchor, left, right, minSpan);
  }

  /** Move the visible rectangle by fractions of its size. @param {number} xFraction @param {number} yFraction */
  pan(xFraction, yFraction) {
    const { top, bottom, left, right } = this.getBounds();
    const [width, height] = [this.right - this.left, this.bottom - this.top];
    [this.left, this.right] = clampRange(this.left + xFraction * width, width, left, right);
    [this.top, this.bottom] = clampRange(this.top + yFraction * height, height, top, bottom);
  }

  /** Select a cell, and show it among its relatives. @param {number} row */
  revealCell(row) {
    const leaf = this.colony.leafNodes[row];
    this.selectNode(leaf);
    this.openClade(this.colony.findAncestor(leaf, CONTEXT_ROW_COUNT));
    [this.top, this.bottom] = clampRange(
      row - CONTEXT_ROW_COUNT / 2,
      CONTEXT_ROW_COUNT,
      this.top,
      this.bottom,
    );
  }

  /** @param {number} node */
  selectNode(node) {
    const { colony } = this;
    const firstRow = colony.firstRows[node];
    const mask = new Uint8Array(colony.cellCount).fill(1, firstRow, firstRow + colony.sizes[node]);
    this.selection = { title: colony.isLeaf(node) ? colony.getCellName(firstRow) : "Clade", mask, node };
  }

  /** @param {string} title @param {(row: number) => boolean} isSelected */
  selectCells(title, isSelected) {
    const mask = new Uint8Array(this.colony.cellCount).map((_, row) => Number(isSelected(row)));
    this.selection = { title, mask };
  }

  /** List the rows of the selection, or else of the opened clade. */
  listActiveRows() {
    const { top, bottom } = this.selection ? { top: 0, bottom: this.colony.cellCount } : this.getBounds();
    const mask = this.selection?.mask;
    const rows = new Int32Array(bottom - top);
    let count = 0;
    for (let row = top; row < bottom; row++) if (!mask || mask[row]) rows[count++] = row;
    return rows.subarray(0, count);
  }
}

/** @param {number} start @param {number} span @param {number} minimum @param {number} maximum */
function clampRange(start, span, minimum, maximum) {
  if (span >= maximum - minimum) return [minimum, maximum];
  const clampedStart = Math.min(Math.max(start, minimum), maximum - span);
  return [clampedStart, clampedStart + span];
}

/**
 * @param {number} start @param {number} end @param {number} factor @param {number} anchor
 * @param {number} minimum @param {number} maximum @param {number} minSpan
 */
function zoomRange(start, end, factor, anchor, minimum, maximum, minSpan) {
  const span = Math.max((end - start) * factor, minSpan);
  return clampRange(start + (end - start - span) * anchor, span, minimum, maximum);
}
