// Values rounded to whole multiples of one spacing, and entropy coded.
//
// The encoder makes the choices of barnraise/codecs/rounded.py, which gives their reasons. An audit
// compares the two encoders' results, so they change together.

import { Z_HUFFMAN_ONLY } from "pako";
import { fieldsOf, joined } from "../bytes";
import { type Bytes, type Shape, sizeOf } from "../tensors";
import { spacingFor } from "./normal-entropy";
import { check, deflate, inflate, maxDeflatedBytes, roundToEven } from "./packing";

/** Multiples from -`largest` to `largest`, of which `share` fit in a byte. */
interface Range {
  largest: number;
  share: number;
}

/** For each multiple from -127, how many values were rounded to it, and their sum. */
interface Tally {
  counts: Uint32Array;
  sums: Float64Array;
}

const NARROWEST: Range = { largest: 2, share: 3 };
const WIDEST: Range = { largest: 127, share: 1 };
const RANGES = [NARROWEST, { largest: 7, share: 2 }, WIDEST];
/** The largest multiple, and the spacing. */
const HEAD_BYTES = 5;
const CLIPPING_ALLOWED = 0.005;
const NARROWING = 0.85;
const VECTOR_BITS = 4;

export function maxSize(shape: Shape): number {
  return HEAD_BYTES + maxDeflatedBytes(sizeOf(shape));
}

export function encode(values: Float32Array, shape: Shape, asked: number): Bytes {
  const bits = shape.length > 1 ? asked : Math.max(asked, VECTOR_BITS);
  const { peak, energy } = measure(values);
  const multiples = new Int8Array(values.length);
  // All zeros, or not finite: the spacing alone says which.
  if (!(energy > 0 && energy < Infinity)) return pack(multiples, NARROWEST, energy);

  const finest = peak / WIDEST.largest;
  let spacing = Math.max(spacingFor(bits) * Math.sqrt(energy / values.length), finest);
  for (;;) {
    const tally = round(values, Math.fround(spacing), multiples);
    const { range, overlap, square } = clip(tally, CLIPPING_ALLOWED * values.length);
    const fitted = overlap / Math.max(square, 1); // Least squares.
    if (1 - (fitted * overlap) / energy <= errorBound(bits) || spacing === finest) {
      return pack(multiples, range, fitted);
    }
    spacing = Math.max(NARROWING * spacing, finest);
  }
}

export function decode(payload: Bytes, shape: Shape): Float32Array<ArrayBuffer> {
  check(payload.length > HEAD_BYTES, "a tensor is cut short");
  const range = RANGES.find(({ largest }) => largest === payload[0]);
  check(range !== undefined, `multiples cannot go up to ${payload[0]}`);
  const [count, share] = [sizeOf(shape), range.share];
  const { content, rest } = inflate(payload.subarray(HEAD_BYTES), Math.ceil(count / share));
  check(rest.length === 0, "a tensor has bytes to spare");

  const table = valuesInBytes(range, fieldsOf(payload).getFloat32(1, true)); // [256, share]
  const values = new Float32Array(content.length * share);
  for (let i = 0; i < content.length; i++) {
    const row = (content[i] as number) * share;
    for (let digit = 0; digit < share; digit++) {
      values[i * share + digit] = table[row + digit] as number;
    }
  }
  return values.subarray(0, count);
}

/** On the squared error, over the values' own square. */
function errorBound(bits: number): number {
  return 1.7 * 4 ** -bits;
}

/** The energy is a float32, so that it overflows and underflows about where torch's does. */
function measure(values: Float32Array): { peak: number; energy: number } {
  let peak = 0;
  let energy = 0;
  for (let i = 0; i < values.length; i++) {
    const size = Math.abs(values[i] as number);
    if (size > peak) peak = size;
    energy += size * size;
  }
  return { peak, energy: Math.fround(energy) };
}

/** Fills `multiples`. The tally answers all that is asked of them, with no second pass. */
function round(values: Float32Array, spacing: number, multiples: Int8Array): Tally {
  const zero = WIDEST.largest;
  const counts = new Uint32Array(2 * zero + 1);
  const sums = new Float64Array(2 * zero + 1);
  for (let i = 0; i < values.length; i++) {
    const value = values[i] as number;
    const multiple = roundToEven(Math.fround(value / spacing)) | 0;
    multiples[i] = multiple;
    counts[zero + multiple] = (counts[zero + multiple] as number) + 1;
    sums[zero + multiple] = (sums[zero + multiple] as number) + value;
  }
  return { counts, sums };
}

/** The narrowest range that clips next to nothing, and the sums of the fit within it. */
function clip(tally: Tally, allowed: number) {
  const fits = RANGES.map((range) => fitWithin(range, tally));
  return fits.find(({ lost }) => lost <= allowed) ?? fitWithin(WIDEST, tally);
}

function fitWithin(range: Range, { counts, sums }: Tally) {
  let [lost, overlap, square] = [0, 0, 0];
  for (const [place, count] of counts.entries()) {
    const multiple = place - WIDEST.largest;
    const kept = Math.min(Math.max(multiple, -range.largest), range.largest);
    lost += count * (multiple - kept) ** 2;
    overlap += kept * (sums[place] as number);
    square += count * kept ** 2;
  }
  return { range, lost, overlap, square };
}

/** Each byte is a number whose digits, lowest first, are clipped multiples plus `largest`. */
function pack(multiples: Int8Array, { largest, share }: Range, spacing: number): Bytes {
  const base = 2 * largest + 1;
  const numbers = new Uint8Array(Math.ceil(multiples.length / share));
  for (let i = 0; i < numbers.length; i++) {
    let number = 0;
    for (let place = (i + 1) * share - 1; place >= i * share; place--) {
      const multiple = place < multiples.length ? (multiples[place] as number) : 0;
      number = number * base + Math.min(Math.max(multiple, -largest), largest) + largest;
    }
    numbers[i] = number;
  }
  const head = new Uint8Array(HEAD_BYTES);
  head[0] = largest;
  fieldsOf(head).setFloat32(1, spacing, true);
  return joined([head, deflate(numbers, Z_HUFFMAN_ONLY)]);
}

function valuesInBytes({ largest, share }: Range, spacing: number): Float32Array {
  const base = 2 * largest + 1;
  return new Float32Array(256 * share).map((_, place) => {
    const byte = Math.floor(place / share);
    const digit = Math.floor(byte / base ** (place % share)) % base;
    return (digit - largest) * spacing;
  });
}
