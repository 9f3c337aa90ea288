// The agent of npm_package.rs. It notes all that it really does in ledger.txt.

import { appendFileSync, existsSync } from "node:fs";
import { agent, currentStep, Failure, StepFailed, serve, step } from "belay-sdk";
import { z } from "zod";

class SoldOut extends Error {}

const note = (text: string) => appendFileSync("ledger.txt", `${text}\n`);

const look = step("look", async (part: string) => {
  note(`look ${part}`);
  return { part, at: new Date(0) };
});

const flaky = step("flaky", () => {
  const { attempt } = currentStep();
  note(`flaky ${attempt}`);
  if (attempt === 1) throw new Error("try again");
});

const reserve = step(
  "reserve",
  () => {
    note("reserve");
    throw new SoldOut("none left");
  },
  { throws: [SoldOut] },
);

const refund = step(
  "refund",
  (order: string, amount: number) => {
    note(`refund ${order} ${amount}`);
    if (existsSync("crash-in-refund")) process.exit(1);
    return { paid: amount };
  },
  { effect: "irreversible", approval: true },
);

const check = step("check", () => {
  throw new Failure(102, "no such order");
});

agent(
  "support",
  async (ticket, call) => {
    if (ticket.order === "none") await check();
    const parts = await call.span("parts", () => Promise.all([look("seal"), look("pump"), look("seal")]));
    // A date has passed through JSON.
    const at: string = parts[0].at;
    await flaky();
    const stock = await reserve().catch((error) => (error instanceof SoldOut ? error.message : Promise.reject(error)));
    const echo = await call.invoke<{ n: number }>("a", { n: 7 });
    console.log(`attempt ${call.attempt}`);
    call.count("tickets");
    try {
      const { paid } = await refund(ticket.order, ticket.amount);
      return { text: `${at} ${stock} ${echo.n} ${paid}` };
    } catch (error) {
      if (error instanceof StepFailed) return { text: error.name };
      throw error;
    }
  },
  { input: z.object({ order: z.string(), amount: z.number().default(5) }), output: z.object({ text: z.string() }) },
);

export function mistakes() {
  // @ts-expect-error
  refund("A7");
  // @ts-expect-error
  step("pay", () => 1, { effect: "irreversable" });
  // @ts-expect-error
  agent("wrong", () => ({ text: 1 }), { output: z.object({ text: z.string() }) });
  // @ts-expect-error
  agent("wrong", (input) => input.missing, { input: z.object({ text: z.string() }) });
}

serve();
