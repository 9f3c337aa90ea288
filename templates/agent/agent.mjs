// Counts words. Put your own work in its place, and describe that in the contract.

import { agent, Failure, serve } from "belay-sdk";

const EMPTY_TEXT = 101;

/**
 * @param {{texts: string[]}} request
 * @param {import("belay-sdk").Call<{done: number, words: number}>} call
 */
async function handle(request, call) {
  let { done, words } = call.checkpoint ?? { done: 0, words: 0 };
  for (const text of request.texts.slice(done)) {
    done += 1;
    if (!text.trim()) throw new Failure(EMPTY_TEXT, `text ${done} has no words`);
    words += text.trim().split(/\s+/).length;
    call.save({ done, words });
  }
  console.log(`read ${done} texts`);
  return { words };
}

agent("NAME", handle);
serve();
