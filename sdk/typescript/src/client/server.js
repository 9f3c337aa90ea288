// A server's address and token, and which of its failures are worth another try.

import { ApiError } from "./errors.js";

export const DEFAULT_ADDRESS = "http://127.0.0.1:7700";
export const TOKEN_VARIABLE = "BELAY_TOKEN";
const TRANSIENT_STATUSES = [408, 421, 429, 502, 503, 504];
const QUOTED_CHARS = 200;

/** Where requests go. No redirect is followed, so the token goes nowhere else. */
export class Server {
  /** @type {Record<string, string>} */
  #headers;

  /**
   * @param {string} address
   * @param {string | undefined} token
   */
  constructor(address, token) {
    const whole = address.includes("://") ? address : `http://${address}`;
    const url = URL.canParse(whole) ? new URL(whole) : undefined;
    if (!url || !["http:", "https:"].includes(url.protocol) || url.username || url.search) {
      throw new TypeError(`that is not a server's address; write it as ${DEFAULT_ADDRESS}`);
    }
    this.address = url.origin + url.pathname.replace(/\/$/, "");
    const secret = (token ?? globalThis.process?.env[TOKEN_VARIABLE] ?? "").trim();
    if (!/^[ -~]*$/.test(secret)) throw new TypeError("a token has only printable ASCII characters; copy it again");
    this.#headers = secret ? { authorization: `Bearer ${secret}` } : {};
  }

  /**
   * Sends one request, which is a POST if it has a body. It throws unless the server answers 200.
   * @param {string} target
   * @param {string | Uint8Array<ArrayBuffer> | undefined} body
   * @param {AbortSignal | undefined} signal
   */
  async send(target, body, signal) {
    const type = typeof body === "string" ? "application/json" : "application/octet-stream";
    const request =
      body === undefined
        ? { headers: this.#headers }
        : { method: "POST", body, headers: { ...this.#headers, "content-type": type } };
    const response = await fetch(this.address + target, { ...request, signal, redirect: "manual" });
    if (response.status !== 200) throw refusal(response.status, await response.text());
    return response;
  }
}

/**
 * Reads a response that is no success. It may be a proxy's, and so not be JSON.
 * @param {number} status
 * @param {string} body
 */
function refusal(status, body) {
  try {
    const { code, name, message } = JSON.parse(body).error;
    if (typeof message === "string") return new ApiError(status, { code, name, message });
  } catch {}
  return new ApiError(status, { code: status, name: `HTTP_${status}`, message: body.slice(0, QUOTED_CHARS) });
}

/**
 * Whether the same request may succeed later.
 * @param {unknown} error What sending it, or reading its response, has thrown.
 */
export function isTransient(error) {
  return error instanceof ApiError ? TRANSIENT_STATUSES.includes(error.status) : !isUntrusted(error);
}

/**
 * Whether the server's certificate was refused.
 * @param {unknown} error
 */
export const isUntrusted = (error) => /CERT|UNABLE_TO_VERIFY/.test(causeOf(error));

/**
 * Says why a request failed. The message of `fetch` itself is always the same.
 * @param {any} error
 * @returns {string}
 */
export function causeOf(error) {
  return String(error?.cause?.code ?? error?.cause?.message ?? error?.message);
}

/**
 * @param {number} ms
 * @param {AbortSignal} [signal] Ends the pause early, without an error.
 * @returns {Promise<void>}
 */
export function pause(ms, signal) {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, signal?.aborted ? 0 : Math.max(ms, 0));
    signal?.addEventListener("abort", end);
  });
}
