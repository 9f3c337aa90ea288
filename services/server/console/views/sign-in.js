// Asks for a token, on a server that has them.

import { get, Refusal, setToken } from "../api.js";
import { fill, h } from "../dom.js";
import { t } from "../i18n.js";
import { field, heading, notice } from "../parts/basics.js";

/**
 * @param {HTMLElement} root
 * @returns {Promise<{name: string, role: string}>}
 */
export function signIn(root) {
  const token = h("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
    pattern: "\\s*[!-~]+\\s*",
  });
  const errorBox = h("div");
  const form = h(
    "form",
    { class: "card narrow" },
    heading(t("Sign in"), t("This server needs a token. Whoever runs it can give you one.")),
    field(t("Token"), token, t("It is kept until you close this tab.")),
    errorBox,
    h("div", {}, h("button", { class: "primary" }, t("Sign in"))),
  );
  fill(root, form);
  token.focus();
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
