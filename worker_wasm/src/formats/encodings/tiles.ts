// Cutting a tensor into tiles, and marking the largest values of each. Both top-k codecs do it.

import { Z_HUFFMAN_ONLY, Z_RLE } from "pako";
import { type Bytes, type Shape, sizeOf } from "../tensors";
import {
  bitsOf,
  codeBytes,
  deflate,
  inflate,
  MAGNITUDE,
  maxDeflatedBytes,
  packCodes,
  roundToEven,
  unpackCodes,
} from "./packing";

const SIDE = 64;

/** Changes a tile in place. */
export type Transform = (tile: Float32Array) => void;

/** A mask has a 0 or a 1 for each place of each tile. */
export interface Selection {
  mask: Uint8Array;
  kept: Float32Array;
}

/** A vector is a matrix of one row. Tiles reach past the edges, where they hold zeros. */
export class Tiling {
  readonly height: number;
  readonly width: number;
  /** The places of all tiles together. */
  readonly places: number;
  private readonly rows: number;
  private readonly columns: number;

  constructor(shape: Shape) {
    this.rows = sizeOf(shape.slice(0, -1));
    this.columns = shape.at(-1) ?? 1;
    this.height = Math.min(this.rows, SIDE) || 1;
    this.width = Math.min(this.columns, SIDE) || 1;
    const tiles = Math.ceil(this.rows / this.height) * Math.ceil(this.columns / this.width);
    this.places = tiles * this.height * this.width;
  }

  /** That share of each tile, by magnitude, once it is transformed. It leaves out zeros. */
  select(values: Float32Array, share: number, transform?: Transform): Selection {
    const tile = new Float32Array(this.height * this.width);
    const scratch = new Int32Array(tile.length);
    const keep = Math.min(Math.max(roundToEven(share * tile.length), 1), tile.length);
    const mask = new Uint8Array(this.places);
    const kept = new Float32Array((this.places / tile.length) * keep);
    let count = 0;
    for (const { offset, start, rows, columns } of this.windows()) {
      tile.fill(0);
      copy(values.subarray(start), this.columns, tile, this.width, rows, columns);
      transform?.(tile);
      const marks = mask.subarray(offset, offset + tile.length);
      markLargest(bitsOf(tile), keep, marks, scratch);
      for (let i = 0; i < tile.length; i++) if (marks[i]) kept[count++] = tile[i] as number;
    }
    return { mask, kept: kept.subarray(0, count) };
  }

  /** The tensor whose tiles, before they are transformed, hold only what was kept. */
  spread({ mask, kept }: Selection, transform?: Transform): Float32Array<ArrayBuffer> {
    const tile = new Float32Array(this.height * this.width);
    const values = new Float32Array(this.rows * this.columns);
    let count = 0;
    for (const { offset, start, rows, columns } of this.windows()) {
      for (let i = 0; i < tile.length; i++) {
        tile[i] = mask[offset + i] ? (kept[count++] as number) : 0;
      }
      transform?.(tile);
      copy(tile, this.width, values.subarray(start), this.columns, rows, columns);
    }
    return values;
  }

  /** Where each tile starts in the mask and in the matrix, and how much of it is in the matrix. */
  private *windows() {
    let offset = 0;
    for (let top = 0; top < this.rows; top += this.height) {
      for (let left = 0; left < this.columns; left += this.width) {
        const rows = Math.min(this.height, this.rows - top);
        const columns = Math.min(this.width, this.columns - left);
        yield { offset, start: top * this.columns + left, rows, columns };
        offset += this.height * this.width;
      }
    }
  }
}

export function maxMaskBytes(tiling: Tiling): number {
  return maxDeflatedBytes(codeBytes(tiling.places, 1));
}

export function packMask(mask: Uint8Array): Bytes {
  const bitmap = packCodes(mask, 1);
  // Runs of zeros pay only in a very sparse mask.
  const [plain, runs] = [deflate(bitmap, Z_HUFFMAN_ONLY), deflate(bitmap, Z_RLE)];
  return runs.length < plain.length ? runs : plain;
}

/** The mask at the start of a payload, how many places it marks, and what follows it. */
export function unpackMask(payload: Bytes, tiling: Tiling) {
  const { content, rest } = inflate(payload, codeBytes(tiling.places, 1));
  const mask = unpackCodes(content, tiling.places, 1);
  let marked = 0;
  for (let i = 0; i < mask.length; i++) marked += mask[i] as number;
  return { mask, marked, rest };
}

function copy(
  source: Float32Array,
  sourceWidth: number,
  target: Float32Array,
  targetWidth: number,
  rows: number,
  columns: number,
): void {
  for (let row = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++) {
      target[row * targetWidth + column] = source[row * sourceWidth + column] as number;
    }
  }
}

/** Of equal magnitudes the earliest are marked. Which of them torch takes is not defined. */
function markLargest(words: Int32Array, keep: number, marks: Uint8Array, scratch: Int32Array) {
  for (let i = 0; i < words.length; i++) scratch[i] = (words[i] as number) & MAGNITUDE;
  const least = partition(scratch, keep - 1);
  let ties = 0;
  for (let i = 0; i < keep; i++) if (least > 0 && scratch[i] === least) ties++;
  for (let i = 0; i < words.length; i++) {
    const size = (words[i] as number) & MAGNITUDE;
    if (size > least || (size === least && ties-- > 0)) marks[i] = 1;
  }
}

/** Hoare's selection: moves to `rank` what a descending sort would, with no smaller before it. */
function partition(sizes: Int32Array, rank: number): number {
  let [low, high] = [0, sizes.length - 1];
  while (low < high) {
    const pivot = sizes[(low + high) >> 1] as number;
    let left = low;
    let right = high;
    while (left <= right) {
      while ((sizes[left] as number) > pivot) left++;
      while ((sizes[right] as number) < pivot) right--;
      if (left > right) break;
      const moved = sizes[left] as number;
      sizes[left++] = sizes[right] as number;
      sizes[right--] = moved;
    }
    if (right < rank) low = left;
    if (rank < left) high = right;
  }
  return sizes[rank] as number;
}
