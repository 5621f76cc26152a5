/** A list of shapes in pixels, which renders to a canvas or to SVG. */

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const FONT_FAMILY = "Arial, Helvetica, sans-serif";
const FONT_SIZE = 11;
export const CHARACTER_WIDTH = 7;

/**
 * @typedef {{anchor?: "start" | "middle" | "end", color?: string, angle?: number}} TextStyle
 * @typedef {{text: string, x: number, y: number} & Required<TextStyle>} Text
 */

/** Shapes of one kind and color are drawn together: rectangles, then fills, lines, markers and text. */
export class Scene {
  /** @type {Map<string, number[]>} */
  #rectangles = new Map();
  /** @type {Record<"fill" | "line" | "marker", Map<string, string>>} */
  #paths = { fill: new Map(), line: new Map(), marker: new Map() };
  /** @type {Text[]} */
  #texts = [];
  lineWidth = 1;

  /** @param {string} color @param {number} x @param {number} y @param {number} width @param {number} height */
  addRectangle(color, x, y, width, height) {
    const coordinates = this.#rectangles.get(color);
    if (coordinates) coordinates.push(x, y, width, height);
    else this.#rectangles.set(color, [x, y, width, height]);
  }

  /** @param {"fill" | "line" | "marker"} kind @param {string} color @param {number[]} points Alternating x and y. */
  addPath(kind, color, points) {
    const paths = this.#paths[kind];
    paths.set(color, `${paths.get(color) ?? ""}M${points.map(roundCoordinate).join(" ")}`);
  }

  /** @param {string} text @param {number} x @param {number} y The vertical center. @param {TextStyle} style */
  addText(text, x, y, { anchor = "start", color = "#222222", angle = 0 } = {}) {
    this.#texts.push({ text, x, y: y + (angle ? 0 : 0.35 * FONT_SIZE), anchor, color, angle });
  }

  /** @param {CanvasRenderingContext2D} context */
  drawOnCanvas(context) {
    for (const [color, values] of this.#rectangles) {
      context.fillStyle = color;
      for (let index = 0; index < values.length; index += 4) {
        context.fillRect(values[index], values[index + 1], values[index + 2], values[index + 3]);
      }
    }
    context.lineWidth = this.lineWidth;
    for (const [kind, paths] of Object.entries(this.#paths)) {
      for (const [color, path] of paths) {
        context.fillStyle = context.strokeStyle = color;
        if (kind === "line") context.stroke(new Path2D(path));
        else context.fill(new Path2D(path));
      }
    }
    context.font = `${FONT_SIZE}px ${FONT_FAMILY}`;
    for (const { text, x, y, anchor, color, angle } of this.#texts) {
      context.save();
      context.translate(x, y);
      context.rotate(angle * Math.PI / 180);
      context.textAlign = anchor === "middle" ? "center" : anchor;
      context.fillStyle = color;
      context.fillText(text, 0, 0);
      context.restore();
    }
  }

  /** @param {number} width @param {number} height */
  toSvg(width, height) {
    const svg = createSvgElement("svg", {
      width,
      height,
      viewBox: `0 0 ${width} ${height}`,
      "font-family": FONT_FAMILY,
      "font-size": FONT_SIZE,
      "stroke-width": this.lineWidth,
    });
    for (const [color, values] of this.#rectangles) {
      let d = "";
      for (let index = 0; index < values.length; index += 4) {
        const [x, y, width, height] = values.slice(index, index + 4).map(roundCoordinate);
        d += `M${x} ${y}h${width}v${height}h${-width}z`;
      }
      svg.append(createSvgElement("path", { d, fill: color, "shape-rendering": "crispEdges" }));
    }
    for (const [kind, paths] of Object.entries(this.#paths)) {
      for (const [color, d] of paths) {
        svg.append(
          createSvgElement("path", kind === "line" ? { d, stroke: color, fill: "none" } : { d, fill: color }),
        );
      }
    }
    for (const { text, x, y, anchor, color, angle } of this.#texts) {
      const transform = `translate(${roundCoordinate(x)} ${roundCoordinate(y)}) rotate(${angle})`;
      const element = createSvgElement("text", { transform, fill: color, "text-anchor": anchor });
      // XML forbids control characters.
      element.textContent = text.replace(/\p{Cc}/gu, "\uFFFD");
      svg.append(element);
    }
    return new XMLSerializer().serializeToString(svg);
  }
}

/** @param {string} text @param {number} maxLength */
export function truncateText(text, maxLength) {
  return text.length > maxLength ? `${text.slice(0, maxLength - 1)}…`.toWellFormed() : text;
}

/** @param {number} value */
function roundCoordinate(value) {
  return Math.round(value * 10) / 10;
}

/** @param {string} tag @param {Record<string, string | number>} attributes */
function createSvgElement(tag, attributes) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return element;
}
