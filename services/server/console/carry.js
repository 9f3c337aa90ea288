// Carries what a reader has done, such as unfolding, scrolling and focusing, over to a new drawing of the same thing.

/** The parts that a reader's place on a page is measured by. */
const LANDMARKS = "summary, li, tr";

/**
 * Names each child by its `data-key`, or else by its place among those that look like it.
 * @param {ParentNode} parent
 */
function childrenByName(parent) {
  /** @type {Map<string, number>} */
  const seen = new Map();
  const named = [...parent.children].map((child) => {
    const keyed = child.tagName === "TR" ? child.querySelector("[data-key]") : child;
    const kind = keyed?.getAttribute("data-key") ?? `${child.tagName}.${child.classList[0]}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    return /** @type {const} */ ([`${kind} ${seen.get(kind)}`, child]);
  });
  return new Map(named);
}

/**
 * Pairs each old element with its successor. It unfolds on the way, since a fold draws its content only then.
 * @param {ParentNode} before
 * @param {ParentNode} after
 * @param {Map<Element, Element>} successors
 */
function pair(before, after, successors) {
  const drawn = childrenByName(after);
  for (const [name, old] of childrenByName(before)) {
    const successor = drawn.get(name);
    if (!successor) continue;
    successors.set(old, successor);
    if (old instanceof HTMLDetailsElement && successor instanceof HTMLDetailsElement) {
      successor.open = old.open;
      successor.dispatchEvent(new Event("toggle"));
    }
    pair(old, successor, successors);
  }
  return successors;
}

/**
 * Replaces an element's children, and keeps the reader's folds, scrolling, focus and place on the page.
 * @param {HTMLElement} element
 * @param {DocumentFragment} drawing
 */
export function replaceKeepingPlace(element, drawing) {
  const successors = pair(element, drawing, new Map());
  const olds = [...successors.keys()];
  const scrolled = olds.filter((old) => old.scrollTop || old.scrollLeft);
  const offsets = scrolled.map((old) => ({ top: old.scrollTop, left: old.scrollLeft }));
  const focused = document.activeElement && successors.get(document.activeElement);
  const topOf = (/** @type {Element} */ part) => part.getBoundingClientRect().top;
  const landmark = topOf(element) < 0 ? olds.find((old) => old.matches(LANDMARKS) && topOf(old) > 0) : undefined;
  const wasAt = landmark ? topOf(landmark) : 0;

  element.replaceChildren(drawing);
  for (const [index, old] of scrolled.entries()) successors.get(old)?.scrollTo(offsets[index]);
  if (focused instanceof HTMLElement || focused instanceof SVGElement) focused.focus({ preventScroll: true });
  const moved = landmark && successors.get(landmark);
  if (moved) scrollBy(0, topOf(moved) - wasAt);
}
