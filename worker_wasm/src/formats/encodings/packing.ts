// What the encodings share: narrow codes, 16-bit floats, entropy coding, and checks on length.

import {
  deflateRaw,
  Z_FINISH,
  Z_STREAM_END,
  type Z_Strategy,
  ZStream,
  zlibInflate,
  zlibInflateInit2,
} from "pako";
import { Failure } from "../../failure";
import type { Bytes } from "../tensors";

export const HALF_BYTES = 2;
const HALF_NAN = 0x7fc0;
const FLOAT_INFINITY = 0x7f800000;
/** Of a float32's bits, all but the sign. What is left sorts as magnitudes do, with NaN on top. */
export const MAGNITUDE = 0x7fffffff;
const RAW_DEFLATE = -15;
/** Doubles this large are whole, so a sum with it is rounded by the processor. */
const WHOLE = 1.5 * 2 ** 52;

export function check(sound: boolean, what: string): asserts sound {
  if (!sound) throw new Failure(`The frame is damaged: ${what}.`);
}

/** Halves go to the even side, as in Python and torch. `Math.round` sends them up. */
export function roundToEven(value: number): number {
  return value + WHOLE - WHOLE;
}

export function bitsOf(values: Float32Array): Int32Array {
  return new Int32Array(values.buffer, values.byteOffset, values.length);
}

export function codeBytes(count: number, bits: number): number {
  return Math.ceil((count * bits) / 8);
}

/** Codes of `bits` bits each, as one stream that fills each byte from its lowest bit. */
export function packCodes(codes: Uint8Array, bits: number): Bytes {
  const packed = new Uint8Array(codeBytes(codes.length, bits));
  let [pending, held, position] = [0, 0, 0];
  for (let i = 0; i < codes.length; i++) {
    pending |= (codes[i] as number) << held;
    held += bits;
    if (held >= 8) {
      packed[position++] = pending;
      pending >>= 8;
      held -= 8;
    }
  }
  if (held) packed[position] = pending;
  return packed;
}

export function unpackCodes(payload: Bytes, count: number, bits: number): Uint8Array {
  check(payload.length === codeBytes(count, bits), "a tensor has too many or too few codes");
  const codes = new Uint8Array(count);
  const mask = (1 << bits) - 1;
  let [pending, held, position] = [0, 0, 0];
  for (let i = 0; i < count; i++) {
    if (held < bits) {
      pending |= (payload[position++] as number) << held;
      held += 8;
    }
    codes[i] = pending & mask;
    pending >>= bits;
    held -= bits;
  }
  return codes;
}

/** As bfloat16, rounded to the nearest and on a tie to the even one. */
export function packHalves(values: Float32Array): Bytes {
  const words = bitsOf(values);
  const halves = new Uint16Array(words.length);
  for (let i = 0; i < words.length; i++) {
    const word = words[i] as number;
    const isNan = (word & MAGNITUDE) > FLOAT_INFINITY; // The carry could make a number of it.
    halves[i] = isNan ? HALF_NAN : (word + 0x7fff + ((word >>> 16) & 1)) >>> 16;
  }
  return new Uint8Array(halves.buffer);
}

export function unpackHalves(payload: Bytes, count: number): Float32Array<ArrayBuffer> {
  check(payload.length === HALF_BYTES * count, "a tensor has too many or too few numbers");
  const words = new Int32Array(count);
  for (let i = 0; i < count; i++) {
    words[i] = ((payload[2 * i] as number) << 16) | ((payload[2 * i + 1] as number) << 24);
  }
  return new Float32Array(words.buffer);
}

/** The browser's own streams offer no strategy, and do not say where a stream ends. */
export function deflate(content: Uint8Array, strategy: Z_Strategy): Bytes {
  return deflateRaw(content, { memLevel: 9, strategy });
}

export function maxDeflatedBytes(size: number): number {
  return size + Math.floor(size / 1_000) + 64;
}

/** The `size` bytes that a payload's first stream must hold, and what follows that stream. */
export function inflate(payload: Bytes, size: number): { content: Bytes; rest: Bytes } {
  const stream = new ZStream();
  zlibInflateInit2(stream, RAW_DEFLATE);
  stream.input = payload;
  stream.avail_in = payload.length;
  stream.output = new Uint8Array(size + 1); // The spare byte shows a stream that holds more.
  stream.avail_out = stream.output.length;
  const ended = zlibInflate(stream, Z_FINISH) === Z_STREAM_END;
  check(ended && stream.next_out === size, "a tensor's codes do not inflate to its size");
  return { content: stream.output.subarray(0, size), rest: payload.subarray(stream.next_in) };
}
