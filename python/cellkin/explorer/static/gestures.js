/** Mouse, touch and keyboard input on the tree and the scatter plot. */

import { getElement } from "cellkin/page.js";
/** @import {Page} from "cellkin/page.js" */

export const ZOOM_STEP = 2;
const WHEEL_ZOOM_RATE = 0.003;
// A pinch on a trackpad is a wheel event with the control key and a small delta.
const PINCH_ZOOM_RATE = 0.015;
const MIN_DRAG_DISTANCE = 4;
const KEY_PAN_FRACTION = 0.15;

/** @param {Page} page */
export function bindTreeGestures(page) {
  const { canvas, state } = page;
  let dragDistance = 0;
  canvas.addEventListener("wheel", (event) => {
    const layout = page.computeLayout();
    const previousSpans = [state.bottom - state.top, state.right - state.left].join();
    const delta = event.deltaY || event.deltaX;
    const factor = Math.exp(
      delta * (event.ctrlKey && Math.abs(delta) < 50 ? PINCH_ZOOM_RATE : WHEEL_ZOOM_RATE),
    );
    const getFraction = (
      /** @type {number} */ value,
      /** @type {number} */ start,
      /** @type {number} */ end,
    ) => Math.min(Math.max((value - start) / (end - start), 0), 1);
    if (event.shiftKey) state.zoomTime(factor, getFraction(event.offsetX, layout.left, layout.right));
    else state.zoomRows(factor, getFraction(event.offsetY, layout.top, layout.bottom));
    // An enclosing report or notebook scrolls once the tree cannot zoom out further.
    const hasZoomed = previousSpans !== [state.bottom - state.top, state.right - state.left].join();
    if (hasZoomed || factor < 1 || event.ctrlKey) event.preventDefault();
    page.requestDraw();
  }, { passive: false });
  canvas.addEventListener("pointerdown", (event) => {
    dragDistance = 0;
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!canvas.hasPointerCapture(event.pointerId)) return page.showTarget(event);
    const { left, right, top, bottom } = page.computeLayout();
    dragDistance += Math.hypot(event.movementX, event.movementY);
    state.pan(-event.movementX / (right - left), -event.movementY / (bottom - top));
    page.requestDraw();
  });
  canvas.addEventListener("pointerleave", () => page.showTarget(undefined));
  canvas.addEventListener("click", (event) => {
    if (dragDistance >= MIN_DRAG_DISTANCE) return;
    const target = page.computeLayout().findTarget(event.offsetX, event.offsetY);
    if (target) state.selectNode(target.node);
    else state.selection = undefined;
    page.update();
  });
  canvas.addEventListener("dblclick", () => {
    const node = state.selection?.node;
    if (node === undefined) return;
    if (state.colony.isLeaf(node)) state.revealCell(state.colony.firstRows[node]);
    else getElement("open", HTMLElement).click();
    page.update();
  });
  canvas.addEventListener("keydown", (event) => {
    /** @type {Record<string, string>} */
    const buttons = {
      "+": "zoom-in",
      "=": "zoom-in",
      "-": "zoom-out",
      Backspace: "up",
      Home: "reset",
      Escape: "clear",
    };
    /** @type {Record<string, number[]>} */
    const directions = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
    if (event.ctrlKey || event.metaKey) return;
    if (event.key in buttons) getElement(buttons[event.key], HTMLElement).click();
    else if (event.key in directions) {
      state.pan(directions[event.key][0] * KEY_PAN_FRACTION, directions[event.key][1] * KEY_PAN_FRACTION);
    } else return;
    event.preventDefault();
    page.requestDraw();
  });
}

/** @param {Page} page */
export function bindLasso(page) {
  const canvas = getElement("map", HTMLCanvasElement);
  /** @type {number[][]} */
  let vertices = [];
  /** @param {PointerEvent} event */
  const getVertex = (event) => [event.offsetX / canvas.clientWidth, event.offsetY / canvas.clientHeight];
  canvas.addEventListener("pointerdown", (event) => {
    vertices = [getVertex(event)];
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!canvas.hasPointerCapture(event.pointerId)) return;
    vertices.push(getVertex(event));
    page.scatterPlot?.drawOutline(vertices);
  });
  canvas.addEventListener("pointerup", () => {
    if (vertices.length > 2) page.scatterPlot?.selectWithin(vertices);
    else page.state.selection = undefined;
    page.update();
  });
}
