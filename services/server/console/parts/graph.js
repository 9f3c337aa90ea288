// A workflow's states, with a run's path lit.

/** @import { Drawing, Story } from "../types.js" */

import { h, svg } from "../dom.js";
import { t, translateTerm } from "../i18n.js";
import { term } from "../words.js";

const MARGIN = 10;
const NAME_CHARS = 18;
const DETAIL_CHARS = 26;

/**
 * @param {string} text
 * @param {number} most
 */
const clip = (text, most) => ([...text].length > most ? `${[...text].slice(0, most - 1).join("")}…` : text);

/**
 * Translates the words with which the server's description of an action begins, also after a branch's name.
 * @param {string} text Such as `call charge`, or `left: wait for go`.
 */
export const deed = (text) =>
  text.replace(
    /(?<=^|: )(call|workflow|agent on model|sleep|wait for|publish|(each|all|any|best) of)(?= |$)/g,
    (words) => translateTerm(words),
  );

/** @param {string} status */
export const endsAs = (status) => t("ends as {status}", { status: term(status).toLowerCase() });

/**
 * @param {Drawing} drawing
 * @param {Story} [story]
 * @param {(state: string) => void} [choose]
 */
export function graphView({ nodes, edges }, story, choose) {
  const steps = story?.inside.filter((step) => !step.superseded) ?? [];
  const isTaken = (/** @type {Drawing["edges"][0]} */ edge) =>
    steps.some(
      (it) =>
        it.state === nodes[edge.from].name &&
        it.next === nodes[edge.to].name &&
        (it.status === "failed") === edge.on_error,
    );

  const arrows = edges
    .toSorted((a, b) => Number(isTaken(a)) - Number(isTaken(b)))
    .map((edge) => {
      const [start, ...curves] = edge.points;
      const [[fromX, fromY], [x, y]] = edge.points.slice(-2);
      const turn = (Math.atan2(y - fromY, x - fromX) * 180) / Math.PI;
      return svg(
        "g",
        { class: `edge${isTaken(edge) ? " taken" : ""}${edge.on_error ? " on-error" : ""}` },
        svg("title", {}, edge.label || t("otherwise")),
        svg("path", { d: `M ${start} C ${curves.join(" ")}` }),
        svg("polygon", { points: "0,0 -8,-4 -8,4", transform: `translate(${x} ${y}) rotate(${turn})` }),
      );
    });
  const boxes = nodes.map(({ name, does, end, points: [[left, top], [right, bottom]] }) => {
    const visits = steps.filter((step) => step.state === name);
    const isCurrent = story?.state === name && visits.length > 0;
    const status = isCurrent ? story.status : visits.at(-1)?.status.replace("passed", "succeeded");
    const detail = end
      ? endsAs(end)
      : does[0]?.endsWith(" of")
        ? `${deed(does[0])} ${does.length - 1}`
        : deed(does[0] ?? t("branches"));
    const open = visits.length && choose ? () => choose(name) : null;
    return svg(
      "g",
      {
        class: `node ${status ?? (story ? "unvisited" : "")}${isCurrent ? " current" : ""}`,
        transform: `translate(${left} ${top})`,
        "data-key": `state ${name}`,
        "aria-label": `${name}: ${status ? term(status).toLowerCase() : t("not entered")}`,
        role: open ? "button" : "img",
        tabindex: open && 0,
        onclick: open,
        onkeydown: (/** @type {KeyboardEvent} */ event) => {
          if (!open || !["Enter", " "].includes(event.key)) return;
          // The focus moves to the step, which the same key would then fold again.
          event.preventDefault();
          open();
        },
      },
      svg("title", {}, [name, ...does.map(deed)].join("\n")),
      svg("rect", { width: right - left, height: bottom - top, rx: end ? 24 : 8 }),
      svg(
        "text",
        { x: (right - left) / 2, y: 21 },
        clip(name, NAME_CHARS),
        visits.length > 1 && ` ×${visits.at(-1)?.visit}`,
      ),
      svg("text", { x: (right - left) / 2, y: 37, class: "detail" }, clip(detail, DETAIL_CHARS)),
    );
  });
  const points = [...nodes, ...edges].flatMap((part) => part.points);
  const [[left, width], [top, height]] = [0, 1].map((axis) => {
    const values = points.map((point) => point[axis]);
    return [Math.min(...values) - MARGIN, Math.max(...values) - Math.min(...values) + 2 * MARGIN];
  });
  const picture = svg(
    "svg",
    { viewBox: `${left} ${top} ${width} ${height}`, width, role: "group", "aria-label": t("The workflow's states") },
    arrows,
    boxes,
  );
  // Past this it scrolls, so that the names stay readable.
  picture.style.minWidth = `${width * 0.65}px`;
  return h("div", { class: "graph" }, picture);
}
