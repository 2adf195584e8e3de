name: Finish warmjit's cache
description: A private step of the action at the root. Its post step prunes and writes the summary.

inputs:
  plan:
    description: The output of that name of the step `prepare`.
  status:
    description: The job's status, which the runner evaluates again for the post step.

runs:
  using: node24
  main: main.js
  post: post.js
  post-if: "!cancelled()"
