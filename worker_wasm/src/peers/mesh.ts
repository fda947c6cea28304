// A tab's links, which it sets up through the site's socket.

import { proxy } from "comlink";
import type { Dialler } from "../contract";
import type { Bytes } from "../formats/tensors";
import type { Signal } from "../messages";
import { type Deliver, Link } from "./link";

const MOST_LINKS = 16;
const REPLY_MS = 15_000;
const LOOK_MS = 120_000;

export class Mesh {
  deliver: Deliver = () => {};
  /** By session. One that is not open yet holds back what it is given. */
  readonly #links = new Map<string, Link>();
  readonly #reached = new Map<string, Promise<Link | null>>();
  readonly #awaited = new Map<string, (reply: Signal) => void>();

  constructor(
    private readonly run: number,
    private readonly dialler: Dialler,
    private readonly signal: (signal: Signal) => void,
  ) {}

  hear(signal: Signal): void {
    if (signal.kind !== "offer") this.#awaited.get(signal.peer + signal.session)?.(signal);
    else if (signal.run === this.run) void this.#answer(signal);
  }

  knows(peer: string): boolean {
    return this.#reached.has(peer);
  }

  /** Null if the peer cannot be reached. */
  link(peer: string): Promise<Link | null> {
    return this.#reached.get(peer) ?? this.#note(peer, this.#dial(peer));
  }

  async #dial(peer: string): Promise<Link | null> {
    const ring = await this.#ask(this.#call(peer));
    if (ring?.kind !== "ring") return null;
    return this.#setUp(ring, null, async (sdp) => {
      const answer = await this.#ask({ ...ring, kind: "offer", sdp, servers: [] });
      if (answer?.kind !== "answer") throw new Error("The peer refused.");
      return answer.sdp;
    });
  }

  async #answer(offer: Signal): Promise<void> {
    const reply = { ...offer, sdp: "", servers: [] };
    const linking = this.#setUp(offer, offer.sdp, async (sdp) => {
      this.signal({ ...reply, kind: "answer", sdp });
      return null;
    });
    if (!this.knows(offer.peer)) this.#note(offer.peer, linking);
    if (!(await linking)) this.signal({ ...reply, kind: "refusal" });
  }

  async #setUp(
    { peer, session, servers }: Signal,
    offer: string | null,
    negotiate: (sdp: string) => Promise<string | null>,
  ): Promise<Link | null> {
    if (this.#links.size >= MOST_LINKS || this.#links.has(session)) return null;
    const link = new Link(peer, session, this.dialler, (...news) => this.deliver(...news));
    const look = setInterval(() => this.#lookAfter(link), LOOK_MS);
    this.#links.set(session, link);
    void link.closed.then(() => {
      clearInterval(look);
      this.#links.delete(session);
    });
    try {
      const hear = proxy((piece: Bytes | null) => link.hear(piece));
      const answer = await negotiate(await this.dialler.open(session, servers, offer, hear));
      if (await this.dialler.connect(session, answer)) {
        await link.greet();
        return link;
      }
    } catch {
      // The site has the files too.
    }
    link.close();
    return null;
  }

  /** A link ends when either device has left the run. */
  async #lookAfter(link: Link): Promise<void> {
    if ((await this.#ask(this.#call(link.peer)))?.kind === "refusal") link.close();
  }

  #note(peer: string, linking: Promise<Link | null>): Promise<Link | null> {
    this.#reached.set(peer, linking);
    void linking.then((link) => link?.closed).then(() => this.#reached.delete(peer));
    return linking;
  }

  #call(peer: string): Signal {
    const session = crypto.randomUUID();
    return { type: "signal", kind: "call", run: this.run, peer, session, sdp: "", servers: [] };
  }

  #ask(signal: Signal): Promise<Signal | null> {
    const key = signal.peer + signal.session;
    return new Promise<Signal | null>((resolve) => {
      this.#awaited.set(key, resolve);
      setTimeout(resolve, REPLY_MS, null);
      this.signal(signal);
    }).finally(() => this.#awaited.delete(key));
  }
}
