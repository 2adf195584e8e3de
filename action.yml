name: warmjit cache
description: Keeps compiled code between runs of a job, and reports the hits and the time saved.

inputs:
  key:
    description: Further text that tells this job's cache from others. Change it to start afresh.
    default: ""
  python:
    description: The name or path of a Python that has warmjit installed by the end of the job.
    default: python
  prune:
    description: >-
      Whether to remove the entries that a successful job did not use: true, false, or force to
      do so even if one of the job's processes failed.
    default: "true"

# A composite action has no post step of its own, but the runner runs those of its steps, in
# reverse order. So `finish` comes last here, to prune before actions/cache saves.
# `$/` names a folder of this repository, whereas `./` would name one in the caller's checkout.
runs:
  using: composite
  steps:
    - id: prepare
      uses: $/action/prepare
      with:
        key: ${{ inputs.key }}
        python: ${{ inputs.python }}
        prune: ${{ inputs.prune }}
        matrix: ${{ toJSON(matrix) }}
        defining-workflow: ${{ job.workflow_ref }}
    - uses: actions/cache@v6
      with:
        # The post step evaluates `path` again. If another composite action has called this one,
        # the outputs of steps are gone by then, but the environment is not.
        path: ${{ env._WARMJIT_ACTION_PATTERN }}
        key: ${{ steps.prepare.outputs.key }}
        restore-keys: ${{ steps.prepare.outputs.restore-key }}
    - uses: $/action/finish
      with:
        plan: ${{ steps.prepare.outputs.plan }}
        status: ${{ job.status }}
