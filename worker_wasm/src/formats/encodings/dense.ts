// Every value as a float: float32 if the bits allow it, and otherwise bfloat16.

import { bytesOf, numbersOf } from "../bytes";
import { type Bytes, type Shape, sizeOf } from "../tensors";
import { packHalves, unpackHalves } from "./packing";

const FLOAT_BYTES = 4;

export function maxSize(shape: Shape): number {
  return FLOAT_BYTES * sizeOf(shape);
}

export function encode(values: Float32Array, _shape: Shape, bits: number): Bytes {
  return bits < 8 * FLOAT_BYTES ? packHalves(values) : bytesOf(values).slice();
}

export function decode(payload: Bytes, shape: Shape): Float32Array<ArrayBuffer> {
  if (payload.length === maxSize(shape)) return numbersOf(payload, Float32Array);
  return unpackHalves(payload, sizeOf(shape));
}
