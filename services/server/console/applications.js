// Loads what the applications in this binary add to the console.

/** @import { Application } from "./types.js" */

import { h } from "./dom.js";
import { loadTranslations } from "./i18n.js";

/** @type {Application[]} */
export const applications = [];

/** Fills `applications`, and adds their stylesheets to the page. */
export async function loadApplications() {
  /** @type {string[]} */
  const names = await (await fetch(new URL("applications.json", import.meta.url))).json();
  for (const name of names) {
    await loadTranslations(new URL(`${name}/`, import.meta.url));
    /** @type {Application} */
    const application = (await import(`./${name}/index.js`)).default;
    applications.push(application);
    if (application.stylesheet) document.head.append(h("link", { rel: "stylesheet", href: application.stylesheet }));
  }
}
