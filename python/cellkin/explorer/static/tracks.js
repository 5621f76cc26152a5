/** Draws the columns beside the tree. Where cells are thinner than a pixel, a band of them is summarized. */

import { findMajorityEntry } from "cellkin/colony.js";
import { SELECTION_COLOR } from "cellkin/colors.js";
import { MAX_NAME_LENGTH, SELECTION_TRACK_WIDTH } from "cellkin/layout.js";
import { truncateText } from "cellkin/scene.js";
/** @import {ColorScale} from "cellkin/colors.js" */
/** @import {Readout} from "cellkin/data.js" */
/** @import {Layout} from "cellkin/layout.js" */
/** @import {Scene} from "cellkin/scene.js" */

/** @typedef {{start: number, end: number, top: number, height: number}} Band Consecutive rows and their pixels. */

const MIN_BAND_HEIGHT = 2;
const MAX_VOTING_CELLS = 15;
const MAX_HEADER_LENGTH = 14;

/** @param {Scene} scene @param {Layout} layout */
export function drawTracks(scene, layout) {
  const { state } = layout;
  const { colony, dataset } = state;
  const bands = listBands(layout);
  drawSelection(scene, layout, bands);
  for (const [column, left] of layout.tracks) {
    const values = colony.getCellValues(column);
    if (values) drawColumn(scene, bands, values, state.getScale(column), left, layout.trackWidth);
    drawHeader(scene, layout, column.name.replace(/^.*: /, ""), left + layout.trackWidth / 2);
  }
  if (dataset.readout) drawReadout(scene, layout, bands, dataset.readout);
  for (const { start, top, height } of layout.hasNames ? bands : []) {
    if (height < layout.rowHeight / 2) continue;
    const name = truncateText(colony.getCellName(start), MAX_NAME_LENGTH);
    const style = state.selection?.mask[start] ? { color: SELECTION_COLOR } : {};
    scene.addText(name, layout.namesLeft, top + height / 2, style);
  }
}

/** Bands start at multiples of their size, so that panning does not change their contents. @param {Layout} layout */
function listBands(layout) {
  const size = Math.ceil(MIN_BAND_HEIGHT / layout.rowHeight);
  const bounds = layout.state.getBounds();
  /** @type {Band[]} */
  const bands = [];
  for (let row = layout.firstRow - layout.firstRow % size; row < layout.endRow; row += size) {
    const [start, end] = [Math.max(row, bounds.top), Math.min(row + size, bounds.bottom)];
    const top = Math.round(layout.projectRow(start));
    const height = Math.round(layout.projectRow(end)) - top;
    bands.push({ start, end, top, height: layout.hasNames ? Math.max(height - 1, 0) : height });
  }
  return bands;
}

/** @param {Scene} scene @param {Layout} layout @param {Band[]} bands */
function drawSelection(scene, layout, bands) {
  const { selection } = layout.state;
  if (!selection) return;
  if (selection.node !== undefined) scene.addRectangle("#fdeaf4", ...layout.getCladeBox(selection.node));
  for (const { start, end, top, height } of bands) {
    if (selection.mask.subarray(start, end).includes(1)) {
      scene.addRectangle(
        SELECTION_COLOR,
        layout.selectionLeft,
        top,
        SELECTION_TRACK_WIDTH,
        Math.max(height, 1),
      );
    }
  }
}

/**
 * Draw each band as the mean of its numbers, or as a stacked bar of the proportions of its labels.
 * @param {Scene} scene @param {Band[]} bands @param {Float32Array} values @param {ColorScale} scale
 * @param {number} left @param {number} width
 */
function drawColumn(scene, bands, values, scale, left, width) {
  const counts = new Int32Array(scale.colors.length);
  for (const { start, end, top, height } of bands) {
    if (scale.column.labels) {
      counts.fill(0);
      for (let row = start; row < end; row++) counts[scale.getCode(values[row])]++;
      for (let code = 0, x = left; code < scale.missingCode; code++) {
        const barWidth = width * counts[code] / (end - start);
        if (barWidth) scene.addRectangle(scale.colors[code], x, top, barWidth, height);
        x += barWidth;
      }
      continue;
    }
    let sum = 0;
    let count = 0;
    for (let row = start; row < end; row++) {
      if (Number.isNaN(values[row])) continue;
      sum += values[row];
      count++;
    }
    if (count) scene.addRectangle(scale.colors[scale.getCode(sum / count)], left, top, width, height);
  }
}

/** @param {Scene} scene @param {Layout} layout @param {Band[]} bands @param {Readout} readout */
function drawReadout(scene, layout, bands, { colors }) {
  const { colony } = layout.state;
  const width = layout.siteWidth - (layout.siteWidth >= 6 ? 1 : 0);
  for (let site = 0; site < layout.siteCount; site++) {
    const entries = colony.getSiteEntries(site);
    const left = layout.readoutLeft + site * layout.siteWidth;
    const bandEntries = bands.map(({ start, end }) =>
      findMajorityEntry(entries, start, end, Math.ceil((end - start) / MAX_VOTING_CELLS))
    );
    for (let first = 0, last = 0; first < bands.length; first = ++last) {
      const entry = bandEntries[first];
      while (!layout.hasNames && bandEntries[last + 1] === entry) last++;
      const color = colors[entry < 2 ? entry : 2 + (entry - 2) % (colors.length - 2)];
      const { top } = bands[first];
      if (entry) scene.addRectangle(color, left, top, width, bands[last].top + bands[last].height - top);
    }
    if (layout.siteWidth >= 11) drawHeader(scene, layout, colony.data.sites[site], left + width / 2);
  }
  if (layout.siteCount && layout.siteWidth < 11) {
    const center = layout.readoutLeft + layout.siteCount * layout.siteWidth / 2;
    scene.addText(`${layout.siteCount} sites`, center, layout.top - 10, { anchor: "middle" });
  }
}

/** @param {Scene} scene @param {Layout} layout @param {string} name @param {number} x */
function drawHeader(scene, layout, name, x) {
  scene.addText(truncateText(name, MAX_HEADER_LENGTH), x + 4, layout.top - 4, { angle: -90 });
}
