// The routes that a device uses. docs/protocol.md describes them.

import { Unreachable } from "../failure";
import { Downloads, type Files, type Wanted } from "../fetching/downloads";
import { request } from "../fetching/http";
import { sha256 } from "../formats/hashing";
import type { Bytes } from "../formats/tensors";
import type * as messages from "../messages";
import type { Exchange } from "../peers/exchange";

const API = "/api/v1/";
/** Each counts as a heartbeat, since real ones may be stuck behind it in a full uplink. */
const PIECE_BYTES = 250_000;

type Query = Record<string, string | number>;

export class Site {
  readonly #headers: Record<string, string>;
  readonly #downloads: Downloads;
  exchange: Exchange | undefined;
  /** Whether the run has enough devices for that. */
  asksPeers = false;

  constructor(
    token: string,
    readonly run: number,
  ) {
    this.#headers = { Authorization: `Bearer ${token}` };
    this.#downloads = new Downloads(this.#headers, (blob, download, rest) =>
      this.asksPeers && this.exchange ? this.exchange.fetch(blob, download, rest) : rest(),
    );
  }

  askForWork(asked: messages.WorkRequest, signal: AbortSignal): Promise<messages.Work> {
    return this.#post("work/", asked, signal);
  }

  checkIn(message: messages.CheckIn): Promise<messages.Bulletin> {
    return this.#post("device/check-in/", message);
  }

  findSources(hash: string): Promise<messages.Sources> {
    return this.#post(`runs/${this.run}/sources/`, { hash } satisfies messages.Seeking);
  }

  leave(): Promise<messages.Done> {
    return this.#post("device/leave/", {});
  }

  wanted(blob: messages.Blob): Wanted {
    return { url: `${API}runs/${this.run}/blobs/${blob.hash}/`, blob };
  }

  fetch(wanted: Wanted[], signal: AbortSignal, show?: (share: number) => void): Promise<Files> {
    return this.#downloads.all(wanted, signal, show);
  }

  /** A large frame goes in pieces, so that a break loses only one. */
  async handIn(route: string, frame: Bytes, query: Query): Promise<void> {
    if (frame.length <= PIECE_BYTES) return this.#put(route, query, frame);
    const hash = await sha256(frame);
    const { storage } = this.#downloads;
    const stage = (offset: number, piece?: Bytes) => {
      const direct_bytes = storage.isWorthTrying ? PIECE_BYTES : 0;
      const where = { hash, offset, size: frame.length, direct_bytes };
      return this.#put<messages.Staged>("device/staged/", where, piece);
    };
    for (let staged = await stage(0); staged.received < frame.length; ) {
      const { received, direct } = staged;
      const piece = frame.subarray(received, received + (direct?.size ?? PIECE_BYTES));
      if (direct && (await putSigned(direct.url, piece))) {
        staged = await stage(received);
        if (staged.received > received) continue;
      }
      if (direct) storage.shun();
      staged = await stage(received, piece);
      if (staged.received <= received) throw new Unreachable("The site lost part of an upload.");
    }
    return this.#put(route, { ...query, staged: hash });
  }

  #post<Answer>(route: string, message: object, signal?: AbortSignal): Promise<Answer> {
    return this.#send("POST", route, "application/json", JSON.stringify(message), signal);
  }

  #put<Answer>(route: string, query: Query, content?: Bytes): Promise<Answer> {
    const search = new URLSearchParams(Object.entries(query).map(([key, v]) => [key, `${v}`]));
    return this.#send("PUT", `${route}?${search}`, "application/octet-stream", content ?? "");
  }

  #send<Answer>(method: string, route: string, type: string, body: BodyInit, signal?: AbortSignal) {
    const headers = { ...this.#headers, "Content-Type": type };
    const init = { method, headers, body, signal: signal ?? null };
    return request<Answer>(API + route, init, (response) => response.json());
  }
}

/** Whether storage took it. It gets no token and no cookie. */
function putSigned(url: string, body: Bytes): Promise<boolean> {
  const headers = { "If-None-Match": "*" };
  const init: RequestInit = { method: "PUT", headers, body, credentials: "omit" };
  // An answer that is left unread costs its connection.
  return request(url, init, (response) => response.text().then(() => true)).catch(() => false);
}
