// The agents of crowd.py that apply to JavaScript.

import { AsyncResource } from "node:async_hooks";
import { appendFileSync, existsSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { agent, currentStep, Failure, serve, step } from "../../sdk/typescript/src/index.js";

const note = (who, what) => appendFileSync("ledger", `${who} ${what}\n`);

const mail = step("mail", (to) => note("mail", to), { effect: "irreversible" });
const outside = new AsyncResource("outside");
agent("strays", async () => [await outside.runInAsyncScope(mail, null, "nobody").catch((error) => error.message)]);

const waitForFile = step("wait_for_file", async (name) => {
  while (!existsSync(name)) await sleep(10);
});

function account(owner) {
  const pay = () => {
    note("pay", owner);
    return owner;
  };
  return { pay: step("pay", pay, { effect: "irreversible" }) };
}

agent("twins", async () => {
  const first = waitForFile(".")
    .then(() => account("ada").pay(5))
    .then(() => writeFileSync("paid", ""));
  const second = waitForFile("paid").then(() => account("bo").pay(5));
  await Promise.all([first, second]);
});

agent("in_turn", async () => {
  const { pay } = account("ada");
  return [...(await Promise.all([pay(5), pay(5)])), await pay(5), await account("bo").pay(6)];
});

const paySlowly = step(
  "pay_slowly",
  async () => {
    await sleep(300);
    note("pay", "slowly");
    return "paid";
  },
  { effect: "irreversible" },
);

const checkStock = step("check_stock", () => {
  if (!existsSync("stocked")) throw new Failure(102, "sold out");
});

agent("hasty", async () => (await Promise.all([checkStock(), paySlowly()]))[1]);

const checkout = step("checkout", async () => {
  const isFirst = currentStep().attempt === 1;
  return (await Promise.all([paySlowly(), isFirst && Promise.reject(new Error("refused"))]))[0];
});

agent("nested", () => checkout());

serve();
