/** Draws the visible part of the tree. The number of shapes is bounded by the pixels, whatever the cell count. */

import { FOREGROUND_COLOR, SELECTION_COLOR } from "cellkin/colors.js";
import { formatCellCount, formatNumber } from "cellkin/data.js";
import { MIN_CLADE_HEIGHT } from "cellkin/layout.js";
import { CHARACTER_WIDTH } from "cellkin/scene.js";
/** @import {Layout} from "cellkin/layout.js" */
/** @import {Scene} from "cellkin/scene.js" */

// Sizes are in pixels.
const MAX_WEDGE_CLADE_HEIGHT = 7;
const MIN_SUPPORT_LABEL_HEIGHT = 26;
const MIN_COUNT_LABEL_HEIGHT = 30;
const MUTED_COLOR = "#666666";

/** @param {Scene} scene @param {Layout} layout */
export function drawBranches(scene, layout) {
  const { state, rowHeight } = layout;
  const { colony, nodeCodes, colorColumn } = state;
  const { parents, sizes, firstRows, ends, x, tipX } = colony;
  const colors = colorColumn && state.getScale(colorColumn).colors;
  const getColor = (/** @type {number} */ node) => colors?.[nodeCodes?.[node] ?? 0] ?? FOREGROUND_COLOR;
  const supportColumn = colorColumn?.group === "support" ? colorColumn : state.findDefaultSupport();
  const supports = supportColumn && colony.getNodeValues(supportColumn);
  const hasLeafBranches = rowHeight >= MIN_CLADE_HEIGHT;
  const maxWedgeSize = hasLeafBranches ? 0 : Math.max(MAX_WEDGE_CLADE_HEIGHT / rowHeight, 1);
  scene.lineWidth = rowHeight > 8 ? 1.6 : 1.1;

  /** Draw a branch from the parent of `node` to `endX` at `row`. @param {number} node @param {number} row @param {number} endX @param {string} color */
  function drawElbow(node, row, endX, color) {
    const stemX = colony.getStemX(node);
    const [left, y] = [layout.projectX(stemX), layout.projectRow(row)];
    if (node !== state.root && stemX >= state.left && stemX <= state.right) {
      const parentY = layout.projectRow(firstRows[parents[node]] + sizes[parents[node]] / 2);
      scene.addPath("line", getColor(parents[node]), [left, parentY, left, y]);
    }
    if (row > state.top && row < state.bottom) {
      scene.addPath("line", color, [left, y, layout.projectX(endX), y]);
    }
  }

  // A caterpillar tree has many branches per pixel, so a shape is skipped if it repeats the last of its kind.
  const lastKeys = [NaN, NaN];
  /** @param {number} kind @param {number} node @param {number} row */
  function isRepeated(kind, node, row) {
    const key = Math.round(layout.projectRow(row)) * layout.width + Math.round(layout.projectX(x[node]));
    const isSame = key === lastKeys[kind];
    lastKeys[kind] = key;
    return isSame;
  }

  for (let node = state.root; node < ends[state.root];) {
    const firstRow = firstRows[node];
    let endRow = firstRow + sizes[node];
    const isVisible = endRow > state.top && firstRow < state.bottom;
    if (!isVisible || sizes[node] > maxWedgeSize) {
      const row = firstRow + sizes[node] / 2;
      if (
        !isRepeated(0, isVisible || node === 0 ? node : parents[node], row) || hasLeafBranches && isVisible
      ) {
        drawElbow(node, row, x[node], getColor(node));
        if (supports && isVisible) drawSupport(scene, layout, node, supports[node]);
      }
      node = isVisible ? node + 1 : ends[node];
      continue;
    }
    // A wedge is a small clade. Siblings that are too small to see, such as identical cells, share one.
    const isMergeable = (/** @type {number} */ sibling) => sizes[sibling] * rowHeight < MIN_CLADE_HEIGHT;
    let next = ends[node];
    let apexX = x[node];
    let endX = tipX[node];
    while (
      isMergeable(node) && next < ends[state.root] && parents[next] === parents[node] && isMergeable(next)
    ) {
      endRow += sizes[next];
      endX = Math.max(endX, tipX[next]);
      apexX = colony.getStemX(node);
      next = ends[next];
    }
    const row = (firstRow + endRow) / 2;
    if (!isRepeated(1, node === 0 ? node : parents[node], row)) {
      const color = getColor(next === ends[node] ? node : parents[node]);
      const [apexY, top, bottom] = [row, firstRow, endRow].map((value) => layout.projectRow(value));
      const [left, right] = [layout.projectX(apexX), layout.projectX(endX)];
      const isLarge = bottom - top > MIN_COUNT_LABEL_HEIGHT;
      // The line keeps the apex of a thin wedge visible.
      drawElbow(node, row, bottom - top > MAX_WEDGE_CLADE_HEIGHT ? apexX : endX, color);
      const halfWidth = Math.max(bottom - top, 1) / 2;
      const corners = [right, (top + bottom) / 2 - halfWidth, right, (top + bottom) / 2 + halfWidth];
      scene.addPath("fill", color + (isLarge ? "55" : "b0"), [left, apexY, ...corners]);
      const label = formatCellCount(endRow - firstRow);
      if (isLarge && right - left > 1.5 * label.length * CHARACTER_WIDTH) {
        scene.addText(label, right - 4, (top + bottom) / 2, { anchor: "end" });
      }
    }
    node = next;
  }
  drawTimeInterval(scene, layout);
  drawAxis(scene, layout);
  if (supports) scene.addText(`Numbers: ${supportColumn.name}`, layout.left, 10, { color: MUTED_COLOR });
}

/** @param {Scene} scene @param {Layout} layout @param {number} node @param {number} support */
function drawSupport(scene, layout, node, support) {
  const { colony, top, bottom } = layout.state;
  const row = colony.firstRows[node] + colony.sizes[node] / 2;
  const x = layout.projectX(colony.x[node]);
  const hasRoom = colony.sizes[node] * layout.rowHeight >= MIN_SUPPORT_LABEL_HEIGHT &&
    x - layout.projectX(colony.getStemX(node)) > 3.6 * CHARACTER_WIDTH && x < layout.right;
  if (hasRoom && row > top && row < bottom && !Number.isNaN(support)) {
    const label = support > 1 ? support.toFixed(0) : support.toFixed(2);
    scene.addText(label, x - 3, layout.projectRow(row) - 7, { anchor: "end", color: MUTED_COLOR });
  }
}

/** @param {Scene} scene @param {Layout} layout */
function drawTimeInterval(scene, layout) {
  const { colony, selection, top, bottom } = layout.state;
  if (selection?.node === undefined) return;
  const row = colony.firstRows[selection.node] + colony.sizes[selection.node] / 2;
  const bounds = colony.getTimeInterval(selection.node);
  if (bounds && row > top && row < bottom) {
    const [left, right, y] = [layout.projectX(bounds[0]), layout.projectX(bounds[1]), layout.projectRow(row)];
    scene.addPath("marker", `${SELECTION_COLOR}99`, [left, y - 3, right, y - 3, right, y + 3, left, y + 3]);
  }
}

/** @param {Scene} scene @param {Layout} layout */
function drawAxis(scene, layout) {
  const { left, right, colony } = layout.state;
  const y = layout.bottom + 6;
  const minStep = 70 / layout.xScale;
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  let step = magnitude * ([1, 2, 5].find((multiple) => multiple * magnitude >= minStep) ?? 10);
  if (/^(edges|generations)/.test(colony.data.axisLabel)) step = Math.max(step, 1);
  scene.addPath("line", MUTED_COLOR, [layout.left, y, layout.right, y]);
  for (let index = Math.ceil(left / step); index * step <= right + step / 1000; index++) {
    const x = layout.projectX(index * step);
    const tick = Number((index * step).toPrecision(8));
    scene.addPath("line", MUTED_COLOR, [x, y, x, y + 4]);
    scene.addText(step >= 1000 ? formatNumber(tick) : String(tick), x, y + 13, { anchor: "middle" });
  }
  scene.addText(colony.data.axisLabel, (layout.left + layout.right) / 2, y + 28, { anchor: "middle" });
}
