// The agents of clocked.py that apply to JavaScript.

import { existsSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { agent, serve, step } from "../../sdk/typescript/src/index.js";

const quote = step("quote", (seller) => seller);
const quoteLate = step("quote_late", async () => {
  await sleep(3000);
  while (!existsSync("chosen")) await sleep(10);
});
const confirm = step("confirm", (choice) => choice, { effect: "irreversible", approval: true });

agent("race", async () => {
  const slow = quoteLate();
  const choice = await quote((await Promise.race([slow, quote("cy")])) ? "bo" : "ada");
  writeFileSync("chosen", "");
  await slow;
  return confirm(choice);
});

const dawdle = step("dawdle", () => sleep(2000, "ada"));

agent("overdue", async () => {
  const choice = await Promise.race([dawdle(), sleep(500)]);
  if (choice) return choice;
  await sleep(2500);
  return confirm(await quote("bo"));
});

serve();
