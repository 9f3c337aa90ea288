// JSON that loses nothing without saying so.

// JSON.parse and JSON.stringify know no BigInt, so one passes through them as text with this mark.
const BIGINT = `bigint${Math.random()}${Math.random()}:`.replaceAll(".", "");
const MARKED = new RegExp(`"${BIGINT}(-?\\d+)"`, "g");
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/**
 * As JSON.parse, but an integer that a number would round is a BigInt.
 * @param {string} text
 */
export function parse(text) {
  if (!/(?:^|[:,[])-?\d{16}/.test(text)) return JSON.parse(text);
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${BIGINT}${token}"` : token,
  );
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(BIGINT) ? BigInt(value.slice(BIGINT.length)) : value,
  );
}

/**
 * @param {string} field
 * @param {unknown} value
 */
function checked(field, value) {
  // JSON.stringify would write these as null or {}, and nobody would know.
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new RangeError(`"${field}" is ${value}, which JSON cannot hold`);
  }
  if (value instanceof Map || value instanceof Set || value instanceof Promise) {
    throw new TypeError(`"${field}" is a ${value.constructor.name}, which JSON cannot hold`);
  }
  return typeof value === "bigint" ? `${BIGINT}${value}` : value;
}

/**
 * As JSON.stringify, but a BigInt is a number, and `undefined` is null.
 * @param {unknown} value
 * @returns {string}
 */
export function stringify(value) {
  return (JSON.stringify(value, checked) ?? "null").replace(MARKED, "$1");
}

/**
 * Gives equal values the same text, whatever the order of their fields.
 * @param {unknown} value A value that has come from `parse`.
 * @returns {string}
 */
export function canonical(value) {
  if (Array.isArray(value)) return `[${value.map(canonical)}]`;
  if (typeof value !== "object" || value === null) return stringify(value);
  const fields = Object.entries(value).map(([name, field]) => `${stringify(name)}:${canonical(field)}`);
  return `{${fields.sort()}}`;
}
