// The frame around every page: the address, the session and the theme.

/** @import { Page, Queue } from "./types.js" */

import { get, Refusal, session, setToken } from "./api.js";
import { applications, loadApplications } from "./applications.js";
import { fill, find, h } from "./dom.js";
import { language, switchLanguage } from "./i18n.js";
import { onChange, oneAtATime, watch } from "./live.js";
import { notice } from "./parts/basics.js";
import { agents } from "./views/agents.js";
import { compare } from "./views/compare.js";
import { inbox } from "./views/inbox.js";
import { run } from "./views/run.js";
import { runs } from "./views/runs.js";
import { signIn } from "./views/sign-in.js";
import { submit } from "./views/submit.js";
import { workflows } from "./views/workflows.js";

const VIEWS = new Map(Object.entries({ runs, run, inbox, compare, workflows, agents, submit }));
const THEME = "belay-theme";

const main = find("main");
let visit = new AbortController();

async function show() {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const [address, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [name, ...path] = (address || "runs").split("/");
  const added = applications.flatMap((it) => it.pages ?? []).find((page) => page.name === name);
  const section = name === "run" || name === "compare" ? "runs" : (added?.section ?? name);
  for (const link of document.querySelectorAll("#top nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${section}` ? "page" : null;
  }
  const errorBox = h("div");
  const root = h("div", { class: "page" });
  fill(main, errorBox, root);

  /** @param {unknown} error */
  const showError = (error) => {
    if (error instanceof Refusal && error.status === 401) return location.reload();
    const isMissing = error instanceof Refusal && error.status === 404;
    const way = isMissing
      ? h("a", { class: "button", href: "#/runs" }, "See all runs")
      : h("button", { type: "button", onclick: show }, "Try again");
    fill(errorBox, notice(error, way));
  };
  /** @type {Page["follow"]} */
  const follow = async (work, runId) => {
    const refresh = oneAtATime(() => work().then(() => fill(errorBox), showError));
    onChange(refresh, signal, runId);
    await refresh();
    return refresh;
  };
  try {
    const view = VIEWS.get(name) ?? added?.view;
    if (!view) throw new Refusal(404, "The console has no such page.");
    await view({ root, path: path.map(decodeURIComponent), query: new URLSearchParams(query), signal, follow });
  } catch (error) {
    showError(error);
  }
  if (signal.aborted) return;
  document.title = `${root.querySelector("h1")?.textContent ?? "Belay"} · Belay`;
  if (document.activeElement === document.body) main.focus({ preventScroll: true });
}

async function countWaiting() {
  /** @type {Queue[]} */
  const queues = await get(["queues"]).catch(() => []);
  const forPeople = queues.filter((queue) => queue.kinds.some((kind) => kind !== "signal"));
  const total = forPeople.reduce((sum, queue) => sum + queue.runs, 0);
  Object.assign(find("#waiting"), { hidden: total === 0, textContent: total.toLocaleString() });
}

/** @param {string?} theme Null follows the system. */
function setTheme(theme) {
  const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  if (theme) document.documentElement.dataset.theme = theme;
  Object.assign(find("#theme"), {
    textContent: isDark ? "Light" : "Dark",
    ariaLabel: `Use the ${isDark ? "light" : "dark"} theme`,
    onclick: () => {
      localStorage.setItem(THEME, isDark ? "light" : "dark");
      setTheme(localStorage.getItem(THEME));
    },
  });
}

async function start() {
  setTheme(localStorage.getItem(THEME));
  document.documentElement.lang = language === "zh" ? "zh-Hans" : "en";
  const other = language === "zh" ? { lang: "en", textContent: "English" } : { lang: "zh-Hans", textContent: "中文" };
  Object.assign(find("#language"), other, { onclick: switchLanguage });
  find("#skip").onclick = () => main.focus();
  const caller = await get(["caller"]).catch((error) => {
    if (error instanceof Refusal && error.status === 401) return signIn(main);
    throw error;
  });
  Object.assign(session, { name: caller.name, mayAct: caller.role === "operator" });
  Object.assign(find("#caller"), {
    hidden: !caller.name,
    textContent: `Sign out ${caller.name} (${caller.role})`,
    onclick: () => {
      setToken(null);
      location.reload();
    },
  });
  await loadApplications();
  addEventListener("hashchange", show);
  addEventListener("keydown", (event) => {
    const search = document.querySelector("input[type=search]");
    const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
    if (event.key !== "/" || isTyping || !(search instanceof HTMLElement)) return;
    event.preventDefault();
    search.focus();
  });
  onChange(countWaiting, new AbortController().signal);
  watch((isLive) => {
    Object.assign(find("#link"), {
      className: isLive ? "live" : "lost",
      textContent: isLive ? "Live" : "Reconnecting",
    });
  });
  await show();
}

start().catch((error) => {
  fill(main, notice(error, h("button", { type: "button", onclick: () => location.reload() }, "Try again")));
});
