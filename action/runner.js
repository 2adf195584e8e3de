// Talks to the GitHub Actions runner. Whatever text passes through here stays text.
"use strict";

const crypto = require("node:crypto");
const fs = require("node:fs");

/** Return one of the step's inputs, or "" if it has none of that name. */
function input(name) {
  return (process.env[`INPUT_${name.toUpperCase()}`] ?? "").trim();
}

/** Add named values to the runner's file GITHUB_ENV, GITHUB_OUTPUT or GITHUB_STATE. */
function publish(file, values) {
  for (const [name, value] of Object.entries(values)) {
    const delimiter = crypto.randomUUID();
    fs.appendFileSync(process.env[file], `${name}<<${delimiter}\n${value}\n${delimiter}\n`);
  }
}

/** Show a "warning" or an "error" in the log and on the run's page. */
function annotate(level, where, what, fix) {
  const text = `${where}: ${what}\nFix: ${fix}`;
  console.log(`::${level} title=warmjit::${text.replace(/[%\r\n]/g, encodeURIComponent)}`);
}

/** Return Markdown that shows a text as it is, on one line. */
function literal(text) {
  // GitHub makes links of mentions and addresses even if they are escaped, but not within code.
  const escape = (mark) => `&#${mark.charCodeAt(0)};`;
  return `<code>${text.replace(/\s+/g, " ").replace(/[!-/:-@[-`{-~]/g, escape)}</code>`;
}

module.exports = { annotate, input, literal, publish };
