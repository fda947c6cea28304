// Codes of 1 to 8 bits: evenly spaced levels about zero, with one spacing for each block.

import { joined } from "../bytes";
import { type Bytes, type Shape, sizeOf } from "../tensors";
import {
  check,
  HALF_BYTES,
  packCodes,
  packHalves,
  roundToEven,
  unpackCodes,
  unpackHalves,
} from "./packing";

const BLOCK = 256;
const MAX_BITS = 8;
const REFINEMENTS = 2;

export function maxSize(shape: Shape): number {
  const count = sizeOf(shape);
  return 1 + HALF_BYTES * Math.ceil(count / BLOCK) + count;
}

export function encode(values: Float32Array, _shape: Shape, bits: number): Bytes {
  const width = Math.min(Math.max(roundToEven(bits), 1), MAX_BITS);
  const middle = middleOf(width);
  const fitted = new Float32Array(Math.ceil(values.length / BLOCK)).map((_, block) =>
    fitSpacing(values.subarray(block * BLOCK, (block + 1) * BLOCK), middle),
  );
  const halves = packHalves(fitted);
  const codes = codesOf(values, unpackHalves(halves, fitted.length), middle);
  return joined([Uint8Array.of(width), halves, packCodes(codes, width)]);
}

export function decode(payload: Bytes, shape: Shape): Float32Array<ArrayBuffer> {
  const [width, count] = [payload[0] ?? 0, sizeOf(shape)];
  check(width >= 1 && width <= MAX_BITS, `codes cannot have ${width} bits`);
  const blocks = Math.ceil(count / BLOCK);
  const split = 1 + HALF_BYTES * blocks;
  const spacings = unpackHalves(payload.subarray(1, split), blocks);
  const codes = unpackCodes(payload.subarray(split), count, width);
  const [values, middle] = [new Float32Array(count), middleOf(width)];
  for (let i = 0; i < count; i++) {
    values[i] = ((codes[i] as number) - middle) * (spacings[(i / BLOCK) | 0] as number);
  }
  return values;
}

function middleOf(width: number): number {
  return (2 ** width - 1) / 2;
}

/** By least squares, which lowers the error at each turn. */
function fitSpacing(block: Float32Array, middle: number): number {
  let peak = 0;
  for (let i = 0; i < block.length; i++) peak = Math.max(peak, Math.abs(block[i] as number));
  let spacing = Math.fround(peak / (middle + 0.5));
  for (let turn = 0; turn < REFINEMENTS; turn++) {
    let overlap = 0;
    let square = 0;
    for (let i = 0; i < block.length; i++) {
      const value = block[i] as number;
      const level = nearestCode(value, spacing, middle) - middle;
      overlap += value * level;
      square += level * level;
    }
    spacing = Math.fround(overlap / square);
  }
  return spacing;
}

function codesOf(values: Float32Array, spacings: Float32Array, middle: number): Uint8Array {
  const codes = new Uint8Array(values.length);
  for (let i = 0; i < values.length; i++) {
    codes[i] = nearestCode(values[i] as number, spacings[(i / BLOCK) | 0] as number, middle);
  }
  return codes;
}

/** Rounded to float32 wherever torch is, so that a value near a boundary falls on the same side. */
function nearestCode(value: number, spacing: number, middle: number): number {
  const level = Math.fround(value / spacing) || 0; // A block of zeros has a spacing of zero.
  return Math.min(Math.max(roundToEven(Math.fround(level + middle)), 0), 2 * middle);
}
