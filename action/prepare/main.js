// Chooses the cache's folder and keys, and sets warmjit's variables for the rest of the job.
"use strict";

const crypto = require("node:crypto");
const os = require("node:os");
const path = require("node:path");
const { annotate, input, publish } = require("../runner.js");

const CPU_LEVELS = { X64: "x86-64-v3", ARM64: "armv8-a" };
const env = process.env;

function fail(where, what, fix) {
  annotate("error", where, what, fix);
  process.exit(1);
}

/** Return the cache folder as an absolute path, so that steps agree wherever they run. */
function cacheFolder() {
  const given = env.WARMJIT_CACHE_DIR || path.join(env.RUNNER_TEMP, "warmjit-cache");
  const folder = path.resolve(given.replace(/^~(?=$|[/\\])/, () => os.homedir()));
  if (/[\r\n]|\s$/.test(folder)) {
    const what = "actions/cache cannot save a path that has a line break or ends with a space.";
    fail("WARMJIT_CACHE_DIR", what, "name another folder, or unset the variable.");
  }
  return folder;
}

/** A replacer for JSON.stringify, which makes the order of an object's fields irrelevant. */
function sortFields(_, value) {
  const isObject = value !== null && typeof value === "object" && !Array.isArray(value);
  return isObject ? Object.fromEntries(Object.keys(value).sort().map((k) => [k, value[k]])) : value;
}

/**
 * Return the prefix of this job's keys. A restore key matches by prefix, so the job's identity
 * comes first, as a hash of a fixed length. No other job's key can then begin in the same way.
 */
function restoreKey(cpu) {
  // Without its Git ref, a workflow is the same for a pull request as for the base branch.
  const file = (reference) => reference.replace(/(\.ya?ml)@.*/s, "$1");
  const identity = [
    file(env.GITHUB_WORKFLOW_REF),
    file(input("defining-workflow")),
    env.GITHUB_JOB,
    JSON.parse(input("matrix") || "null"),
    env.RUNNER_OS,
    env.RUNNER_ARCH,
    cpu,
    input("key"),
  ];
  const hash = crypto.createHash("sha256").update(JSON.stringify(identity, sortFields));
  const name = env.GITHUB_JOB.replace(/[^\w-]/g, "_").slice(0, 100);
  return `warmjit-${hash.digest("hex").slice(0, 32)}-${name}-`;
}

const prune = input("prune").toLowerCase();
if (!["true", "false", "force"].includes(prune)) {
  const what = `${JSON.stringify(input("prune"))} is not one of its values.`;
  fail("The input `prune`", what, "write true, false or force.");
}
if (env._WARMJIT_ACTION_PATTERN) {
  const what = "this job has already used the action, and a job has only one cache folder.";
  fail(`The job ${env.GITHUB_JOB}`, what, "remove one of the two steps.");
}

// A second attempt is a run of its own, because a run that has failed stays incomplete.
const attempt = `${env.GITHUB_RUN_ID}-${env.GITHUB_RUN_ATTEMPT}`;
const run = env.WARMJIT_RUN || attempt;
const cpu = env.WARMJIT_CPU || CPU_LEVELS[env.RUNNER_ARCH] || "native";
const folder = cacheFolder();
const prefix = restoreKey(cpu);

publish("GITHUB_ENV", {
  WARMJIT_CACHE_DIR: folder,
  WARMJIT_CPU: cpu,
  WARMJIT_RUN: run,
  // actions/cache takes a glob pattern, in which brackets make a character literal.
  _WARMJIT_ACTION_PATTERN: folder.replace(/[*?[]/g, "[$&]"),
});
publish("GITHUB_OUTPUT", {
  // A saved cache cannot change, so each attempt saves a new one and restores the latest.
  key: prefix + attempt,
  "restore-key": prefix,
  plan: JSON.stringify({ folder, run, prune, python: input("python") || "python" }),
});
