// Heartbeats up and news down: by the socket or, while that is closed, by checking in.

import { DEVICE_SOCKET_PATH, type Heartbeat, type Signal, type SiteMessage } from "../messages";
import { Backoff } from "./backoff";
import type { Site } from "./site";

const HEARTBEAT: Heartbeat = { type: "heartbeat" };

export class Connection {
  readonly #backoff = new Backoff();
  #socket: WebSocket | undefined;
  #heartbeatMs = 2000;
  #beat: ReturnType<typeof setInterval> | undefined;
  #retry: ReturnType<typeof setTimeout> | undefined;
  #checkingIn = false;

  constructor(
    private readonly site: Site,
    private readonly token: string,
    private readonly deliver: (message: SiteMessage) => void,
  ) {
    this.#open();
    this.#beatEvery(this.#heartbeatMs);
  }

  close(): void {
    clearInterval(this.#beat);
    clearTimeout(this.#retry);
    if (this.#socket) this.#socket.onclose = null;
    this.#socket?.close();
  }

  /** It is lost if the socket is closed. */
  send(signal: Signal): void {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(signal));
  }

  #open(): void {
    // A browser lets a socket have no header of its own, but for this one.
    const protocols = ["barnraise", `bearer.${this.token}`];
    const address = location.origin.replace(/^http/, "ws") + DEVICE_SOCKET_PATH;
    this.#socket = new WebSocket(address, protocols);
    this.#socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    this.#socket.onopen = () => {
      this.#backoff.reset();
      this.deliver({ type: "wake" }); // For what was missed.
    };
    this.#socket.onclose = ({ wasClean }) => {
      if (wasClean) this.deliver({ type: "wake" }); // Asking for work finds out why.
      this.#retry = setTimeout(() => this.#open(), this.#backoff.nextMs());
    };
  }

  #receive(message: SiteMessage): void {
    if (message.type === "welcome" && 1000 * message.heartbeat_seconds !== this.#heartbeatMs) {
      this.#beatEvery(1000 * message.heartbeat_seconds);
    }
    this.deliver(message);
  }

  #beatEvery(ms: number): void {
    this.#heartbeatMs = ms;
    clearInterval(this.#beat);
    this.#beat = setInterval(() => {
      if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(HEARTBEAT));
      else if (!this.#checkingIn) void this.#checkIn();
    }, ms);
  }

  async #checkIn(): Promise<void> {
    this.#checkingIn = true;
    const bulletin = await this.site.checkIn({ polling: true }).catch(() => null);
    this.#checkingIn = false;
    for (const message of bulletin ? [bulletin.welcome, ...bulletin.halts] : []) {
      this.#receive(message);
    }
  }
}
