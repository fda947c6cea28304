// The binary frame that carries an update or a patch. docs/protocol.md gives its bytes.

import { Failure } from "../failure";
import type { Codec, CodecName } from "../messages";
import { bytesOf, fieldsOf, joined } from "./bytes";
import { crc32 } from "./crc32";
import * as dctTopK from "./encodings/dct-top-k";
import * as dense from "./encodings/dense";
import { check } from "./encodings/packing";
import * as rounded from "./encodings/rounded";
import * as topK from "./encodings/top-k";
import * as uniform from "./encodings/uniform";
import { shapesDigest } from "./hashing";
import {
  type Bytes,
  byName,
  type Shape,
  type Shapes,
  shapesOf,
  sizeOf,
  type Tensor,
  type Weights,
} from "./tensors";

interface Encoding {
  maxSize(shape: Shape): number;
  /** The payload shares no memory with the values. */
  encode(values: Float32Array, shape: Shape, bits: number): Bytes;
  decode(payload: Bytes, shape: Shape): Float32Array<ArrayBuffer>;
}

const CODECS: Record<CodecName, { wireId: number; encoding: Encoding }> = {
  rounded: { wireId: 1, encoding: rounded },
  uniform: { wireId: 2, encoding: uniform },
  dense: { wireId: 3, encoding: dense },
  top_k: { wireId: 4, encoding: topK },
  dct_top_k: { wireId: 5, encoding: dctTopK },
};
/** The magic, and the format in two bytes. */
const SIGNATURE = new TextEncoder().encode("BRNF\x01\x00");
const DIGEST_BYTES = 16;
const HEADER_BYTES = SIGNATURE.length + 1 + DIGEST_BYTES;
/** A payload's length and checksum. */
const ENTRY_BYTES = 8;

/**
 * `valuesOf` is asked for one tensor at a time, so it may fill the same memory for each. It leaves
 * a tensor out of the frame by giving null.
 */
export async function encodeFrame(
  shapes: Shapes,
  codec: Codec,
  valuesOf: (name: string) => Float32Array | null,
): Promise<Bytes> {
  if (!Object.hasOwn(CODECS, codec.name)) {
    throw new Failure(`This page does not know the codec ${codec.name}. Reload it.`);
  }
  const { wireId, encoding } = CODECS[codec.name];
  const pieces: Uint8Array[] = [SIGNATURE, Uint8Array.of(wireId), await digestOf(shapes)];
  for (const [name, shape] of byName(shapes)) {
    const values = valuesOf(name);
    if (values && values.length !== sizeOf(shape)) {
      throw new Failure(`${name} has ${values.length} values, and should have ${sizeOf(shape)}.`);
    }
    const payload = values ? encoding.encode(values, shape, codec.bits) : new Uint8Array();
    pieces.push(bytesOf(Uint32Array.of(payload.length, crc32(payload, wireId))), payload);
  }
  return joined(pieces);
}

/**
 * Adds `sign` times each value, so a patch takes -1. It is one float32 sum for each value, which
 * every processor rounds alike.
 *
 * A frame that was damaged on its way changes nothing. One that was written wrongly, under true
 * checksums, may be refused when the tensors before the fault have changed.
 */
export async function applyFrame(weights: Weights, frame: Bytes, sign: 1 | -1): Promise<void> {
  const { encoding, payloads } = await open(frame, shapesOf(weights));
  for (const { name, shape, payload } of payloads) {
    add((weights.get(name) as Tensor).values, encoding.decode(payload, shape), sign);
  }
}

/** The tensors that a frame holds, all at once. They may share its memory. */
export async function decodeFrame(frame: Bytes, shapes: Shapes): Promise<Weights> {
  const { encoding, payloads } = await open(frame, shapes);
  const tensors: Weights = new Map();
  for (const { name, shape, payload } of payloads) {
    tensors.set(name, { shape, values: encoding.decode(payload, shape) });
  }
  return tensors;
}

/** Checks all but what is inside the payloads. `shapes` bounds them, whatever the frame says. */
async function open(frame: Bytes, shapes: Shapes) {
  let position = 0;
  function take(length: number): Bytes {
    position += length;
    if (position > frame.length) throw new Failure("The frame ends before its last tensor does.");
    return frame.subarray(position - length, position);
  }

  const { wireId, encoding } = await codecOf(take(HEADER_BYTES), shapes);
  const payloads: { name: string; shape: Shape; payload: Bytes }[] = [];
  for (const [name, shape] of byName(shapes)) {
    const entry = fieldsOf(take(ENTRY_BYTES));
    const [length, checksum] = [entry.getUint32(0, true), entry.getUint32(4, true)];
    check(length <= encoding.maxSize(shape), `${name} is too long`);
    const payload = take(length);
    check(crc32(payload, wireId) === checksum, `${name} does not match its checksum`);
    if (length) payloads.push({ name, shape, payload });
  }
  check(position === frame.length, "it goes on after its last tensor");
  return { encoding, payloads };
}

async function codecOf(header: Bytes, shapes: Shapes) {
  const codec = Object.values(CODECS).find(({ wireId }) => wireId === header[SIGNATURE.length]);
  if (!codec || !startsWith(header, SIGNATURE)) {
    throw new Failure("This is not a frame of a known format and codec.");
  }
  if (!startsWith(header.subarray(-DIGEST_BYTES), await digestOf(shapes))) {
    throw new Failure("The tensors' names or shapes are not those of the run's model.");
  }
  return codec;
}

async function digestOf(shapes: Shapes): Promise<Bytes> {
  return (await shapesDigest(shapes)).subarray(0, DIGEST_BYTES);
}

function startsWith(bytes: Uint8Array, start: Uint8Array): boolean {
  return start.every((byte, place) => bytes[place] === byte);
}

function add(target: Float32Array, steps: Float32Array, sign: number): void {
  for (let i = 0; i < target.length; i++) {
    target[i] = (target[i] as number) + sign * (steps[i] as number);
  }
}
