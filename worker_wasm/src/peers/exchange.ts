// Getting chunks from peers, and giving them those of blobs that the tracker lets be shared.

import { readCachedPart } from "../fetching/cache";
import type { Partial } from "../fetching/downloads";
import { sha256 } from "../formats/hashing";
import type { Bytes } from "../formats/tensors";
import {
  type Blob,
  LEAST_SHARED_BYTES,
  type LinkMessage,
  MAX_BODY_BYTES,
  type Sources,
  type Want,
} from "../messages";
import { EMPTY, type Link } from "./link";
import type { Mesh } from "./mesh";

const PEERS_AT_ONCE = 4;
const LANES = 3;
const MOST_WANTS = 8;
const DIAL_MS = 4000;
const CHUNK_MS = 6000;
const SLOWEST_BYTES_PER_MS = 200;
const SHUNNED_MS = 600_000;
const WAIT_MS = 4000;
const LOOK_MS = 20;

interface Tracker {
  findSources(hash: string): Promise<Sources>;
}

export class Exchange {
  readonly #offered = new Set<string>();
  readonly #coming = new Map<string, Partial>();
  readonly #shunnedUntil = new Map<string, number>();
  readonly #awaited = new Map<string, (chunk: Bytes) => void>();
  readonly #wants = new WeakMap<Link, number>();
  #ids = 0;

  constructor(
    private readonly mesh: Mesh,
    private readonly tracker: Tracker,
    private readonly mayGive: () => boolean,
  ) {
    mesh.deliver = (link, message, body) => this.#hear(link, message, body);
  }

  async fetch(blob: Blob, download: Partial, rest: () => Promise<void>): Promise<void> {
    if (blob.size < LEAST_SHARED_BYTES) return rest();
    this.#coming.set(blob.hash, download);
    try {
      const sources = await this.tracker.findSources(blob.hash).catch(() => null);
      if (sources?.shareable) this.#offered.add(blob.hash);
      if (sources?.peers.length) await this.#gather(blob, download, sources);
      await rest();
    } finally {
      this.#coming.delete(blob.hash);
    }
  }

  /** `received` grows only over chunks that have no gap before them. */
  async #gather(blob: Blob, download: Partial, sources: Sources): Promise<void> {
    const { chunks, chunk_bytes: chunkBytes } = sources;
    const first = Math.floor(download.received / chunkBytes);
    const open = chunks.map((_, index) => index).slice(first);
    const arrived = new Set<number>();
    let [next, isOver, complete] = [first, false, () => {}];

    const lane = async (link: Link) => {
      while (!isOver && !this.#isShunned(link.peer) && open.length) {
        const index = open.shift() ?? 0;
        const offset = index * chunkBytes;
        const size = Math.min(chunkBytes, blob.size - offset);
        const chunk = await this.#ask(link, { hash: blob.hash, offset, size });
        if ((await sha256(chunk)) !== chunks[index]) {
          if (chunk.length) this.#shunnedUntil.set(link.peer, Number.POSITIVE_INFINITY);
          return void open.unshift(index);
        }
        if (isOver) return;
        download.content.set(chunk, offset);
        for (arrived.add(index); arrived.has(next); ) next++;
        download.received = Math.max(download.received, Math.min(next * chunkBytes, blob.size));
        if (next === chunks.length) complete();
      }
    };
    const drawOn = async (peer: string) => {
      const dialling = this.mesh.link(peer);
      void dialling.then((link) => link || this.#shun(peer));
      const link = await Promise.race([dialling, sleep(DIAL_MS)]);
      if (link) await Promise.all(Array.from({ length: LANES }, () => lane(link)));
    };
    const peers = sources.peers
      .filter((peer) => !this.#isShunned(peer))
      .toSorted((left, right) => +this.mesh.knows(right) - +this.mesh.knows(left))
      .slice(0, Math.min(PEERS_AT_ONCE, open.length + 1));
    const whole = new Promise<void>((resolve) => {
      complete = resolve;
    });
    await Promise.race([whole, Promise.all(peers.map(drawOn))]);
    isOver = true;
  }

  async #ask(link: Link, part: Omit<Want, "type" | "id">): Promise<Bytes> {
    const id = this.#ids++;
    const chunk = new Promise<Bytes>((resolve) => this.#awaited.set(link.session + id, resolve));
    void link.send({ type: "want", id, ...part });
    const patience = sleep(CHUNK_MS + (LANES * part.size) / SLOWEST_BYTES_PER_MS);
    const answer = await Promise.race([chunk, link.closed, patience]);
    this.#awaited.delete(link.session + id);
    if (!answer && !link.isClosed) this.#shun(link.peer);
    return answer ?? EMPTY;
  }

  #hear(link: Link, message: LinkMessage, body: Bytes): void {
    if (message.type === "chunk") this.#awaited.get(link.session + message.id)?.(body);
    if (message.type === "want") void this.#give(link, message);
  }

  async #give(link: Link, want: Want): Promise<void> {
    const count = (change: number) => this.#wants.set(link, (this.#wants.get(link) ?? 0) + change);
    const isSane = want.offset >= 0 && want.size > 0 && want.size <= MAX_BODY_BYTES;
    if (!isSane || (this.#wants.get(link) ?? 0) >= MOST_WANTS) return link.close();
    count(1);
    await link.send({ type: "chunk", id: want.id }, await this.#chunkFor(want));
    count(-1);
  }

  /** It waits a little for one that is on its way here. */
  async #chunkFor({ hash, offset, size }: Want): Promise<Bytes> {
    const end = offset + size;
    for (let waitedMs = 0; this.mayGive() && waitedMs < WAIT_MS; waitedMs += LOOK_MS) {
      const [download, isOffered] = [this.#coming.get(hash), this.#offered.has(hash)];
      if (!download) return (isOffered && (await readCachedPart(hash, offset, end))) || EMPTY;
      if (isOffered && download.received >= end) return download.content.slice(offset, end);
      await sleep(LOOK_MS);
    }
    return EMPTY;
  }

  #isShunned(peer: string): boolean {
    return (this.#shunnedUntil.get(peer) ?? 0) > performance.now();
  }

  #shun(peer: string): void {
    if (!this.#isShunned(peer)) this.#shunnedUntil.set(peer, performance.now() + SHUNNED_MS);
  }
}

function sleep(ms: number): Promise<undefined> {
  return new Promise((resolve) => setTimeout(() => resolve(undefined), ms));
}
