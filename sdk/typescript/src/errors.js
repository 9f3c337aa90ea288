// The errors that pass between an agent and Belay.

/** An error that the contract declares. */
export class Failure extends Error {
  /**
   * @param {number} code
   * @param {string} message
   * @param {ErrorOptions} [options]
   */
  constructor(code, message, options) {
    if (!Number.isInteger(code)) {
      throw new TypeError("a Failure needs its code: throw new Failure(101, message)");
    }
    super(message, options);
    this.code = code;
  }
}

/** An inner step has ended in an error. Unless it is caught, the call fails with that error. */
export class StepFailed extends Failure {
  /**
   * @param {string} stepId
   * @param {{code: number, name: string, message: string}} error
   * @param {ErrorOptions} [options]
   */
  constructor(stepId, { code, name, message }, options) {
    super(code, message, options);
    this.stepId = stepId;
    this.name = name;
  }
}

/** Belay has ended this attempt, as when a step waits for a person. Throw it on if you catch it. */
export class Abandoned extends Error {
  constructor() {
    super("Belay has ended this attempt");
    this.name = "Abandoned";
  }
}
