name: leaflint
description: Checks PyTorch code for autograd bugs without running it, and annotates the lines.
inputs:
  paths:
    description: The files and folders to check, one on each line.
    default: "."
  since:
    description: Report only the findings that this git revision does not have. It is fetched if the clone lacks it.
    default: ""
  sarif-file:
    description: Also write the findings to this file, for code scanning.
    default: ""
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.13"
        update-environment: false
    - shell: bash
      run: bash "$GITHUB_ACTION_PATH/scripts/action"
      # Through variables, so that no input is ever read as shell code.
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_SINCE: ${{ inputs.since }}
        INPUT_SARIF_FILE: ${{ inputs.sarif-file }}
