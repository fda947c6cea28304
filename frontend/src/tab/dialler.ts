// The worker's WebRTC connections. A worker cannot make one, so the page does.

import type { Dialler } from "../../../worker_wasm/src/contract";
import type { Bytes } from "../../../worker_wasm/src/formats/tensors";
import { type IceServer, WIRE_PIECE_BYTES } from "../../../worker_wasm/src/messages";

const GATHERING_MS = 3000;
const CONNECTING_MS = 20_000;
const HIGH_WATER_BYTES = 2 ** 20;

interface Line {
  connection: RTCPeerConnection;
  channel: RTCDataChannel;
  /** It fires `change` whenever anything that is waited for may have happened. */
  news: EventTarget;
  hear: (piece: Bytes | null) => void;
}

export class PageDialler implements Dialler {
  readonly #lines = new Map<string, Line>();

  constructor(private readonly relayOnly: boolean) {}

  async open(session: string, iceServers: IceServer[], offer: string | null, hear: Line["hear"]) {
    const iceTransportPolicy = this.relayOnly ? "relay" : "all";
    const connection = new RTCPeerConnection({ iceServers, iceTransportPolicy });
    const channel = connection.createDataChannel("barnraise", { negotiated: true, id: 0 });
    const line = { connection, channel, news: new EventTarget(), hear };
    const tell = () => line.news.dispatchEvent(new Event("change"));
    this.#lines.set(session, line);
    channel.binaryType = "arraybuffer";
    channel.bufferedAmountLowThreshold = HIGH_WATER_BYTES / 4;
    channel.onmessage = ({ data }) => hear(new Uint8Array(data));
    channel.onopen = channel.onbufferedamountlow = connection.onicegatheringstatechange = tell;
    channel.onclose = () => this.close(session);
    connection.onconnectionstatechange = () => {
      if (connection.connectionState === "failed") this.close(session);
    };
    if (offer !== null) await connection.setRemoteDescription({ type: "offer", sdp: offer });
    await connection.setLocalDescription();
    await until(line, () => connection.iceGatheringState === "complete", GATHERING_MS);
    return connection.localDescription?.sdp ?? "";
  }

  async connect(session: string, answer: string | null): Promise<boolean> {
    const line = this.#lines.get(session);
    if (!line) return false;
    if (answer !== null)
      await line.connection.setRemoteDescription({ type: "answer", sdp: answer });
    await until(line, () => line.channel.readyState !== "connecting", CONNECTING_MS);
    return line.channel.readyState === "open";
  }

  async send(session: string, packet: Bytes): Promise<void> {
    const line = this.#lines.get(session);
    if (!line) throw new Error("The link is closed.");
    const { channel } = line;
    const hasRoom = () => channel.bufferedAmount < HIGH_WATER_BYTES || !this.#lines.has(session);
    for (let start = 0; start < packet.length; start += WIRE_PIECE_BYTES) {
      await until(line, hasRoom, CONNECTING_MS);
      channel.send(packet.subarray(start, start + WIRE_PIECE_BYTES));
    }
  }

  close(session: string): void {
    const line = this.#lines.get(session);
    if (!line) return;
    this.#lines.delete(session);
    line.connection.close();
    line.news.dispatchEvent(new Event("change"));
    line.hear(null);
  }

  closeAll(): void {
    for (const session of this.#lines.keys()) this.close(session);
  }
}

async function until({ news }: Line, isSo: () => boolean, ms: number): Promise<void> {
  if (isSo()) return;
  const signal = AbortSignal.timeout(ms);
  await new Promise<void>((resolve) => {
    news.addEventListener("change", () => isSo() && resolve(), { signal });
    signal.addEventListener("abort", () => resolve());
  });
}
