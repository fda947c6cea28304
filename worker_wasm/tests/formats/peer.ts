// The TypeScript end of tests/tabs/test_formats.py, which fills the working folder. For each codec
// it encodes the update, applies Python's frame as a patch, and saves the result and its hash.

import { readFileSync, writeFileSync } from "node:fs";
import { applyFrame, encodeFrame } from "../../src/formats/frame";
import { weightsHash } from "../../src/formats/hashing";
import { readWeights, writeWeights } from "../../src/formats/safetensors";
import { shapesOf } from "../../src/formats/tensors";
import type { Codec } from "../../src/messages";

const codecs: Codec[] = JSON.parse(readFileSync("codecs.json", "utf8"));
const update = readWeights(readFileSync("update.safetensors"));
const valuesOf = (name: string) => update.get(name)?.values ?? null;

for (const [number, codec] of codecs.entries()) {
  writeFileSync(`${number}.tab.frame`, await encodeFrame(shapesOf(update), codec, valuesOf));
  const weights = readWeights(readFileSync("weights.safetensors"));
  await applyFrame(weights, readFileSync(`${number}.native.frame`), -1);
  writeFileSync(`${number}.safetensors`, writeWeights(weights));
  writeFileSync(`${number}.hash`, await weightsHash(weights));
}
