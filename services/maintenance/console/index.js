// What the maintenance application adds to the console.

/** @import { Application } from "../types.js" */

import { t } from "../i18n.js";
import { assetPage } from "./asset.js";
import { queuePage } from "./queue.js";
import { isReport, reportView } from "./report.js";
import { isSafetyMatter, safetyView } from "./safety.js";
import { summaryPage } from "./summary.js";

/** @type {Application} */
export default {
  stylesheet: new URL("styles.css", import.meta.url).href,
  mainWorkflow: "maintenance",
  pages: [
    { name: "tickets", title: t("Tickets"), view: queuePage },
    { name: "reliability", title: t("Reliability"), view: summaryPage },
    { name: "asset", section: "reliability", view: assetPage },
  ],
  requestViews: [{ fits: isSafetyMatter, view: safetyView }],
  runTabs: [{ name: "report", fits: isReport, view: reportView }],
};
