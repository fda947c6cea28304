// Blobs, from the cache, storage or the site. None is used before its hash has been checked.

import { Overloaded, Unreachable } from "../failure";
import { sha256 } from "../formats/hashing";
import type { Bytes } from "../formats/tensors";
import type { Blob } from "../messages";
import { keep, readCached } from "./cache";
import { request } from "./http";
import { StorageLink } from "./storage";

const AT_ONCE = 4;

export interface Wanted {
  url: string;
  blob: Blob;
}

export interface Partial {
  content: Bytes;
  received: number;
}

/** Adds to a download what others can give, and then has the `rest` fetched. */
export type Helper = (blob: Blob, download: Partial, rest: () => Promise<void>) => Promise<void>;

export class Downloads {
  readonly storage = new StorageLink();
  readonly #headers: Record<string, string>;
  /** What broke off, so that the next try goes on from there. */
  #partials = new Map<string, Partial>();

  constructor(
    headers: Record<string, string> = {},
    private readonly help: Helper = (_blob, _download, rest) => rest(),
  ) {
    this.#headers = headers;
  }

  /** By hash. `show` is told what share of all has arrived. */
  async all(
    wanted: readonly Wanted[],
    signal: AbortSignal | null,
    show: (share: number) => void = () => {},
  ): Promise<Files> {
    const queue = [...new Map(wanted.map((each) => [each.blob.hash, each])).values()];
    const total = queue.reduce((sum, { blob }) => sum + blob.size, 0);
    const partials = this.#partials;
    this.#partials = new Map();
    const files = new Files();
    let arrived = 0;
    const count = (bytes: number) => {
      arrived += bytes;
      show(arrived / total);
    };
    const lane = async () => {
      for (let next = queue.shift(); next; next = queue.shift()) {
        const { hash } = next.blob;
        files.set(hash, await this.#one(next, partials.get(hash), signal, count));
      }
    };
    // Settled, so that no lane is still writing when the next try begins.
    for (const result of await Promise.allSettled(Array.from({ length: AT_ONCE }, lane))) {
      if (result.status === "rejected") throw result.reason;
    }
    return files;
  }

  async #one(
    { url, blob }: Wanted,
    begun: Partial | undefined,
    signal: AbortSignal | null,
    count: (bytes: number) => void,
  ): Promise<Bytes> {
    const cached = await readCached(blob.hash);
    if (cached && (await sha256(cached)) === blob.hash) {
      count(blob.size);
      return cached;
    }
    const partial = begun ?? { content: new Uint8Array(blob.size), received: 0 };
    try {
      await this.help(blob, partial, async () => {
        count(partial.received);
        if (partial.received < blob.size) await this.#fetch(url, partial, signal, count);
        if ((await sha256(partial.content)) !== blob.hash) {
          partial.received = 0;
          this.storage.shun(); // In case it is to blame.
          throw new Unreachable("A download was damaged on its way.");
        }
        await keep(blob.hash, partial.content);
      });
    } catch (error) {
      this.#partials.set(blob.hash, partial);
      throw error;
    }
    return partial.content;
  }

  /** The browser follows the redirect, without the token, and hides which server has failed. */
  async #fetch(
    url: string,
    partial: Partial,
    signal: AbortSignal | null,
    count: (bytes: number) => void,
  ) {
    if (!this.storage.isWorthTrying) return this.#fill(url, partial, signal, count);
    const before = partial.received;
    try {
      await this.#fill(`${url}?direct=1`, partial, signal, count);
    } catch (error) {
      const isSilence = error instanceof Unreachable && !(error instanceof Overloaded);
      if (!isSilence || partial.received !== before) throw error;
      await this.#fill(url, partial, signal, count);
      this.storage.shun();
    }
  }

  #fill(url: string, partial: Partial, signal: AbortSignal | null, count: (bytes: number) => void) {
    const headers = { ...this.#headers };
    if (partial.received) headers.Range = `bytes=${partial.received}-`;
    return request(url, { headers, signal }, async (response, alive) => {
      if (response.status !== 206) {
        count(-partial.received);
        partial.received = 0;
      }
      const reader = response.body?.getReader();
      for (let piece = await reader?.read(); piece?.value; piece = await reader?.read()) {
        alive();
        partial.content.set(piece.value, partial.received); // It throws past the stated size.
        partial.received += piece.value.length;
        count(piece.value.length);
      }
    });
  }
}

export class Files extends Map<string, Bytes> {
  of(blob: Blob): Bytes {
    const content = this.get(blob.hash);
    if (!content) throw new Error(`${blob.hash} was not asked for.`);
    return content;
  }

  /** To hand to a worker, with no copy. */
  get buffers(): ArrayBuffer[] {
    return Array.from(this.values(), (content) => content.buffer);
  }
}
