/** The data that payload.py encodes. Cells and nodes are indexed over all colonies, in preorder. */

/**
 * @typedef {object} ColonyData
 * @property {string} name
 * @property {Uint32Array} parentOffsets The index of each node minus that of its parent.
 * @property {Float32Array} x The distance of each node from the founder.
 * @property {string} axisLabel
 * @property {string[]} sites
 * @property {Uint8Array | Uint16Array | Uint32Array} entries Sites by cells: 0 is missing, and 1 is unedited.
 *
 * @typedef {object} Column
 * @property {string} name
 * @property {string} group
 * @property {string[] | null} labels The categories that the values index, or null for numbers.
 * @property {Float32Array | null} cellValues NaN is missing.
 * @property {Float32Array | null} nodeValues
 *
 * @typedef {{name: string, isSpatial: boolean, points: Float32Array}} Embedding
 *
 * @typedef {object} Readout
 * @property {boolean} isCounts If true, an entry is 1 plus the percentage of collapsed transcripts.
 * @property {string[]} colors
 * @property {[label: string, color: string][]} legend
 * @property {[site: string, names: string[]][]} alleles
 *
 * @typedef {object} Dataset
 * @property {ColonyData[]} colonies
 * @property {string[]} cellNames
 * @property {Column[]} columns
 * @property {Embedding[]} embeddings
 * @property {Float32Array | null} timeIntervals The lower and upper bound of each node's time.
 * @property {Readout | null} readout
 * @property {string[]} palette
 * @property {string[]} notes
 */

const ARRAY_TYPES = { uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, float32: Float32Array };
const HEADER_SIZE = 4;

/** @param {string} base64 @returns {Promise<Dataset>} */
export async function decodeDataset(base64) {
  const stream = new Blob([Uint8Array.fromBase64(base64)]).stream().pipeThrough(
    new DecompressionStream("gzip"),
  );
  const buffer = await new Response(stream).arrayBuffer();
  const textSize = new DataView(buffer).getUint32(0, true);
  const dataset = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, HEADER_SIZE, textSize)));
  for (const record of [dataset, ...dataset.colonies, ...dataset.columns, ...dataset.embeddings]) {
    for (const [key, value] of Object.entries(record)) {
      if (value?.dtype) {
        const ArrayType = ARRAY_TYPES[/** @type {keyof ARRAY_TYPES} */ (value.dtype)];
        record[key] = new ArrayType(buffer, HEADER_SIZE + textSize + value.offset, value.length);
      }
    }
  }
  return dataset;
}

/** @param {number} value */
export function formatNumber(value) {
  if (Number.isNaN(value)) return "–";
  if (Math.abs(value) >= 1000) return Math.round(value).toLocaleString("en-US");
  return String(Number(value.toPrecision(3)));
}

/** @param {number} count */
export function formatCellCount(count) {
  return `${formatNumber(count)} ${count === 1 ? "cell" : "cells"}`;
}

/** @param {Column} column @param {number} value */
export function formatValue(column, value) {
  return column.labels?.[value] ?? formatNumber(value);
}

/** @param {Readout} readout @param {string} site @param {number} entry */
export function formatEntry(readout, site, entry) {
  if (entry === 0) return "missing";
  if (readout.isCounts) return `${entry - 1}% collapsed`;
  if (entry === 1) return "unedited";
  return readout.alleles.find(([name]) => name === site)?.[1][entry - 2] ?? `state ${entry - 1}`;
}
