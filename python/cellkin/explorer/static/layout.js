import { CHARACTER_WIDTH } from "cellkin/scene.js";
/** @import {Column} from "cellkin/data.js" */
/** @import {ViewState} from "cellkin/state.js" */

// Sizes are in pixels.
export const MIN_CLADE_HEIGHT = 3;
export const MAX_NAME_LENGTH = 30;
export const SELECTION_TRACK_WIDTH = 7;
const MIN_LABELED_ROW_HEIGHT = 10;
const MAX_ROW_HEIGHT = 44;
const MAX_TRACK_WIDTH = 34;
const MAX_SITE_WIDTH = 14;
const GAP = 5;

/** The positions of the tree, the tracks, the readout and the cell names on a canvas, from left to right. */
export class Layout {
  /** @param {ViewState} state @param {number} width @param {number} height */
  constructor(state, width, height) {
    this.state = state;
    this.width = width;
    this.height = height;
    const { colony } = state;
    this.siteCount = state.showsReadout ? colony.data.sites.length : 0;
    this.top = this.siteCount || state.tracks.size ? 84 : 28;
    this.rowHeight = Math.min(
      Math.max(height - this.top - 44, 1) / (state.bottom - state.top),
      MAX_ROW_HEIGHT,
    );
    this.bottom = this.top + this.rowHeight * (state.bottom - state.top);
    this.firstRow = Math.floor(state.top);
    this.endRow = Math.min(Math.ceil(state.bottom), colony.cellCount);
    this.hasNames = this.rowHeight >= MIN_LABELED_ROW_HEIGHT;
    let nameLength = 0;
    for (let row = this.firstRow; this.hasNames && row < this.endRow; row++) {
      nameLength = Math.max(nameLength, Math.min(colony.getCellName(row).length, MAX_NAME_LENGTH));
    }
    this.namesLeft = Math.round(width - 18 - nameLength * CHARACTER_WIDTH);
    const siteWidth = Math.min(0.3 * width / (this.siteCount || 1), MAX_SITE_WIDTH);
    this.siteWidth = siteWidth > 2 ? Math.floor(siteWidth) : siteWidth;
    this.readoutLeft = Math.round(this.namesLeft - GAP - this.siteCount * this.siteWidth);
    const trackPitch = Math.floor(Math.min(0.25 * width / (state.tracks.size || 1), MAX_TRACK_WIDTH + GAP));
    this.trackWidth = Math.max(trackPitch - GAP, 1);
    const tracksLeft = this.readoutLeft - state.tracks.size * trackPitch;
    /** @type {[Column, number][]} */
    this.tracks = [...state.tracks].map((column, index) => [column, tracksLeft + index * trackPitch]);
    this.selectionLeft = tracksLeft - SELECTION_TRACK_WIDTH - 2;
    this.left = 14;
    this.right = Math.max(this.selectionLeft - 2, this.left + 1);
    this.xScale = (this.right - this.left) / (state.right - state.left);
  }

  /** The pixel of a time, clamped to the tree's area. @param {number} x */
  projectX(x) {
    return Math.min(Math.max(this.left + (x - this.state.left) * this.xScale, this.left), this.right);
  }

  /** The pixel of the top of a row, clamped to the tree's area. @param {number} row */
  projectRow(row) {
    return Math.min(Math.max(this.top + (row - this.state.top) * this.rowHeight, this.top), this.bottom);
  }

  /** The rectangle of a clade and its tracks, as x, y, width and height. @param {number} node */
  getCladeBox(node) {
    const { colony } = this.state;
    const left = this.projectX(colony.getStemX(node));
    const top = this.projectRow(colony.firstRows[node]);
    const bottom = this.projectRow(colony.firstRows[node] + colony.sizes[node]);
    return /** @type {const} */ ([left, top, this.width - 12 - left, bottom - top]);
  }

  /**
   * Find what is at a pixel: the clade whose branch spans that time, or a cell with its track or site.
   * @param {number} x @param {number} y
   * @returns {{node: number, site?: number, column?: Column} | undefined}
   */
  findTarget(x, y) {
    if (y < this.top || y >= this.bottom) return undefined;
    const { colony, root } = this.state;
    const row = Math.min(Math.floor(this.state.top + (y - this.top) / this.rowHeight), colony.cellCount - 1);
    let node = colony.leafNodes[row];
    if (x > this.right) {
      const site = Math.floor((x - this.readoutLeft) / this.siteWidth);
      if (site >= 0 && site < this.siteCount) return { node, site };
      return { node, column: this.tracks.find(([, left]) => x >= left && x < left + this.trackWidth)?.[0] };
    }
    // The tolerance makes the vertical line of a clade part of that clade.
    const time = this.state.left + (x - this.left - 4) / this.xScale;
    while (
      node > root && (colony.getStemX(node) > time || colony.sizes[node] * this.rowHeight < MIN_CLADE_HEIGHT)
    ) {
      node = colony.parents[node];
    }
    return { node };
  }
}
