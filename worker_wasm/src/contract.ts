// What a page and its workers say to each other. It needs neither a window nor a worker.

import type { Bytes } from "./formats/tensors";
import type { IceServer, PeerMode, Playground, Step } from "./messages";
import type { Backend } from "./runtimes";

export interface Start {
  token: string;
  run: number;
  step: Step;
  backend: Backend;
  threads: number;
  memoryBytes: number;
  peers: PeerMode;
}

/** WebRTC connections, which only a page can make. Each goes by its session. */
export interface Dialler {
  /** Gives the offer, or the answer to one. `hear` gets what arrives, and null at the end. */
  open(
    session: string,
    servers: IceServer[],
    offer: string | null,
    hear: (piece: Bytes | null) => void,
  ): Promise<string>;
  /** With the answer, if this end has offered. Says whether the channel opened. */
  connect(session: string, answer: string | null): Promise<boolean>;
  /** Waits while the other end is not keeping up. */
  send(session: string, packet: Bytes): Promise<void>;
  close(session: string): void;
}

export interface Limits {
  /** The share of the time in which it computes. */
  effort: number;
  /** Why it must not work now, if it must not. */
  pause: string | null;
}

export interface Status {
  phase: "fetching" | "training" | "auditing" | "waiting" | "paused";
  activity: string;
  /** How much of that is done, if that is known. */
  share: number | null;
  tokensPerSecond: number | null;
  leases: number;
  audits: number;
}

export interface Agent {
  /** Ends once it has been stopped, and fails only for what no retry can mend. */
  work(
    start: Start,
    limits: Limits,
    show: (status: Status) => void,
    dialler: Dialler,
  ): Promise<void>;
  limit(limits: Limits): void;
  /** The network may be back. */
  nudge(): void;
  /** Hand in the steps that are done, and leave. */
  stop(): void;
}

export interface Question {
  prompt: string;
  system: string;
  temperature: number;
}

export interface Player {
  load(playground: Playground, show: (share: number) => void): Promise<void>;
  /** `show` gets all that is written so far, and says whether to go on. */
  write(question: Question, show: (text: string) => boolean | Promise<boolean>): Promise<void>;
  /** The chance of each class. */
  classify(picture: File): Promise<number[]>;
}
