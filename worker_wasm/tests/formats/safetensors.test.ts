import assert from "node:assert/strict";
import { test } from "node:test";
import { Failure } from "../../src/failure";
import { weightsHash } from "../../src/formats/hashing";
import { readEntries, readWeights, writeWeights } from "../../src/formats/safetensors";
import { bytesFrom, damaged, patches, shards } from "./vectors";

test("weights have Python's hash, and are copied only where they are not aligned", async () => {
  for (const offset of [0, 1, 4]) {
    const file = bytesFrom(patches.weights, offset);
    const weights = readWeights(file);
    assert.equal(await weightsHash(weights), patches.hash);
    for (const { values } of weights.values()) {
      assert.equal(values.buffer === file.buffer, offset % 4 === 0);
    }
  }
});

test("weights in any order are hashed and written as Python does it", async () => {
  const reversed = new Map([...readWeights(bytesFrom(patches.weights))].reverse());
  assert.equal(await weightsHash(reversed), patches.hash);
  assert.deepEqual(writeWeights(reversed), bytesFrom(patches.weights));
});

test("tensors that are not float32 are no weights", () => {
  for (const file of Object.values(shards.files)) {
    assert.throws(() => readWeights(bytesFrom(file)), /must be float32/);
  }
});

for (const [fault, file] of Object.entries(damaged.files)) {
  test(`a file is refused: ${fault}`, () => {
    assert.throws(() => readEntries(bytesFrom(file)), Failure);
  });
}
