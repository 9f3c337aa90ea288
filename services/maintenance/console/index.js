// What the maintenance application adds to the console.

/** @import { Application } from "../types.js" */

import { isReport, reportView } from "./report.js";

/** @type {Application} */
export default {
  stylesheet: new URL("styles.css", import.meta.url).href,
  mainWorkflow: "maintenance",
  runTabs: [{ name: "report", fits: isReport, view: reportView }],
};
