import assert from "node:assert/strict";
import { test } from "node:test";
import { readCached, toDrop } from "../../src/fetching/cache";

test("what was used longest ago makes room", () => {
  const uses = [3, 1, 2].map((usedAt) => ({ name: `used at ${usedAt}`, size: 10, usedAt }));
  assert.deepEqual(toDrop(uses, 30), []);
  assert.deepEqual(toDrop(uses, 29), ["used at 1"]);
  assert.deepEqual(toDrop(uses, 10), ["used at 2", "used at 1"]);
});

test("small files do not pile up", () => {
  const uses = Array.from({ length: 600 }, (_, usedAt) => ({ name: `${usedAt}`, size: 1, usedAt }));
  assert.equal(uses.length - toDrop(uses, 1e9).length, 499);
});

test("a browser with no database has an empty cache", async () => {
  assert.equal(await readCached("anything"), undefined);
});
