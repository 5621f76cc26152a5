import { formatNumber } from "cellkin/data.js";
import { createElement, listShownColumns } from "cellkin/panel.js";
import { truncateText } from "cellkin/scene.js";
/** @import {Layout} from "cellkin/layout.js" */
/** @import {Scene} from "cellkin/scene.js" */
/** @import {ViewState} from "cellkin/state.js" */

const LEGEND_WIDTH = 190;
const LEGEND_ROW_HEIGHT = 15;
// The significant digits of a 32-bit float.
const VALUE_PRECISION = 7;

/** Save the selection, or else the opened clade, with one row per cell and every column. @param {ViewState} state */
export function saveCells(state) {
  const { colony } = state;
  const columns = state.dataset.columns.filter(({ cellValues }) => cellValues);
  const formatters = columns.map((column) => {
    const values = colony.getCellValues(column) ?? [];
    const labels = column.labels?.map(formatCsvText);
    return (/** @type {number} */ row) =>
      Number.isNaN(values[row])
        ? ""
        : labels?.[values[row]] ?? Number(values[row].toPrecision(VALUE_PRECISION));
  });
  const colonyName = formatCsvText(colony.data.name);
  const lines = [["colony", "cell", ...columns.map(({ name }) => name)].map(formatCsvText).join()];
  for (const row of state.listActiveRows()) {
    lines.push(
      [colonyName, formatCsvText(colony.getCellName(row)), ...formatters.map((format) => format(row))].join(),
    );
  }
  saveFile("cells.csv", "text/csv", `${lines.join("\n")}\n`);
}

/** Save `scene` with the legends of its columns to the right. @param {Scene} scene @param {Layout} layout */
export function saveSvg(scene, { state, width, height, top, siteCount }) {
  let y = top;
  /** @param {string} title @param {string[][]} entries Pairs of a label and its color. */
  function drawLegend(title, entries) {
    scene.addText(truncateText(title, 28), width, y);
    for (const [label, color] of entries) {
      y += LEGEND_ROW_HEIGHT;
      scene.addPath("marker", color, [width, y - 5, width + 10, y - 5, width + 10, y + 5, width, y + 5]);
      scene.addText(truncateText(label, 26), width + 15, y);
    }
    y += 2 * LEGEND_ROW_HEIGHT;
  }
  for (const column of listShownColumns(state)) {
    const scale = state.getScale(column);
    const codes = column.labels ? scale.listCodes(state.colony) : [];
    drawLegend(column.name, codes.map((code) => [scale.getLabel(code), scale.colors[code]]));
    if (column.labels) continue;
    scale.colors.slice(0, -1).forEach((color, code) =>
      scene.addRectangle(color, width + 3 * code, y - 20, 3, 10)
    );
    scene.addText(formatNumber(scale.minimum), width, y);
    scene.addText(formatNumber(scale.maximum), width + 3 * scale.missingCode, y, { anchor: "end" });
    y += 2 * LEGEND_ROW_HEIGHT;
  }
  if (siteCount && state.dataset.readout) drawLegend("sites", state.dataset.readout.legend);
  saveFile("tree.svg", "image/svg+xml", scene.toSvg(width + LEGEND_WIDTH, Math.max(height, y)));
}

/** Quote text, and escape what a spreadsheet would evaluate, as tables/spreadsheet.py does. @param {string} text */
function formatCsvText(text) {
  const escaped = /^'*[=+\-@\t\r]/.test(text) && !/^-[0-9.]*$/.test(text) ? `'${text}` : text;
  return /[,;"\t\r\n]/.test(escaped) ? `"${escaped.replaceAll('"', '""')}"` : escaped;
}

/** @param {string} name @param {string} type @param {string} content */
function saveFile(name, type, content) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  createElement("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
