// The largest values of each tile, as SparseLoCo sends them: a sign, and one of two magnitudes.

import { joined } from "../bytes";
import { type Bytes, type Shape, sizeOf } from "../tensors";
import { codeBytes, HALF_BYTES, packCodes, packHalves, unpackCodes, unpackHalves } from "./packing";
import { maxMaskBytes, packMask, Tiling, unpackMask } from "./tiles";

/** About six say where it is. */
const BITS_FOR_EACH_KEPT = 8;
const CODE_BITS = 2;
const LARGE = 1;
const NEGATIVE = 2;
const LEVELS = 2;
const LEVELS_BYTES = LEVELS * HALF_BYTES;

export function maxSize(shape: Shape): number {
  return maxMaskBytes(new Tiling(shape)) + LEVELS_BYTES + codeBytes(sizeOf(shape), CODE_BITS);
}

/** The magnitudes are the means of the kept values below and above their mean magnitude. */
export function encode(values: Float32Array, shape: Shape, bits: number): Bytes {
  const { mask, kept } = new Tiling(shape).select(values, bits / BITS_FOR_EACH_KEPT);
  let total = 0;
  for (let i = 0; i < kept.length; i++) total += Math.abs(kept[i] as number);
  const mean = Math.fround(total / kept.length);

  const codes = new Uint8Array(kept.length);
  const small = { sum: 0, count: 0 };
  const large = { sum: 0, count: 0 };
  for (let i = 0; i < kept.length; i++) {
    const value = kept[i] as number;
    const side = Math.abs(value) > mean ? large : small;
    side.sum += Math.abs(value);
    side.count++;
    codes[i] = (side === large ? LARGE : 0) | (value < 0 ? NEGATIVE : 0);
  }
  const levels = Float32Array.from([small, large], ({ sum, count }) => sum / Math.max(count, 1));
  return joined([packMask(mask), packHalves(levels), packCodes(codes, CODE_BITS)]);
}

export function decode(payload: Bytes, shape: Shape): Float32Array<ArrayBuffer> {
  const tiling = new Tiling(shape);
  const { mask, marked, rest } = unpackMask(payload, tiling);
  const levels = unpackHalves(rest.subarray(0, LEVELS_BYTES), LEVELS);
  const codes = unpackCodes(rest.subarray(LEVELS_BYTES), marked, CODE_BITS);
  const signed = Float32Array.of(...levels, ...levels.map((level) => -level));
  const kept = new Float32Array(marked);
  for (let i = 0; i < marked; i++) kept[i] = signed[codes[i] as number] as number;
  return tiling.spread({ mask, kept });
}
