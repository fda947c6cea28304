import assert from "node:assert/strict";
import { test } from "node:test";
import { Failure } from "../../src/failure";
import { applyFrame, decodeFrame, encodeFrame } from "../../src/formats/frame";
import { weightsHash } from "../../src/formats/hashing";
import { readWeights } from "../../src/formats/safetensors";
import { shapesOf, type Tensor, type Weights } from "../../src/formats/tensors";
import type { Codec } from "../../src/messages";
import { bytesFrom, damaged, examples, patches } from "./vectors";

const update = readWeights(bytesFrom(patches.update));
const shapes = shapesOf(update);
const codecs = patches.frames.flatMap(({ codec }) => (codec ? [codec as Codec] : []));

function valuesOf(tensors: Weights, name: string): Float32Array {
  return (tensors.get(name) as Tensor).values;
}

function distance(left: Float32Array, right: ArrayLike<number>): number {
  return Math.hypot(...Array.from(left, (value, i) => value - (right[i] as number)));
}

async function roundTrip(values: Float32Array, codec: Codec): Promise<Float32Array> {
  const one = new Map([["w", [1, values.length]]]);
  return valuesOf(await decodeFrame(await encodeFrame(one, codec, () => values), one), "w");
}

test("decoding matches the format in the docs", async () => {
  for (const { values, frame, tolerance } of examples) {
    const shape = Array.isArray(values[0]) ? [values.length, values[0].length] : [values.length];
    const decoded = await decodeFrame(Buffer.from(frame, "hex"), new Map([["w", shape]]));
    assert.ok(distance(valuesOf(decoded, "w"), values.flat()) <= tolerance);
  }
});

for (const { name, codec, frame, hashes, near } of patches.frames) {
  if (hashes) {
    test(`${name}: decodes and applies to the bit, however it is aligned`, async () => {
      for (const offset of [0, 1]) {
        const bytes = bytesFrom(frame, offset);
        assert.equal(await weightsHash(await decodeFrame(bytes, shapes)), hashes.decoded);
        for (const sign of [-1, 1] as const) {
          const weights = readWeights(bytesFrom(patches.weights));
          await applyFrame(weights, bytes, sign);
          assert.equal(await weightsHash(weights), sign < 0 ? hashes.subtracted : hashes.added);
        }
      }
    });
  } else {
    test(`${name}: decodes within rounding`, async () => {
      const decoded = await decodeFrame(bytesFrom(frame), shapes);
      for (const [tensor, { values }] of readWeights(bytesFrom(near))) {
        assert.ok(distance(valuesOf(decoded, tensor), values) <= 1e-6 * Math.hypot(...values));
      }
    });
  }

  if (codec) {
    test(`${name}: encodes with no more error than Python`, async () => {
      const encoded = await encodeFrame(shapes, codec as Codec, (n) => valuesOf(update, n));
      const ours = await decodeFrame(encoded, shapes);
      const theirs = await decodeFrame(bytesFrom(frame), shapes);
      for (const [tensor, { values }] of update) {
        const bound = distance(values, valuesOf(theirs, tensor)) + 1e-5 * Math.hypot(...values);
        assert.ok(distance(values, valuesOf(ours, tensor)) <= bound, tensor);
      }
      if (codec.name === "dense") assert.deepEqual(encoded, bytesFrom(frame));
    });
  }
}

for (const [fault, frame] of Object.entries(damaged.frames)) {
  test(`a frame is refused: ${fault}`, async () => {
    await assert.rejects(decodeFrame(bytesFrom(frame), new Map([["w", damaged.shape]])), Failure);
  });
}

test("a frame with any byte changed, or cut anywhere, leaves the weights as they were", async () => {
  const weights = readWeights(bytesFrom(patches.weights));
  const frame = await encodeFrame(shapes, { name: "top_k", bits: 1 }, (n) => valuesOf(update, n));
  for (const [place, byte] of frame.entries()) {
    const changed = frame.with(place, byte ^ (1 << (place % 8)));
    await assert.rejects(applyFrame(weights, changed, -1), Failure);
    await assert.rejects(applyFrame(weights, frame.subarray(0, place), -1), Failure);
  }
  assert.equal(await weightsHash(weights), patches.hash);
});

test("no codec hides a value that is not finite", async () => {
  for (const codec of codecs) {
    for (const broken of [NaN, Infinity, -Infinity]) {
      const decoded = await roundTrip(valuesOf(update, "__proto__").with(70, broken), codec);
      assert.ok(!decoded.every(Number.isFinite), `${codec.name} hid ${broken}`);
    }
  }
});

test("bfloat16 keeps a NaN whose bits would carry into its sign", async () => {
  const values = new Float32Array(Uint32Array.of(0x7fffffff, 0xffffffff, 0x7f800001).buffer);
  assert.ok((await roundTrip(values, { name: "dense", bits: 16 })).every(Number.isNaN));
});

test("top_k keeps only its share of values that are all of one size", async () => {
  const decoded = await roundTrip(new Float32Array(64).fill(-2), { name: "top_k", bits: 1 });
  assert.deepEqual(decoded, new Float32Array(64).fill(-2, 0, 8));
});

test("tensors can be left out, and can all come in the same memory", async () => {
  const scratch = new Float32Array(2);
  const three = new Map(["1", "2", "3"].map((name) => [name, [2]]));
  const fill = (name: string) => (name === "2" ? null : scratch.fill(Number(name)));
  const frame = await encodeFrame(three, { name: "dense", bits: 32 }, fill);
  const decoded = Array.from(await decodeFrame(frame, three), ([n, { values }]) => [n, ...values]);
  assert.deepEqual(decoded.flat(), ["1", 1, 1, "3", 3, 3]);
});

test("an unknown codec, or a tensor of the wrong size, is refused", async () => {
  const unknown = { name: "newer", bits: 2 } as unknown as Codec;
  const tooFew = () => new Float32Array(1);
  await assert.rejects(encodeFrame(shapes, unknown, tooFew), /does not know the codec/);
  await assert.rejects(encodeFrame(shapes, { name: "dense", bits: 16 }, tooFew), /should have 30/);
});
