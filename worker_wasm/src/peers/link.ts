// Packets to and from one peer. docs/peers.md gives their bytes.

import type { Dialler } from "../contract";
import type { Bytes } from "../formats/tensors";
import { type LinkMessage, MAX_BODY_BYTES, MAX_HEADER_BYTES } from "../messages";

const LENGTHS_BYTES = 8;
const SILENCE_TICKS = 6;
const MOST_FILLER_BYTES = 2 ** 20;
const MOST_PONGS = 4;
export const EMPTY: Bytes = new Uint8Array();

export type Deliver = (link: Link, message: LinkMessage, body: Bytes) => void;

export class Link {
  roundTripMs = Number.POSITIVE_INFINITY;
  bytesPerSecond: number | null = null;
  readonly closed: Promise<void>;
  isClosed = false;
  #onClose = () => {};
  #pieces: Bytes[] = [];
  #held = 0;
  #lengths: [number, number] | null = null;
  #beganAt = 0;
  #silentTicks = 0;
  #pongs = 0;
  #watch: ReturnType<typeof setInterval> | undefined;
  /** The last packet in line, or the greeting that all wait for. */
  #sending: Promise<unknown>;
  #greeted = () => {};

  constructor(
    readonly peer: string,
    readonly session: string,
    private readonly dialler: Dialler,
    private readonly deliver: Deliver,
  ) {
    this.closed = new Promise((resolve) => {
      this.#onClose = resolve;
    });
    this.#sending = new Promise<void>((resolve) => {
      this.#greeted = resolve;
    });
  }

  /** Once its channel is open. */
  async greet(): Promise<void> {
    await this.dialler.send(this.session, pack({ type: "hello", shortcut: null }, EMPTY));
    this.#greeted();
    this.#watch = setInterval(() => {
      if (++this.#silentTicks > SILENCE_TICKS) this.close();
      else void this.send({ type: "ping", at: performance.now() / 1000, filler_bytes: 0 });
    }, 1000);
  }

  /** It never fails: a link that cannot send is closed. */
  send(message: LinkMessage, body = EMPTY): Promise<unknown> {
    const write = () => this.isClosed || this.dialler.send(this.session, pack(message, body));
    this.#sending = this.#sending.then<unknown>(write).catch(() => this.close());
    return this.#sending;
  }

  hear(piece: Bytes | null): void {
    if (!piece) {
      this.close();
      return;
    }
    this.#silentTicks = 0;
    this.#pieces.push(piece);
    this.#held += piece.length;
    try {
      while (!this.isClosed && this.#takePacket());
    } catch {
      this.close();
    }
  }

  close(): void {
    if (this.isClosed) return;
    this.isClosed = true;
    clearInterval(this.#watch);
    this.dialler.close(this.session);
    this.#greeted();
    this.#onClose();
  }

  #takePacket(): boolean {
    if (!this.#lengths) {
      if (this.#held < LENGTHS_BYTES) return false;
      const view = new DataView(this.#take(LENGTHS_BYTES).buffer);
      this.#lengths = [view.getUint32(0, true), view.getUint32(4, true)];
      this.#beganAt = performance.now();
    }
    const [headerBytes, bodyBytes] = this.#lengths;
    if (headerBytes > MAX_HEADER_BYTES || bodyBytes > MAX_BODY_BYTES) throw new RangeError();
    if (this.#held < headerBytes + bodyBytes) return false;
    this.#lengths = null;
    const message: LinkMessage = JSON.parse(new TextDecoder().decode(this.#take(headerBytes)));
    if (bodyBytes >= 2 ** 16) {
      this.bytesPerSecond = (1000 * bodyBytes) / Math.max(performance.now() - this.#beganAt, 1);
    }
    this.#answer(message, this.#take(bodyBytes));
    return true;
  }

  #answer(message: LinkMessage, body: Bytes): void {
    if (message.type === "pong") {
      this.roundTripMs = Math.min(this.roundTripMs, performance.now() - 1000 * message.at);
    } else if (message.type !== "ping") {
      this.deliver(this, message, body);
    } else if (this.#pongs < MOST_PONGS) {
      const filler = new Uint8Array(Math.min(message.filler_bytes ?? 0, MOST_FILLER_BYTES));
      this.#pongs++;
      void this.send({ type: "pong", at: message.at }, filler).then(() => this.#pongs--);
    }
  }

  #take(count: number): Bytes {
    const taken = new Uint8Array(count);
    for (let filled = 0; filled < count; ) {
      const piece = this.#pieces.shift() ?? EMPTY;
      const used = Math.min(piece.length, count - filled);
      taken.set(piece.subarray(0, used), filled);
      if (used < piece.length) this.#pieces.unshift(piece.subarray(used));
      filled += used;
    }
    this.#held -= count;
    return taken;
  }
}

function pack(message: LinkMessage, body: Bytes): Bytes {
  const header = new TextEncoder().encode(JSON.stringify(message));
  const packet = new Uint8Array(LENGTHS_BYTES + header.length + body.length);
  const view = new DataView(packet.buffer);
  view.setUint32(0, header.length, true);
  view.setUint32(4, body.length, true);
  packet.set(header, LENGTHS_BYTES);
  packet.set(body, LENGTHS_BYTES + header.length);
  return packet;
}
