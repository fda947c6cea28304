// Files that last from visit to visit. It never fails: what it cannot keep is downloaded again.

import { type DBSchema, type IDBPDatabase, openDB } from "idb";
import type { Bytes } from "../formats/tensors";

export const MOST_BYTES = 1e9;
const MOST_FILES = 500;

interface Use {
  name: string;
  size: number;
  usedAt: number;
}

interface Schema extends DBSchema {
  files: { key: string; value: Blob };
  /** Apart, so that noting a use does not write the file again. */
  uses: { key: string; value: Use };
}

export function readCached(name: string): Promise<Bytes | undefined> {
  return withDatabase(async (database) => {
    const file = await database.get("files", name);
    if (!file) return undefined;
    const content = new Uint8Array(await file.arrayBuffer());
    const noting = database.transaction("uses", "readwrite");
    noting.done.catch(() => {}); // A full disk must not hide what is on it.
    if (await noting.store.getKey(name)) {
      noting.store.put({ name, size: file.size, usedAt: Date.now() }).catch(() => {});
    }
    return content;
  });
}

/** Some of a file's bytes, without reading the rest. */
export function readCachedPart(
  name: string,
  start: number,
  end: number,
): Promise<Bytes | undefined> {
  return withDatabase(async (database) => {
    const file = await database.get("files", name);
    return file && new Uint8Array(await file.slice(start, end).arrayBuffer());
  });
}

/** It copies `content` before it returns, and drops what was used longest ago to make room. */
export async function keep(name: string, content: Bytes): Promise<void> {
  const file = new Blob([content]);
  await withDatabase(async (database) => {
    const { quota = 0 } = await navigator.storage.estimate();
    const room = Math.min(MOST_BYTES, quota / 2) - file.size;
    if (room < 0) return;
    const change = database.transaction(["files", "uses"], "readwrite");
    const [files, uses] = [change.objectStore("files"), change.objectStore("uses")];
    const others = (await uses.getAll()).filter((use) => use.name !== name);
    await Promise.all([
      ...toDrop(others, room).flatMap((old) => [files.delete(old), uses.delete(old)]),
      files.put(file, name),
      uses.put({ name, size: file.size, usedAt: Date.now() }),
      change.done,
    ]);
  });
}

/** The names of those without which the rest, and one more file, fit. */
export function toDrop(uses: readonly Use[], roomBytes: number): string[] {
  let total = 0;
  return uses
    .toSorted((left, right) => right.usedAt - left.usedAt)
    .filter(({ size }, place) => {
      total += size;
      return total > roomBytes || place + 1 >= MOST_FILES;
    })
    .map(({ name }) => name);
}

export async function cachedBytes(): Promise<number> {
  const uses = await withDatabase((database) => database.getAll("uses"));
  return (uses ?? []).reduce((total, { size }) => total + size, 0);
}

export async function forgetAll(): Promise<void> {
  await withDatabase((database) => Promise.all([database.clear("files"), database.clear("uses")]));
}

/** Opened for each use, since a browser may delete it between any two. */
async function withDatabase<Result>(
  use: (database: IDBPDatabase<Schema>) => Promise<Result>,
): Promise<Result | undefined> {
  let database: IDBPDatabase<Schema> | undefined;
  try {
    database = await openDB<Schema>("barnraise", 1, {
      upgrade(fresh) {
        fresh.createObjectStore("files");
        fresh.createObjectStore("uses", { keyPath: "name" });
      },
    });
    return await use(database);
  } catch {
    return undefined;
  } finally {
    database?.close();
  }
}
