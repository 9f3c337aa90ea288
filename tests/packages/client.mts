// `client.mjs SERVER` uses each method of the client, on the project of clients.rs.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { ApiError, Client, RunFailed, type RunLine } from "belay-sdk";

const server = process.argv[2] ?? "";
const client = new Client(server);

async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const list: T[] = [];
  for await (const item of items) list.push(item);
  return list;
}

const ids = (lines: RunLine[]) => lines.map((line) => line.run_id);
const refusal = (status: number) => (error: unknown) => error instanceof ApiError && error.status === status;

// The proxy drops the first answer to a start and to a signal, and breaks the stream once.
const run = await client.start<string>("w", { pieces: ["轴😀 ", "is ", null, "worn"] });
assert.equal((await run.wait()).waiting[0]?.kind, "signal");
await assert.rejects(run.result({ signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
await run.signal("go", { by: "me" });
let shown = "";
const discarded: string[] = [];
for await (const text of run.streamText({ onDiscard: (text) => discarded.push(text) })) {
  shown += text;
  if (shown === "轴😀 is ") writeFileSync("released", "");
}
assert.ok(discarded.length === 1 && discarded[0]?.startsWith("轴😀 is "), `${discarded}`);
assert.ok([discarded[0], `${discarded[0]}轴😀 is worn`].includes(shown), shown);
const output: string = await run.result();
assert.equal(output, "轴😀 is worn");
const events = (await all(run.stream())).filter((message) => message.kind === "event");
assert.ok(events.every((event, index) => event.seq === index + 1));
assert.equal(events.filter((event) => event.type === "SignalReceived").length, 1);
assert.deepEqual(await all(run.stream({ after: events.length - 1 })), events.slice(-1));
assert.deepEqual(ids(await all(client.list({ workflow: "w" }))), [run.id]);

// A reader that comes late still gets a model's text.
const chat = await client.start("chat", { id: "late" });
await chat.wait();
assert.deepEqual(await all(chat.streamText()), ["It is worn."]);

const input = { do: "fail:102", n: 2n ** 63n - 1n };
const odd = await client.start("mend", input, { id: "a/b ?#%&轴" });
const [request] = (await odd.wait()).waiting;
assert.deepEqual([odd.id, request?.error_name], ["mend:a/b ?#%&轴", "BROKEN"]);
assert.equal((request?.original_input as typeof input | undefined)?.n, input.n);
await odd.resolve({ output: { by: "hand" } }, { request: request?.request_id });
assert.deepEqual(await client.run(odd.id).result(), { by: "hand" });
await assert.rejects(odd.resolve("retry"), refusal(409));
// @ts-expect-error
await assert.rejects(odd.resolve("maybe"), refusal(400));
await assert.rejects(odd.signal(".."), TypeError);

const payment = await client.start("pay", { amount: 500 });
await payment.wait();
await payment.resolve({ approve_with: { amount: 50 } });
assert.deepEqual(await payment.result(), { amount: 50 });

const doomed = await client.start("mend", { do: "fail:102" });
await doomed.cancel({ reason: "not needed" });
await assert.rejects(doomed.result(), (error) => error instanceof RunFailed && error.line.status === "cancelled");
assert.deepEqual([(await all(client.list())).length, (await all(client.list({ limit: 3 }))).length], [5, 3]);
assert.deepEqual(ids(await all(client.list({ status: "cancelled" }))), [doomed.id]);

await assert.rejects(client.run("w:none").show(), refusal(404));
await assert.rejects(all(client.run("w:none").stream()), refusal(404));
await assert.rejects(new Client(server, { token: "a wrong one" }).start("w", {}), refusal(401));
