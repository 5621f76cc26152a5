/** @import {Colony} from "cellkin/colony.js" */
/** @import {Column, Dataset} from "cellkin/data.js" */

export const FOREGROUND_COLOR = "#222222";
export const MISSING_COLOR = "#a8a8a8";
export const SELECTION_COLOR = "#e6007e";
const OTHER_COLOR = "#6f6f6f";
const MAX_COLORED_LABELS = 40;
const RAMP_LENGTH = 48;
// Evenly spaced colors of matplotlib's viridis, and of the darker 85% of its plasma_r.
const VALUE_STOPS = ["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"];
const SUPPORT_STOPS = ["#feba2c", "#e97257", "#b83289", "#7100a8", "#0d0887"];

/** The colors of a column. A code is an index into `colors`, and the last one is for missing values. */
export class ColorScale {
  /** @param {Column} column @param {Dataset} dataset */
  constructor(column, { columns, palette }) {
    this.column = column;
    this.minimum = Infinity;
    this.maximum = -Infinity;
    const labelCounts = new Int32Array(column.labels?.length ?? 0);
    for (const values of [column.cellValues ?? [], column.nodeValues ?? []]) {
      for (let index = 0; index < values.length; index++) {
        const value = values[index];
        if (value < this.minimum) this.minimum = value;
        if (value > this.maximum) this.maximum = value;
        if (column.labels && value >= 0) labelCounts[value]++;
      }
    }
    if (column.group === "support") {
      // Bootstrap values of other tools are percentages.
      [this.minimum, this.maximum] = [0, this.maximum > 1 ? 100 : 1];
    }
    /** The indices of the most frequent labels, which have their own colors. */
    this.coloredLabels = [...labelCounts.keys()]
      .sort((first, second) => labelCounts[second] - labelCounts[first])
      .slice(0, MAX_COLORED_LABELS)
      .sort((first, second) => first - second);
    this.labelCodes = new Uint8Array(labelCounts.length).fill(this.coloredLabels.length);
    this.coloredLabels.forEach((label, code) => this.labelCodes[label] = code);
    // Each set of labels starts at the next unused color, so that adjacent tracks differ.
    const earlierColumns = columns.slice(0, columns.findIndex((other) => haveSameLabels(other, column)));
    const offset = column.labels
      ? new Set(earlierColumns.flatMap(({ labels }) => labels?.slice(0, palette.length) ?? [])).size
      : 0;
    const colors = column.labels
      ? [
        ...this.coloredLabels.map((_, code) =>
          code < palette.length ? palette[(offset + code) % palette.length] : generateColor(code)
        ),
        OTHER_COLOR,
      ]
      : interpolateColors(column.group === "support" ? SUPPORT_STOPS : VALUE_STOPS);
    this.colors = [...colors, MISSING_COLOR];
    this.missingCode = colors.length;
  }

  /** @param {number} value */
  getCode(value) {
    if (Number.isNaN(value)) return this.missingCode;
    if (this.column.labels) return this.labelCodes[value];
    const fraction = (value - this.minimum) / (this.maximum - this.minimum || 1);
    return Math.round(Math.min(Math.max(fraction, 0), 1) * (RAMP_LENGTH - 1));
  }

  /** @param {Float32Array} values */
  encodeValues(values) {
    const codes = new Uint8Array(values.length);
    for (let index = 0; index < values.length; index++) codes[index] = this.getCode(values[index]);
    return codes;
  }

  /** List the codes that the cells of `colony` have. @param {Colony} colony */
  listCodes(colony) {
    const isPresent = new Uint8Array(this.colors.length);
    colony.getCellValues(this.column)?.forEach((value) => isPresent[this.getCode(value)] = 1);
    return [...isPresent.keys()].filter((code) => isPresent[code]);
  }

  /** The name of a categorical code. @param {number} code */
  getLabel(code) {
    return this.column.labels?.[this.coloredLabels[code]] ??
      (code === this.missingCode ? "missing" : "others");
  }

  /**
   * Compute the code of each node: its own value if it has one, or else the mean or the majority label of its clade.
   * @param {Colony} colony
   */
  computeNodeCodes(colony) {
    const codes = new Uint8Array(colony.x.length).fill(this.missingCode);
    const cellValues = colony.getCellValues(this.column);
    if (cellValues && this.column.labels) {
      const cellCodes = this.encodeValues(cellValues);
      for (const code of this.listCodes(colony)) {
        const isMatch = (/** @type {number} */ row) => Number(cellCodes[row] === code);
        forEachCladeMean(colony, cellValues, isMatch, (node, fraction) => {
          if (fraction > 0.5) codes[node] = code;
        });
      }
    } else if (cellValues) {
      forEachCladeMean(
        colony,
        cellValues,
        (row) => cellValues[row],
        (node, mean) => codes[node] = this.getCode(mean),
      );
    }
    colony.getNodeValues(this.column)?.forEach((value, node) => {
      if (!Number.isNaN(value)) codes[node] = this.getCode(value);
    });
    return codes;
  }
}

/**
 * Call `visit` with the mean of `getTerm` over the observed cells of each clade.
 * @param {Colony} colony @param {Float32Array} values
 * @param {(row: number) => number} getTerm @param {(node: number, mean: number) => void} visit
 */
function forEachCladeMean({ firstRows, sizes }, values, getTerm, visit) {
  const sums = new Float64Array(values.length + 1);
  const counts = new Int32Array(values.length + 1);
  for (let row = 0; row < values.length; row++) {
    const isObserved = !Number.isNaN(values[row]);
    sums[row + 1] = sums[row] + (isObserved ? getTerm(row) : 0);
    counts[row + 1] = counts[row] + Number(isObserved);
  }
  for (let node = 0; node < sizes.length; node++) {
    const start = firstRows[node];
    const end = start + sizes[node];
    visit(node, (sums[end] - sums[start]) / (counts[end] - counts[start]));
  }
}

/** @param {Column} first @param {Column} second */
export function haveSameLabels({ labels }, { labels: otherLabels }) {
  return labels !== null && labels.length === otherLabels?.length &&
    labels.every((label, index) => label === otherLabels[index]);
}

/** @param {string} color A color of the form #rrggbb. */
export function parseColor(color) {
  return Uint8Array.fromHex(color.slice(1));
}

/** @param {string[]} stops */
function interpolateColors(stops) {
  return Array.from({ length: RAMP_LENGTH }, (_, index) => {
    const position = index / (RAMP_LENGTH - 1) * (stops.length - 1);
    const [low, high] = [Math.floor(position), Math.ceil(position)].map((stop) => parseColor(stops[stop]));
    return "#" +
      low.map((channel, offset) => Math.round(channel + (high[offset] - channel) * (position % 1))).toHex();
  });
}

/** Generate a color beyond the palette. Successive hues differ by the golden angle. @param {number} index */
function generateColor(index) {
  const brightness = [110, 150, 185][index % 3];
  return "#" +
    Uint8Array.of(0, 1, 2).map((phase) => brightness + 70 * Math.cos(2.4 * index + 2.094 * phase)).toHex();
}
