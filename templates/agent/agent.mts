// Counts words. Put your own work in its place, and describe that in the contract.

import { agent, type Call, Failure, serve } from "belay-sdk";

const EMPTY_TEXT = 101;

type Progress = { done: number; words: number };

agent("NAME", async (request: { texts: string[] }, call: Call<Progress>) => {
  const progress = call.checkpoint ?? { done: 0, words: 0 };
  for (const text of request.texts.slice(progress.done)) {
    progress.done += 1;
    if (!text.trim()) throw new Failure(EMPTY_TEXT, `text ${progress.done} has no words`);
    progress.words += text.trim().split(/\s+/).length;
    call.save(progress);
  }
  console.log(`read ${progress.done} texts`);
  return { words: progress.words };
});

serve();
