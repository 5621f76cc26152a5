import { FOREGROUND_COLOR, parseColor, SELECTION_COLOR } from "cellkin/colors.js";
/** @import {Embedding} from "cellkin/data.js" */
/** @import {ViewState} from "cellkin/state.js" */

const MARGIN_FRACTION = 0.03;
const OTHER_COLONY_COLOR = "#f0f0f0";
const INACTIVE_COLOR = "#d9d9d9";
// A prime that exceeds any cell count. Stepping by it draws the cells in an order unrelated to their clades.
const SHUFFLE_STEP = 179_424_673;

/** The cells of the colony on an embedding. The selection or the opened clade is in color, and the rest in gray. */
export class ScatterPlot {
  /** @param {HTMLCanvasElement} canvas @param {ViewState} state @param {Embedding} embedding */
  constructor(canvas, state, { points, isSpatial }) {
    this.canvas = canvas;
    this.state = state;
    const { cellOffset, cellCount } = state.colony;
    this.points = points.subarray(2 * cellOffset, 2 * (cellOffset + cellCount));
    this.allPoints = isSpatial ? this.points : points;
    const minima = [Infinity, Infinity];
    const maxima = [-Infinity, -Infinity];
    this.allPoints.forEach((value, index) => {
      if (value < minima[index & 1]) minima[index & 1] = value;
      if (value > maxima[index & 1]) maxima[index & 1] = value;
    });
    this.span = (Math.max(maxima[0] - minima[0], maxima[1] - minima[1]) || 1) * (1 + 2 * MARGIN_FRACTION);
    this.left = (minima[0] + maxima[0] - this.span) / 2;
    this.top = (minima[1] + maxima[1] + this.span) / 2;
  }

  /** @param {Int32Array} activeRows */
  draw(activeRows) {
    const { canvas, state, points, allPoints } = this;
    const size = canvas.width = canvas.height = Math.round(canvas.clientWidth * devicePixelRatio) || 1;
    this.image = new ImageData(size, size);
    const pixels = new Uint32Array(this.image.data.buffer);
    const getRadius = (/** @type {number} */ count) =>
      Math.min(0.4 * size / Math.sqrt(count), 4 * devicePixelRatio);
    /** @param {Float32Array} source @param {number} index @param {number} radius @param {number} color */
    const drawPoint = (source, index, radius, color) => {
      const x = Math.floor((source[2 * index] - this.left) / this.span * size);
      const y = Math.floor((this.top - source[2 * index + 1]) / this.span * size);
      if (Number.isNaN(x + y)) return;
      for (let dy = -Math.floor(radius); dy <= radius; dy++) {
        for (let dx = -Math.floor(radius); dx <= radius; dx++) {
          if (dx * dx + dy * dy <= radius * radius) pixels[(y + dy) * size + x + dx] = color;
        }
      }
    };
    const baseRadius = getRadius(allPoints.length / 2);
    for (
      const [source, color]
        of /** @type {const} */ ([[allPoints, OTHER_COLONY_COLOR], [points, INACTIVE_COLOR]])
    ) {
      const pixel = toPixel(color);
      for (let index = 0; index < source.length / 2; index++) drawPoint(source, index, baseRadius, pixel);
    }
    const scale = state.colorColumn && state.getScale(state.colorColumn);
    const values = state.colorColumn && state.colony.getCellValues(state.colorColumn);
    const colors = scale?.colors.map(toPixel) ?? [];
    const plainColor = toPixel(state.selection ? SELECTION_COLOR : FOREGROUND_COLOR);
    const radius = Math.max(baseRadius, getRadius(activeRows.length) / 1.4, activeRows.length < 5 ? 5 : 0);
    for (let count = 0, index = 0; count < activeRows.length; count++) {
      index = (index + SHUFFLE_STEP) % activeRows.length;
      const row = activeRows[index];
      drawPoint(points, row, radius, scale && values ? colors[scale.getCode(values[row])] : plainColor);
    }
    this.drawOutline([]);
  }

  /** Redraw the points under a lasso. @param {number[][]} vertices In fractions of the canvas. */
  drawOutline(vertices) {
    const context = this.canvas.getContext("2d");
    if (!context || !this.image) return;
    context.putImageData(this.image, 0, 0);
    context.strokeStyle = SELECTION_COLOR;
    context.stroke(this.#buildPath(vertices));
  }

  /** Select the cells within a lasso. @param {number[][]} vertices In fractions of the canvas. */
  selectWithin(vertices) {
    const size = this.canvas.width;
    const context = new OffscreenCanvas(size, size).getContext("2d");
    if (!context) return;
    context.fill(this.#buildPath(vertices));
    const coverage = new Uint32Array(context.getImageData(0, 0, size, size).data.buffer);
    this.state.selectCells("Cells in the outline", (row) => {
      const x = Math.floor((this.points[2 * row] - this.left) / this.span * size);
      const y = Math.floor((this.top - this.points[2 * row + 1]) / this.span * size);
      return coverage[y * size + x] > 0;
    });
  }

  /** @param {number[][]} vertices */
  #buildPath(vertices) {
    const path = new Path2D();
    for (const [x, y] of vertices) path.lineTo(x * this.canvas.width, y * this.canvas.width);
    path.closePath();
    return path;
  }
}

/** @param {string} color */
function toPixel(color) {
  return new Uint32Array(parseColor(`${color}ff`).buffer)[0];
}
