import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { Overloaded, Refusal, Unreachable } from "../../src/failure";
import { Downloads } from "../../src/fetching/downloads";
import { sha256 } from "../../src/formats/hashing";

const content = Uint8Array.of(1, 2, 3, 4, 5, 6);
const blob = { hash: await sha256(content), size: content.length };
const wanted = [{ url: "/blob", blob }];

/** Returns the Range header of each request. */
function answerWith(t: TestContext, ...answers: Response[]): (string | undefined)[] {
  const ranges: (string | undefined)[] = [];
  t.mock.method(globalThis, "fetch", async (_: string, init: { headers: { Range?: string } }) => {
    ranges.push(init.headers.Range);
    return answers.shift();
  });
  return ranges;
}

for (const [name, rest] of [
  ["from where it broke", new Response(content.slice(4), { status: 206 })],
  ["from the start, if a proxy ignores the range", new Response(content)],
] as const) {
  test(`a download goes on ${name}`, async (t) => {
    const pieces = [content.slice(0, 4)];
    const broken = new ReadableStream({
      pull: (stream) => (pieces.length ? stream.enqueue(pieces.pop()) : stream.error()),
    });
    const ranges = answerWith(t, new Response(broken), rest);
    const downloads = new Downloads();
    await assert.rejects(downloads.all(wanted, null), Unreachable);
    assert.deepEqual((await downloads.all(wanted, null)).of(blob), content);
    assert.deepEqual(ranges, [undefined, "bytes=4-"]);
  });
}

for (const [name, body] of [
  ["other bytes", content.toReversed()],
  ["too few bytes", content.slice(1)],
  ["too many bytes", new Uint8Array(7)],
] as const) {
  test(`${name} are never used, and the next try starts afresh`, async (t) => {
    // What gives no usable byte is asked for again at once, through the site.
    const bodies = body.length > content.length ? [body, body, content] : [body, content];
    answerWith(t, ...bodies.map((each) => new Response(each)));
    const downloads = new Downloads();
    await assert.rejects(downloads.all(wanted, null), Unreachable);
    assert.deepEqual((await downloads.all(wanted, null)).of(blob), content);
  });
}

test("only the site's own word is a refusal", async (t) => {
  const refusal = Response.json({ code: "not_found", reason: "It is gone." }, { status: 404 });
  answerWith(t, refusal, new Response("<h1>Sign in to the hotel</h1>", { status: 403 }));
  await assert.rejects(new Downloads().all(wanted, null), Refusal);
  await assert.rejects(new Downloads().all(wanted, null), Unreachable);
});

test("what storage does not give comes through the site, and then the next too", async (t) => {
  const urls: string[] = [];
  t.mock.method(globalThis, "fetch", async (url: string) => {
    urls.push(url);
    if (url.includes("direct")) throw new TypeError("Failed to fetch");
    return new Response(content);
  });
  const downloads = new Downloads();
  assert.deepEqual((await downloads.all(wanted, null)).of(blob), content);
  await downloads.all(wanted, null);
  assert.deepEqual(urls, ["/blob?direct=1", "/blob", "/blob"]);
});

for (const [status, after, seconds] of [
  [503, "7", 7],
  [429, "99999", 300],
  [429, "soon", 5],
] as const) {
  test(`an overloaded site that says ${after} is left alone for ${seconds} s`, async (t) => {
    const init = { status, headers: { "Retry-After": after } };
    const asked = answerWith(t, Response.json({ code: "overloaded", reason: "Busy." }, init));
    const error = await new Downloads().all(wanted, null).catch((error) => error);
    assert.ok(error instanceof Overloaded);
    assert.ok(1000 * seconds <= error.ms && error.ms <= 1500 * seconds);
    assert.equal(asked.length, 1);
  });
}
