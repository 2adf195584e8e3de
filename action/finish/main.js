// Runs after the restore. It keeps the plan for the post step, whose inputs may be gone.
"use strict";

const fs = require("node:fs");
const { input, publish } = require("../runner.js");

const plan = input("plan");
publish("GITHUB_STATE", { plan });
// actions/cache warns at the end of the job if the folder is missing. warmjit trusts this mode
// whatever the runner's umask is.
fs.mkdirSync(JSON.parse(plan).folder, { recursive: true, mode: 0o700 });
