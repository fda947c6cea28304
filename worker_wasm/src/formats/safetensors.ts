// A safetensors file: the length of a JSON header, the header, and the tensors end to end.

import { Failure } from "../failure";
import { bytesOf, fieldsOf, joined, numbersOf } from "./bytes";
import { type Bytes, byName, sizeOf, type Weights } from "./tensors";

export interface Entry {
  dtype: string;
  shape: number[];
  bytes: Bytes;
}

interface Listing {
  name: string;
  dtype: string;
  shape: number[];
  start: number;
  end: number;
}

const LENGTH_BYTES = 8;
const ALIGNMENT = 8;
/** The safetensors library's own limit. */
const MAX_HEADER_BYTES = 100_000_000;
const DTYPES_BY_BYTES: [number, string[]][] = [
  [1, ["BOOL", "U8", "I8", "F8_E4M3", "F8_E5M2"]],
  [2, ["U16", "I16", "F16", "BF16"]],
  [4, ["U32", "I32", "F32"]],
  [8, ["U64", "I64", "F64"]],
];

/** Each entry's bytes are a view of the file's. */
export function readEntries(file: Bytes): Map<string, Entry> {
  check(file.length >= LENGTH_BYTES, "it has no header");
  const headerBytes = Number(fieldsOf(file).getBigUint64(0, true));
  check(headerBytes <= file.length - LENGTH_BYTES, "it ends before its header does");
  check(headerBytes <= MAX_HEADER_BYTES, "its header is too long");
  const data = file.subarray(LENGTH_BYTES + headerBytes);
  const listings = Object.entries(parsed(file.subarray(LENGTH_BYTES, LENGTH_BYTES + headerBytes)))
    .filter(([name]) => name !== "__metadata__")
    .map(([name, fields]) => listingOf(name, fields))
    .sort((left, right) => left.start - right.start || left.end - right.end);

  const entries = new Map<string, Entry>();
  let position = 0;
  for (const { name, dtype, shape, start, end } of listings) {
    check(start === position, `${name} does not start where the tensor before it ends`);
    entries.set(name, { dtype, shape, bytes: data.subarray(start, end) });
    position = end;
  }
  check(position === data.length, "it is not as long as its header says");
  return entries;
}

/** The values share the file's memory wherever they are aligned, so changing them changes it. */
export function readWeights(file: Bytes): Weights {
  const weights: Weights = new Map();
  for (const [name, { dtype, shape, bytes }] of byName(readEntries(file))) {
    if (dtype !== "F32") throw new Failure(`Weights must be float32, and ${name} is ${dtype}.`);
    weights.set(name, { shape, values: numbersOf(bytes, Float32Array) });
  }
  return weights;
}

/** The same bytes as Python writes, so a checkpoint has one hash whoever saved it. */
export function writeWeights(weights: Weights): Bytes {
  const tensors = byName(weights);
  // Member by member, because an object would move names that are numbers to the front.
  const members = ['"__metadata__":{"format":"pt"}'];
  let start = 0;
  for (const [name, { shape, values }] of tensors) {
    const fields = { dtype: "F32", shape, data_offsets: [start, start + values.byteLength] };
    members.push(`${asciiJson(name)}:${JSON.stringify(fields)}`);
    start += values.byteLength;
  }
  const json = `{${members.join(",")}}`;
  const header = json.padEnd(Math.ceil(json.length / ALIGNMENT) * ALIGNMENT);
  return joined([
    bytesOf(BigUint64Array.of(BigInt(header.length))),
    new TextEncoder().encode(header),
    ...tensors.map(([, { values }]) => bytesOf(values)),
  ]);
}

function parsed(header: Bytes): Record<string, unknown> {
  let json: unknown;
  try {
    json = JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(header));
  } catch {
    json = null;
  }
  check(isObject(json), "its header is not a JSON object");
  return json;
}

function listingOf(name: string, fields: unknown): Listing {
  check(isObject(fields), `${name} is not described`);
  const { dtype, shape, data_offsets: offsets } = fields;
  const valueBytes = DTYPES_BY_BYTES.find(([, known]) => known.some((d) => d === dtype))?.[0];
  check(typeof dtype === "string" && valueBytes !== undefined, `${name} is of no known type`);
  check(areCounts(shape), `${name} has no shape`);
  check(areCounts(offsets) && offsets.length === 2, `${name} has no place`);
  const [start, end] = offsets as [number, number];
  check(end - start === valueBytes * sizeOf(shape), `${name} is not as long as its shape says`);
  return { name, dtype, shape, start, end };
}

function isObject(json: unknown): json is Record<string, unknown> {
  return typeof json === "object" && json !== null && !Array.isArray(json);
}

function areCounts(json: unknown): json is number[] {
  return Array.isArray(json) && json.every((item) => Number.isSafeInteger(item) && item >= 0);
}

function asciiJson(text: string): string {
  const escaped = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(text).replace(/[^ -~]/g, escaped);
}

function check(sound: boolean, what: string): asserts sound {
  if (!sound) throw new Failure(`A file of tensors is damaged: ${what}.`);
}
