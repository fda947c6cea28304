// The largest cosine coefficients of each tile, as DeMo sends them, in bfloat16.
//
// Decoders agree only within rounding, so no patch uses this codec.

import { joined } from "../bytes";
import type { Bytes, Shape } from "../tensors";
import { HALF_BYTES, packHalves, unpackHalves } from "./packing";
import { maxMaskBytes, packMask, Tiling, type Transform, unpackMask } from "./tiles";

/** About eight say where it is. */
const BITS_FOR_EACH_KEPT = 24;

export function maxSize(shape: Shape): number {
  const tiling = new Tiling(shape);
  return maxMaskBytes(tiling) + HALF_BYTES * tiling.places;
}

export function encode(values: Float32Array, shape: Shape, bits: number): Bytes {
  const tiling = new Tiling(shape);
  const transform = bothWays(tiling, cosine);
  const { mask, kept } = tiling.select(values, bits / BITS_FOR_EACH_KEPT, transform);
  return joined([packMask(mask), packHalves(kept)]);
}

export function decode(payload: Bytes, shape: Shape): Float32Array<ArrayBuffer> {
  const tiling = new Tiling(shape);
  const { mask, marked, rest } = unpackMask(payload, tiling);
  const inverse = bothWays(tiling, (side, place, frequency) => cosine(side, frequency, place));
  return tiling.spread({ mask, kept: unpackHalves(rest, marked) }, inverse);
}

/** The orthonormal DCT-II. */
function cosine(side: number, frequency: number, place: number): number {
  const scale = Math.sqrt((frequency ? 2 : 1) / side);
  return scale * Math.cos((Math.PI * frequency * (place + 0.5)) / side);
}

/** Takes a tile to left × tile × rightᵀ, where both matrices have the entries of `basis`. */
function bothWays({ height, width }: Tiling, basis: typeof cosine): Transform {
  const matrixOf = (side: number) =>
    new Float32Array(side * side).map((_, i) => basis(side, Math.floor(i / side), i % side));
  const [left, right] = [matrixOf(height), matrixOf(width)];
  const turned = new Float32Array(width * height);
  return (tile) => {
    timesTransposed(right, tile, width, turned); // [width, height]
    timesTransposed(left, turned, height, tile); // [height, width]
  };
}

/** square × matrixᵀ, so that both are read along their rows, of `side` values each. */
function timesTransposed(
  square: Float32Array,
  matrix: Float32Array,
  side: number,
  product: Float32Array,
): void {
  let position = 0;
  for (let outer = 0; outer < square.length; outer += side) {
    for (let inner = 0; inner < matrix.length; inner += side) {
      let sum = 0;
      for (let i = 0; i < side; i++) {
        sum += (square[outer + i] as number) * (matrix[inner + i] as number);
      }
      product[position++] = sum;
    }
  }
}
