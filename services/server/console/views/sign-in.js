// Offers the company's login, and asks for a token, as far as the server takes each.

import { CONSOLE_HEADERS, get, Refusal, setToken } from "../api.js";
import { fill, h } from "../dom.js";
import { t } from "../i18n.js";
import { field, heading, notice } from "../parts/basics.js";
import { forgetDrafts } from "../parts/draft.js";

/**
 * @param {HTMLElement} root
 * @returns {Promise<{name: string, role: string}>}
 */
export async function signIn(root) {
  /** @type {{token: boolean, login_url: string?}} */
  const methods = await (await fetch("auth/methods")).json();
  const token = h("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
    pattern: "\\s*[!-~]+\\s*",
  });
  const errorBox = h("div");
  const about = methods.login_url
    ? t("Use your company account. Its groups decide what you may do here.")
    : t("This server needs a token. Whoever runs it can give you one.");
  const form = h(
    "form",
    { class: "card narrow" },
    heading(t("Sign in"), about),
    methods.login_url && companyLogin(methods.login_url),
    (methods.token || !methods.login_url) && [
      field(methods.login_url ? t("Or use a token") : t("Token"), token, t("It is kept until you close this tab.")),
      errorBox,
      h("div", {}, h("button", { class: methods.login_url ? null : "primary" }, t("Sign in"))),
    ],
  );
  fill(root, form);
  /** @type {HTMLElement?} */ (form.querySelector("a, input"))?.focus();
  return new Promise((signedIn) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      setToken(token.value.trim());
      get(["caller"]).then(signedIn, (error) => {
        setToken(null);
        const isUnknown = error instanceof Refusal && error.status === 401;
        fill(errorBox, notice(isUnknown ? t("This server does not know that token.") : error));
      });
    };
  });
}

/**
 * A link that leads through the provider and back to this page, and why the last try failed.
 * @param {string} url
 */
function companyLogin(url) {
  const page = location.hash.slice(1);
  const failure = new Map([
    ["expired", t("That sign-in took too long, or began in another browser. Try again.")],
    ["denied", t("The login provider did not let you in.")],
    ["no_role", t("Your account is in no group that may use Belay. Ask whoever runs it for access.")],
    ["away", t("The login provider does not answer. Try again later.")],
    ["invalid", t("The login provider's answer could not be used. The server's log says why.")],
  ]).get(new URLSearchParams(page.split("?")[1]).get("sign_in") ?? "");
  const href = `${url}?${new URLSearchParams({ page: failure ? "" : page })}`;
  // A token that is left over would be sent in place of the session.
  const onclick = () => setToken(null);
  const link = h("a", { class: "button primary", href, onclick }, t("Sign in with your company account"));
  return [failure && notice(failure), h("div", {}, link)];
}

/** Forgets the token, or else ends the session. It throws if the session may still be open. */
export async function signOut() {
  const hadToken = setToken(null);
  forgetDrafts();
  const response = hadToken ? null : await fetch("auth/logout", { method: "POST", headers: CONSOLE_HEADERS });
  if (response?.ok === false) throw new Error(t("The server answered {status}.", { status: response.status }));
  location.reload();
}
