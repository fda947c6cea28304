// A base's tensors in float32, whatever precision they came in.

import { Failure } from "../failure";
import { numbersOf } from "../formats/bytes";
import { unpackHalves } from "../formats/encodings/packing";
import { type Entry, readEntries } from "../formats/safetensors";
import { type Bytes, sizeOf } from "../formats/tensors";

const CODES = ".codes";
const SCALES = ".scales";
const LEVELS = "four_bit_levels";

/** A matrix of four bits keeps the name of its codes. */
export function floatsIn(file: Bytes): Map<string, Float32Array> {
  const entries = readEntries(file);
  const floatsOf = (name: string) => {
    const entry = entries.get(name);
    if (!entry) throw new Failure(`The base model has no ${name}.`);
    return widened(entry);
  };
  const floats = new Map<string, Float32Array>();
  for (const [name, { bytes }] of entries) {
    if (name.endsWith(CODES)) {
      const scales = floatsOf(name.slice(0, -CODES.length) + SCALES);
      floats.set(name, unpacked(bytes, floatsOf(LEVELS), scales));
    } else if (!name.endsWith(SCALES) && name !== LEVELS) {
      floats.set(name, floatsOf(name));
    }
  }
  return floats;
}

function widened({ dtype, shape, bytes }: Entry): Float32Array {
  if (dtype === "F32") return numbersOf(bytes, Float32Array);
  if (dtype === "BF16") return unpackHalves(bytes, sizeOf(shape));
  if (dtype !== "F16") throw new Failure(`A tab cannot read weights of the type ${dtype}.`);
  const [table, halves] = [float16Table(), numbersOf(bytes, Uint16Array)];
  const values = new Float32Array(halves.length);
  for (let i = 0; i < values.length; i++) values[i] = table[halves[i] as number] as number;
  return values;
}

let float16s: Float32Array | undefined;

/** Every float16, by its bits. Not all browsers have a Float16Array. */
function float16Table(): Float32Array {
  float16s ??= Float32Array.from({ length: 1 << 16 }, (_, bits) => {
    const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, bits & 1023];
    if (exponent === 31) return fraction ? NaN : sign * Infinity;
    return sign * (exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24);
  });
  return float16s;
}

function unpacked(codes: Bytes, levels: Float32Array, scales: Float32Array): Float32Array {
  const values = new Float32Array(2 * codes.length);
  const block = values.length / scales.length;
  for (let i = 0; i < values.length; i++) {
    const code = ((codes[i >> 1] as number) >> (4 * (i & 1))) & 15;
    values[i] = (levels[code] as number) * (scales[Math.floor(i / block)] as number);
  }
  return values;
}
