// A shard is a safetensors file with one matrix of rows. A lease reads them in a seeded order.

import { Failure } from "../failure";
import type { DataRange } from "../messages";
import { numbersOf } from "./bytes";
import { type Entry, readEntries } from "./safetensors";
import type { Bytes } from "./tensors";

/** Text is an Int32Array of [count, context + 1], and pictures are a Uint8Array. */
export interface Rows {
  count: number;
  width: number;
  values: Int32Array | Uint8Array;
}

const MARK_SHIFT = 29;
export const TOKEN = (1 << MARK_SHIFT) - 1;
/** Marks the first token of a record that must not see those before it in its row. */
export const FIRST = 1 << MARK_SHIFT;
/** Marks a token that is no target: part of a question, or padding. */
export const MUTED = 2 << MARK_SHIFT;
const MAX_MARK = (FIRST | MUTED) >> MARK_SHIFT;

type Unsigned = Uint8Array | Uint16Array | Uint32Array;

interface Shard {
  count: number;
  width: number;
  cells: Unsigned;
  /** Each of `values` holds from its place to the next. Pictures have none. */
  marks: { places: Unsigned; values: Unsigned } | null;
}

/** The rows of a lease, in the order in which it trains on them. `files` go by their hashes. */
export function readRanges(ranges: readonly DataRange[], files: ReadonlyMap<string, Bytes>): Rows {
  const parts = ranges.map((range) => ({ range, shard: shardFor(range, files) }));
  if (!parts[0]) throw new Failure("The lease names no data.");
  const { width, marks } = parts[0].shard;
  if (parts.some(({ shard }) => shard.width !== width || !shard.marks !== !marks)) {
    throw new Failure("The lease's shards do not hold the same kind of rows.");
  }
  const count = ranges.reduce((rows, range) => rows + range.count, 0);
  const values = marks ? new Int32Array(count * width) : new Uint8Array(count * width);
  let position = 0;
  for (const { range, shard } of parts) {
    const order = rowOrder(shard.count, range.seed);
    for (const row of order.subarray(range.first, range.first + range.count)) {
      copyRow(shard, row, values.subarray(position, position + width));
      position += width;
    }
  }
  return { count, width, values };
}

export function rowOrder(rows: number, seed: number): Uint32Array {
  const key = mix(seed);
  const order = new Uint32Array(rows).map((_, row) => row);
  const keys = order.map((row) => mix(mix(row) ^ key));
  return order.sort((left, right) => (keys[left] as number) - (keys[right] as number));
}

/** MurmurHash3's 32-bit finaliser. It is one to one, so sorting by it never meets a tie. */
function mix(value: number): number {
  const once = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  const twice = Math.imul(once ^ (once >>> 13), 0xc2b2ae35);
  return twice ^ (twice >>> 16);
}

function copyRow({ width, cells, marks }: Shard, row: number, target: Rows["values"]): void {
  const start = row * width;
  target.set(cells.subarray(start, start + width));
  if (!marks) return;
  let reached = placesUpTo(marks.places, start);
  for (let column = 0; column < width; column++) {
    while ((marks.places[reached] ?? Infinity) <= start + column) reached++;
    const mark = reached && (marks.values[reached - 1] as number);
    target[column] = (target[column] as number) | (mark << MARK_SHIFT);
  }
}

function placesUpTo(places: Unsigned, last: number): number {
  let [low, high] = [0, places.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((places[middle] as number) <= last) low = middle + 1;
    else high = middle;
  }
  return low;
}

function shardFor(range: DataRange, files: ReadonlyMap<string, Bytes>): Shard {
  const file = files.get(range.shard.hash);
  if (!file) throw new Failure("The lease names a shard that has not been fetched.");
  const shard = shardOf(readEntries(file));
  if (range.first + range.count > shard.count) {
    throw new Failure("The lease names rows that its shard does not have.");
  }
  return shard;
}

function shardOf(entries: Map<string, Entry>): Shard {
  const pictures = entries.get("pictures");
  const matrix = pictures ?? entries.get("tokens");
  check(matrix?.shape.length === 2, "it has no matrix of rows");
  const [count, width] = matrix.shape as [number, number];
  check(width > 0, "its rows are empty");
  if (pictures) {
    check(pictures.dtype === "U8", "its pictures are not bytes");
    return { count, width, cells: pictures.bytes, marks: null };
  }
  const places = unsigned(entries.get("mark_places"));
  const values = unsigned(entries.get("marks"));
  check(places.length === values.length, "its marks do not match their places");
  check(!values.some((mark) => mark > MAX_MARK), "it has marks of no known kind");
  return { count, width, cells: unsigned(matrix), marks: { places, values } };
}

function unsigned(entry: Entry | undefined): Unsigned {
  check(entry !== undefined, "it has no marks");
  if (entry.dtype === "U8") return entry.bytes;
  if (entry.dtype === "U16") return numbersOf(entry.bytes, Uint16Array);
  check(entry.dtype === "U32", `it holds numbers of type ${entry.dtype}`);
  return numbersOf(entry.bytes, Uint32Array);
}

function check(sound: boolean, what: string): asserts sound {
  if (!sound) throw new Failure(`A shard of the data is damaged: ${what}.`);
}
