import assert from "node:assert/strict";
import { test } from "node:test";
import { Failure } from "../../src/failure";
import { sha256 } from "../../src/formats/hashing";
import { readRanges, rowOrder } from "../../src/formats/shards";
import { bytesFrom, patches, shards } from "./vectors";

function filesAt(offset: number) {
  return new Map(Object.entries(shards.files).map(([key, file]) => [key, bytesFrom(file, offset)]));
}

test("a shard has the hash that names it", async () => {
  for (const [hash, file] of filesAt(3)) assert.equal(await sha256(file), hash);
});

test("rows come in Python's order", () => {
  for (const { rows, seed, order } of shards.orders) {
    assert.deepEqual([...rowOrder(rows, seed)], order);
  }
});

test("a lease has Python's rows and marks, however its shards are aligned", () => {
  for (const files of [filesAt(0), filesAt(1)]) {
    for (const { ranges, rows, pictures } of shards.leases) {
      const values = pictures ? Uint8Array.from(rows.flat()) : Int32Array.from(rows.flat());
      const expected = { count: rows.length, width: rows[0]?.length, values };
      assert.deepEqual(readRanges(ranges, files), expected);
    }
  }
});

test("ranges that no shard has, or that make no matrix, are refused", () => {
  for (const ranges of shards.refused) assert.throws(() => readRanges(ranges, filesAt(0)), Failure);
});

test("a shard that is missing, or is no shard, is refused", () => {
  const ranges = [{ shard: { hash: "a", size: 0 }, seed: 0, first: 0, count: 1 }];
  assert.throws(() => readRanges(ranges, new Map()), /not been fetched/);
  const files = new Map([["a", bytesFrom(patches.weights)]]);
  assert.throws(() => readRanges(ranges, files), /no matrix of rows/);
});
