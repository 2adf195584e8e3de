name: Prepare warmjit's cache
description: A private step of the action at the root. It chooses the keys and sets the variables.

inputs:
  key:
    description: As for the action at the root.
  python:
    description: As for the action at the root.
  prune:
    description: As for the action at the root.
  matrix:
    description: The job's values of the matrix, as JSON.
  defining-workflow:
    description: The workflow that defines the job, which for a reusable one is not the caller.

outputs:
  key:
    description: The key to save under.
  restore-key:
    description: The prefix of the keys that this job has saved under before.
  plan:
    description: What the step `finish` needs to know, as JSON.

runs:
  using: node24
  main: main.js
