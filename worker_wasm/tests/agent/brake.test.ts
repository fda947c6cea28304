import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { Brake } from "../../src/agent/brake";

/** On a clock of its own. `meanwhile` is called at each millisecond. */
async function lasts(t: TestContext, wait: () => Promise<void>, meanwhile = (_ms: number) => {}) {
  t.mock.timers.enable({ apis: ["setTimeout", "Date"] });
  t.mock.method(performance, "now", () => Date.now());
  let done = false;
  void wait().then(() => {
    done = true;
  });
  for (await new Promise(setImmediate); !done; await new Promise(setImmediate)) {
    t.mock.timers.tick(1);
    meanwhile(Date.now());
  }
  return Date.now();
}

test("rests keep to the effort, however short the passes and however much news comes", async (t) => {
  const brake = new Brake({ effort: 0.25, pause: null });
  const passes = async () => {
    for (let pass = 0; pass < 100; pass++) await brake.rest(1);
  };
  const ms = await lasts(t, passes, () => brake.nudge());
  assert.ok(ms > 285 && ms <= 300, `${ms}`); // The last few are still being saved up.
});

test("stopping cuts a rest short", async (t) => {
  const brake = new Brake({ effort: 0.1, pause: null });
  const stopAt = (ms: number) => ms === 5 && brake.leave();
  assert.equal(await lasts(t, () => brake.rest(1000), stopAt), 5);
});

test("more effort cuts a rest short", async (t) => {
  const brake = new Brake({ effort: 0.1, pause: null });
  const raiseAt = (ms: number) => ms === 5 && brake.limit({ effort: 1, pause: null });
  assert.equal(await lasts(t, () => brake.rest(1000), raiseAt), 5);
});

test("news that came before a wait ends it", async (t) => {
  const brake = new Brake({ effort: 1, pause: null });
  brake.nudge();
  assert.equal(await lasts(t, () => brake.wait(1000)), 0);
});

test("a pause ends the turn, and a change of effort does not", () => {
  const brake = new Brake({ effort: 1, pause: null });
  const signal = brake.beginTurn();
  brake.limit({ effort: 0.5, pause: null });
  assert.equal(signal.aborted, false);
  brake.limit({ effort: 0.5, pause: "while on battery" });
  assert.equal(signal.aborted, true);
  assert.equal(brake.beginTurn().aborted, false);
});
