/** The text of the side panel and the tooltip. Names enter the document as text nodes only. */

import { formatCellCount, formatEntry, formatNumber, formatValue } from "cellkin/data.js";
/** @import {Column} from "cellkin/data.js" */
/** @import {ViewState} from "cellkin/state.js" */

const MAX_LISTED_EDITS = 12;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]>} properties @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function createElement(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/** @param {string[][]} facts Pairs of a term and its value. */
export function createFactElements(facts) {
  return facts.flatMap(([term, value]) => [createElement("dt", {}, term), createElement("dd", {}, value)]);
}

/** List the facts about a clade, or the values of `columns` for a cell. @param {ViewState} state @param {number} node @param {Iterable<Column>} columns */
export function describeNode({ colony, dataset }, node, columns) {
  if (colony.isLeaf(node)) {
    return [...columns].flatMap((column) => {
      const value = colony.getCellValues(column)?.[colony.firstRows[node]] ?? NaN;
      return Number.isNaN(value) ? [] : [[column.name, formatValue(column, value)]];
    });
  }
  const bounds = colony.getTimeInterval(node);
  const interval = bounds ? `\n(95%: ${formatNumber(bounds[0])} to ${formatNumber(bounds[1])})` : "";
  const facts = [["node", String(node)], [
    bounds ? "time" : "depth",
    formatNumber(colony.x[node]) + interval,
  ]];
  for (const column of dataset.columns) {
    const value = colony.getNodeValues(column)?.[node] ?? NaN;
    if (!Number.isNaN(value)) facts.push([column.name, formatValue(column, value)]);
  }
  return facts;
}

/** List the edits that a clade shares and the enclosing clade does not. @param {ViewState} state @param {number} node */
export function describeNewEdits({ colony, dataset: { readout } }, node) {
  if (!readout || readout.isCounts || !colony.data.sites.length) return [];
  const parent = colony.findAncestor(node, colony.sizes[node] + 1);
  const edits = colony.data.sites.flatMap((site, index) => {
    const edit = colony.findSharedEdit(node, index);
    const isNew = edit && (parent === node || edit !== colony.findSharedEdit(parent, index));
    return isNew ? [`${site}: ${formatEntry(readout, site, edit)}`] : [];
  });
  if (edits.length > MAX_LISTED_EDITS) {
    edits.splice(MAX_LISTED_EDITS, Infinity, `${edits.length - MAX_LISTED_EDITS} more`);
  }
  return [["new edits", edits.join("\n") || "none"]];
}

/**
 * Build the key of a column: its labels with their counts among `rows`, or its color bar with their mean.
 * @param {ViewState} state @param {Column} column @param {Int32Array} rows @param {() => void} onSelect
 */
export function createLegend(state, column, rows, onSelect) {
  const scale = state.getScale(column);
  const values = state.colony.getCellValues(column) ?? new Float32Array();
  const legend = createElement("div", {}, createElement("h2", {}, column.name));
  if (column === state.colorColumn && !column.nodeValues) {
    const summary = column.labels ? "the majority of their clade, or gray" : "the mean of their clade";
    legend.append(createElement("p", { className: "muted" }, `Branches show ${summary}.`));
  }
  const counts = new Int32Array(scale.colors.length);
  let sum = 0;
  for (const row of values.length ? rows : []) {
    counts[scale.getCode(values[row])]++;
    sum += values[row] || 0;
  }
  if (!column.labels) {
    const ramp = createElement("div", { className: "ramp" });
    ramp.style.background = `linear-gradient(to right, ${scale.colors.slice(0, -1)})`;
    const mean = values.length ? `mean ${formatNumber(sum / (rows.length - counts[scale.missingCode]))}` : "";
    const labels = [formatNumber(scale.minimum), mean, formatNumber(scale.maximum)];
    legend.append(
      ramp,
      createElement("p", { className: "range" }, ...labels.map((text) => createElement("span", {}, text))),
    );
    return legend;
  }
  const colonyCodes = new Set(scale.listCodes(state.colony));
  counts.forEach((count, code) => {
    if (!colonyCodes.has(code)) return;
    const onclick = () => {
      state.selectCells(
        `${column.name}: ${scale.getLabel(code)}`,
        (row) => scale.getCode(values[row]) === code,
      );
      onSelect();
    };
    legend.append(createElement(
      "button",
      { className: "entry", title: "Select these cells", onclick },
      createSwatch(scale.colors[code]),
      createElement("span", {}, scale.getLabel(code)),
      createElement("span", {}, formatNumber(count)),
      createElement("span", { className: "muted" }, `${Math.round(100 * count / rows.length)}%`),
    ));
  });
  legend.append(createElement("p"));
  return legend;
}

/** @param {string} color */
export function createSwatch(color) {
  const swatch = createElement("span", { className: "swatch" });
  swatch.style.background = color;
  return swatch;
}

/** @param {ViewState} state @param {{node: number, site?: number}} target */
export function createTooltip(state, { node, site }) {
  const { colony, dataset: { readout } } = state;
  const facts = describeNode(state, node, listShownColumns(state));
  const row = colony.firstRows[node];
  if (readout && site !== undefined) {
    const siteName = colony.data.sites[site];
    facts.unshift([siteName, formatEntry(readout, siteName, colony.getSiteEntries(site)[row])]);
  }
  const title = colony.isLeaf(node)
    ? colony.getCellName(row)
    : `Clade of ${formatCellCount(colony.sizes[node])}`;
  return [createElement("h2", {}, title), createElement("dl", {}, ...createFactElements(facts))];
}

/** @param {ViewState} state */
export function listShownColumns({ colorColumn, tracks }) {
  return [...new Set([...(colorColumn ? [colorColumn] : []), ...tracks])];
}
