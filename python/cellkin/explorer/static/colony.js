/** @import {Column, Dataset} from "cellkin/data.js" */

const MAX_SAMPLED_CELLS = 2000;
const MIN_SHARED_FRACTION = 0.9;

/** The tree of one colony, in preorder. A row is the index of a leaf within the colony. */
export class Colony {
  /** @param {Dataset} dataset @param {number} index */
  constructor(dataset, index) {
    this.dataset = dataset;
    this.index = index;
    this.data = dataset.colonies[index];
    this.x = this.data.x;
    const nodeCount = this.x.length;
    this.parents = Int32Array.from(this.data.parentOffsets).map((offset, node) => node - offset);
    /** The number of leaves of each clade. */
    this.sizes = new Int32Array(nodeCount);
    /** The first node after each clade. */
    this.ends = new Int32Array(nodeCount);
    /** The greatest x of each clade. */
    this.tipX = this.x.slice();
    for (let node = nodeCount - 1; node >= 0; node--) {
      this.sizes[node] ||= 1;
      this.ends[node] ||= node + 1;
      const parent = this.parents[node];
      if (parent < 0) continue;
      this.sizes[parent] += this.sizes[node];
      this.ends[parent] ||= this.ends[node];
      this.tipX[parent] = Math.max(this.tipX[parent], this.tipX[node]);
    }
    this.cellCount = this.sizes[0];
    this.firstRows = new Int32Array(nodeCount);
    this.leafNodes = new Int32Array(this.cellCount);
    for (let node = 0, row = 0; node < nodeCount; node++) {
      this.firstRows[node] = row;
      if (this.isLeaf(node)) this.leafNodes[row++] = node;
    }
    this.nodeOffset = dataset.colonies.slice(0, index).reduce((sum, { x }) => sum + x.length, 0);
    this.cellOffset = countCellsByColony(dataset, index).reduce((sum, count) => sum + count, 0);
  }

  /** @param {number} node */
  isLeaf(node) {
    return this.ends[node] === node + 1;
  }

  /** The x at which the branch of `node` starts. @param {number} node */
  getStemX(node) {
    return node === 0 ? 0 : this.x[this.parents[node]];
  }

  /** @param {number} row */
  getCellName(row) {
    return this.dataset.cellNames[this.cellOffset + row];
  }

  /** @param {Column} column */
  getCellValues(column) {
    return column.cellValues?.subarray(this.cellOffset, this.cellOffset + this.cellCount);
  }

  /** @param {Column} column */
  getNodeValues(column) {
    return column.nodeValues?.subarray(this.nodeOffset, this.nodeOffset + this.x.length);
  }

  /** The 95% interval of the time of `node`, if it has one. @param {number} node */
  getTimeInterval(node) {
    const start = 2 * (this.nodeOffset + node);
    const bounds = this.dataset.timeIntervals?.subarray(start, start + 2);
    return bounds && !Number.isNaN(bounds[0]) ? bounds : undefined;
  }

  /** @param {number} site */
  getSiteEntries(site) {
    return this.data.entries.subarray(site * this.cellCount, (site + 1) * this.cellCount);
  }

  /** Find `node` or its nearest ancestor that has at least `minSize` cells. @param {number} node @param {number} minSize */
  findAncestor(node, minSize) {
    while (node > 0 && this.sizes[node] < minSize) node = this.parents[node];
    return node;
  }

  /**
   * Find the edit that at least 90% of the observed cells of a clade have at `site`, or 0 if there is none.
   * @param {number} node @param {number} site
   */
  findSharedEdit(node, site) {
    const entries = this.getSiteEntries(site).subarray(this.firstRows[node]);
    const step = Math.ceil(this.sizes[node] / MAX_SAMPLED_CELLS);
    const candidate = findMajorityEntry(entries, 0, this.sizes[node], step);
    let observedCount = 0;
    let matchCount = 0;
    for (let row = 0; row < this.sizes[node]; row += step) {
      if (entries[row] > 0) observedCount++;
      if (entries[row] === candidate) matchCount++;
    }
    return candidate > 1 && matchCount >= MIN_SHARED_FRACTION * observedCount ? candidate : 0;
  }
}

/** Count the cells of the first `colonyCount` colonies. @param {Dataset} dataset @param {number} colonyCount */
export function countCellsByColony(dataset, colonyCount = dataset.colonies.length) {
  return dataset.colonies.slice(0, colonyCount).map(({ parentOffsets }) => {
    // In preorder, a node is internal if the next node is its child.
    let count = 1;
    for (let node = 1; node < parentOffsets.length; node++) if (parentOffsets[node] !== 1) count++;
    return count;
  });
}

/**
 * Find the majority of the observed entries by the Boyer-Moore vote. Return 0 if all are missing.
 * @param {ArrayLike<number>} entries @param {number} start @param {number} end @param {number} step
 */
export function findMajorityEntry(entries, start, end, step) {
  let candidate = 0;
  let voteCount = 0;
  for (let row = start; row < end; row += step) {
    if (entries[row] === 0) continue;
    if (voteCount === 0) candidate = entries[row];
    voteCount += entries[row] === candidate ? 1 : -1;
  }
  return candidate;
}
