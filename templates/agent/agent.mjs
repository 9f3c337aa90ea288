// Counts words. Put your own work in its place, and describe that in the contract.

import { Failure, serve } from "./belay_agent.mjs";

class EmptyText extends Failure {
  /** @param {string} message */
  constructor(message) {
    super(101, message);
  }
}

/**
 * @param {{texts: string[]}} request
 * @param {import("./belay_agent.mjs").Call<{done: number, words: number}>} call
 */
async function handle(request, call) {
  let { done, words } = call.checkpoint ?? { done: 0, words: 0 };
  for (const text of request.texts.slice(done)) {
    done += 1;
    if (!text.trim()) throw new EmptyText(`text ${done} has no words`);
    words += text.trim().split(/\s+/).length;
    call.save({ done, words });
  }
  console.log(`read ${done} texts`);
  return { words };
}

serve(handle);
