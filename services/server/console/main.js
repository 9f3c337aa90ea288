// The frame around every page: the address, the session, the language and the theme.

/** @import { Page, Queue } from "./types.js" */

import { get, Refusal, session } from "./api.js";
import { applications, loadApplications } from "./applications.js";
import { fill, find, h } from "./dom.js";
import { language, locale, switchLanguage, t } from "./i18n.js";
import { isOutage, onChange, oneAtATime, untilAnswering, watch } from "./live.js";
import { notice, tick, toast } from "./parts/basics.js";
import { agents } from "./views/agents.js";
import { compare } from "./views/compare.js";
import { erasures } from "./views/erasures.js";
import { inbox } from "./views/inbox.js";
import { queues } from "./views/queues.js";
import { redo } from "./views/redo.js";
import { run } from "./views/run.js";
import { runs } from "./views/runs.js";
import { signIn, signOut } from "./views/sign-in.js";
import { submit } from "./views/submit.js";
import { threads } from "./views/threads.js";
import { triggers } from "./views/triggers.js";
import { workflows } from "./views/workflows.js";
import { term } from "./words.js";

/** @type {import("./types.js").PageEntry[]} */
const PAGES = [
  { name: "runs", title: t("Runs"), view: runs },
  { name: "run", section: "runs", view: run },
  { name: "compare", section: "runs", view: compare },
  { name: "redo", section: "runs", view: redo },
  { name: "inbox", title: t("Inbox"), view: inbox },
  { name: "queues", title: t("Queues"), view: queues },
  { name: "triggers", title: t("Triggers"), view: triggers },
  { name: "threads", title: t("Threads"), view: threads },
  { name: "workflows", title: t("Workflows"), view: workflows },
  { name: "agents", title: t("Agents"), view: agents },
  { name: "erasures", title: t("Erasures"), view: erasures },
  { name: "submit", title: t("Submit"), view: submit },
];
const THEME = "belay-theme";
const TICK_MS = 1000;

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const main = find("main");
const waiting = h("span", { id: "waiting", class: "count", hidden: true });
const pages = () => [...PAGES, ...applications.flatMap((it) => it.pages ?? [])];
let visit = new AbortController();

async function show() {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const [address, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [name, ...path] = (address || "runs").split("/");
  const page = pages().find((it) => it.name === name);
  for (const link of document.querySelectorAll("#top nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${page?.section ?? name}` ? "page" : null;
  }
  const errorBox = h("div");
  const root = h("div", { class: "page" });
  fill(main, errorBox, root);
  let isRecovering = false;

  /**
   * @param {unknown} error
   * @param {() => unknown} again It is called once the server answers, if the error was an outage.
   */
  const showError = async (error, again) => {
    if (error instanceof Refusal && error.status === 401) return location.reload();
    const isMissing = error instanceof Refusal && error.status === 404;
    const way = isMissing
      ? h("a", { class: "button", href: "#/runs" }, t("See all runs"))
      : h("button", { type: "button", onclick: again }, t("Try again"));
    fill(errorBox, notice(error, way));
    if (!isOutage(error) || isRecovering) return;
    isRecovering = true;
    await untilAnswering(signal);
    isRecovering = false;
    if (!signal.aborted) again();
  };
  /** @type {Page["follow"]} */
  const follow = async (work, runId) => {
    /** @type {() => Promise<void>} */
    const refresh = oneAtATime(() =>
      work().then(
        () => fill(errorBox),
        (error) => void showError(error, refresh),
      ),
    );
    onChange(refresh, signal, runId);
    await refresh();
    return refresh;
  };
  try {
    if (!page) throw new Refusal(404, t("The console has no such page."));
    await page.view({ root, path: path.map(decodeURIComponent), query: new URLSearchParams(query), signal, follow });
  } catch (error) {
    showError(error, show);
  }
  if (signal.aborted) return;
  document.title = [root.querySelector("h1")?.textContent, "Belay"].filter(Boolean).join(" · ");
  if (document.activeElement === document.body) main.focus({ preventScroll: true });
}

/** During an outage the last count stays, since none would say that nothing waits. */
async function countWaiting() {
  /** @type {Queue[]?} */
  const causes = await get(["queues"]).catch(() => null);
  if (!causes) return;
  const forPeople = causes.filter((queue) => queue.kinds.some((kind) => kind !== "signal"));
  const total = forPeople.reduce((sum, queue) => sum + queue.runs, 0);
  Object.assign(waiting, { hidden: total === 0, textContent: total.toLocaleString(locale) });
}

/** @param {string?} theme Null follows the system. */
function setTheme(theme) {
  const isDark = theme ? theme === "dark" : systemIsDark.matches;
  if (theme) document.documentElement.dataset.theme = theme;
  Object.assign(find("#theme"), {
    textContent: isDark ? t("Light") : t("Dark"),
    ariaLabel: isDark ? t("Use the light theme") : t("Use the dark theme"),
    onclick: () => {
      localStorage.setItem(THEME, isDark ? "light" : "dark");
      setTheme(localStorage.getItem(THEME));
    },
  });
}

/** @returns {Promise<{name: string?, role: string}>} */
async function identify() {
  try {
    return await get(["caller"]);
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) return signIn(main);
    if (!isOutage(error)) throw error;
    fill(main, notice(error));
    await untilAnswering(visit.signal);
    return identify();
  }
}

async function start() {
  setTheme(localStorage.getItem(THEME));
  systemIsDark.onchange = () => setTheme(localStorage.getItem(THEME));
  document.documentElement.lang = language === "zh" ? "zh-Hans" : "en";
  const other = language === "zh" ? { lang: "en", textContent: "English" } : { lang: "zh-Hans", textContent: "中文" };
  Object.assign(find("#language"), other, { onclick: switchLanguage });
  Object.assign(find("#skip"), { textContent: t("Skip to the content"), onclick: () => main.focus() });
  const caller = await identify();
  Object.assign(session, { name: caller.name, mayAct: ["operator", "admin"].includes(caller.role) });
  session.mayErase = !caller.name || caller.role === "admin";
  Object.assign(find("#caller"), {
    hidden: !caller.name,
    textContent: t("Sign out {name} ({role})", { name: caller.name, role: term(caller.role).toLowerCase() }),
    onclick: () => signOut().catch(() => toast(t("You are still signed in. Try again."))),
  });
  await loadApplications();
  const links = pages().map(
    ({ name, title }) => title && h("a", { href: `#/${name}` }, title, name === "inbox" && [" ", waiting]),
  );
  find("#top nav").ariaLabel = t("Sections");
  fill(find("#top nav"), links);

  addEventListener("hashchange", show);
  addEventListener("keydown", (event) => {
    const search = document.querySelector("input[type=search]");
    const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
    if (event.key !== "/" || isTyping || !(search instanceof HTMLElement)) return;
    event.preventDefault();
    search.focus();
  });
  setInterval(tick, TICK_MS);
  onChange(countWaiting, new AbortController().signal);
  watch((isLive) => {
    Object.assign(find("#link"), {
      className: isLive ? "live" : "lost",
      textContent: isLive ? t("Live") : t("Reconnecting"),
    });
  });
  await show();
}

start().catch((error) => {
  fill(main, notice(error, h("button", { type: "button", onclick: () => location.reload() }, t("Try again"))));
});
