// Splits text into lines. Node's readline would also split at characters that a JSON string may hold.

/** Collects pieces of text, in time that grows only with their length. */
export class LineSplitter {
  #unfinished = "";

  /**
   * Returns the lines that this piece completes.
   * @param {string} piece
   */
  push(piece) {
    const lines = piece.split("\n");
    lines[0] = this.#unfinished + lines[0];
    this.#unfinished = lines.pop() ?? "";
    return lines;
  }

  /**
   * Drops the rest of an unfinished line that is longer than this.
   * @param {number} length
   */
  limit(length) {
    this.#unfinished = this.#unfinished.slice(0, length);
  }
}
