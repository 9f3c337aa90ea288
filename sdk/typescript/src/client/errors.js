// What a client throws.

/** The server refused a request, or rejected an input. */
export class ApiError extends Error {
  /**
   * @param {number} status The status of HTTP.
   * @param {import("./types.js").RunError} error
   */
  constructor(status, error) {
    super(`${error.name}: ${error.message}`);
    this.name = "ApiError";
    this.status = status;
    this.error = error;
  }
}

/** The run has failed or was cancelled, so it has no result. */
export class RunFailed extends Error {
  /** @param {import("./types.js").RunLine} line */
  constructor(line) {
    const cause = line.error ? `: ${line.error.name}: ${line.error.message}` : "";
    super(`run ${line.run_id} has the status ${line.status}${cause}`);
    this.name = "RunFailed";
    this.line = line;
  }
}
