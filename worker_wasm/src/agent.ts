// The worker that speaks to the site. Training has another, so that heartbeats never wait for it.

import { expose } from "comlink";
import { Board } from "./agent/board";
import { Brake } from "./agent/brake";
import { Connection } from "./agent/connection";
import { Loop } from "./agent/loop";
import { Site } from "./agent/site";
import type { Agent } from "./contract";
import { Exchange } from "./peers/exchange";
import { Mesh } from "./peers/mesh";

const brake = new Brake({ effort: 1, pause: null });

expose({
  async work(start, limits, show, dialler) {
    brake.limit(limits);
    const site = new Site(start.token, start.run);
    const loop = new Loop(start, site, brake, new Board(show));
    const connection: Connection = new Connection(site, start.token, (message) =>
      message.type === "signal" ? mesh.hear(message) : loop.hear(message),
    );
    const mesh = new Mesh(start.run, dialler, (signal) => connection.send(signal));
    site.exchange = new Exchange(mesh, site, () => !brake.pause);
    try {
      await loop.run();
    } finally {
      connection.close();
    }
  },
  limit: (limits) => brake.limit(limits),
  nudge: () => brake.nudge(),
  stop: () => brake.leave(),
} satisfies Agent);
