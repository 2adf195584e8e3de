// Runs at the end of the job, before the cache is saved. It prunes, and writes the summary.
// No fault here fails the job, because actions/cache would then save nothing.
"use strict";

const { spawnSync } = require("node:child_process");
const fs = require("node:fs");
const { annotate, input, literal } = require("../runner.js");

const TIMEOUT_MS = 5 * 60 * 1000;

/** Run one of warmjit's commands, with no shell. Return its JSON and its standard error. */
function warmjit(plan, ...words) {
  const args = ["-m", "warmjit", ...words, "--json", `--cache-dir=${plan.folder}`];
  const options = { encoding: "utf8", timeout: TIMEOUT_MS, maxBuffer: 2 ** 28 };
  const done = spawnSync(plan.python, args, options);
  if (done.error || done.status !== 0) {
    const cause = done.error?.message || done.stderr.trim() || done.stdout.trim() || done.signal;
    throw new Error(`\`${plan.python} -m warmjit ${words[0]}\` failed: ${cause}`);
  }
  return { report: JSON.parse(done.stdout), warnings: done.stderr.trim() };
}

function duration(seconds) {
  const whole = Math.round(seconds);
  return whole < 60 ? `${seconds.toFixed(1)} s` : `${Math.floor(whole / 60)} min ${whole % 60} s`;
}

function table(run) {
  const counts = [run.hits, run.remote_hits, run.compiles, run.uncached];
  return [
    "| Hits | Remote hits | Compiles | Not cacheable | Compile time saved |",
    "|--:|--:|--:|--:|--:|",
    `| ${counts.join(" | ")} | ${duration(run.seconds_saved)} |`,
  ].join("\n");
}

/** Remove what the run did not use, if that is safe, and return a sentence about it. */
function prune(plan) {
  if (input("status") !== "success") {
    return "The job did not succeed, so its cache is not saved.";
  }
  if (plan.prune === "false") {
    return "Pruning is turned off.";
  }
  const force = plan.prune === "force" ? ["--force"] : [];
  const { report, warnings } = warmjit(plan, "prune", `--run=${plan.run}`, ...force);
  const text = `Unused entries removed: ${report.removed}.`;
  return warnings ? `${text}\n\nwarmjit warned: ${literal(warnings)}` : text;
}

/** Yield the paragraphs of the summary. */
function* finish(plan) {
  yield `### warmjit in ${literal(process.env.GITHUB_JOB)}`;
  try {
    const run = warmjit(plan, "stats").report.runs.find((each) => each.name === plan.run);
    if (run) {
      yield table(run);
      yield prune(plan);
    } else {
      yield "No lookup of this job is recorded in the cache folder, so nothing is removed.";
    }
  } catch (error) {
    const fix = "unless another is given above, set the input `python` to one that has warmjit.";
    annotate("warning", plan.folder, `the cache is not pruned, because ${error.message}`, fix);
    yield `The cache is not pruned: ${literal(error.message)}`;
  }
}

// The state is missing if the main step failed, and that step has then reported why.
if (process.env.STATE_plan) {
  const paragraphs = [...finish(JSON.parse(process.env.STATE_plan))];
  try {
    fs.appendFileSync(process.env.GITHUB_STEP_SUMMARY, `${paragraphs.join("\n\n")}\n`);
  } catch (error) {
    const what = `the summary cannot be written: ${error.message}`;
    annotate("warning", "GITHUB_STEP_SUMMARY", what, "check the runner's temporary folder.");
  }
}
