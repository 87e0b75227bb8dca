name: pytest-tvm
description: Check a zoo of ONNX models on releases of Apache TVM, and fail only on news.

inputs:
  models:
    description: The zoo, as in --tvm-models. Give several on a line each.
    required: true
  baseline:
    description: The file of known failures, as in --tvm-baseline.
    default: ""
  tvm:
    description: The TVM releases, such as "0.26 0.27". The default is the newest that is known.
    default: ""
  options:
    description: More arguments for pytest, quoted as in a shell.
    default: ""
  packages:
    description: More arguments for pip install, such as pytest-xdist or what conftest.py imports.
    default: ""
  name:
    description: The results folder, and the artifact that holds it.
    default: tvm-results
  python-version:
    description: The Python to run in.
    default: "3.11"

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false
    - name: Install pytest-tvm
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv --clear "$RUNNER_TEMP/pytest-tvm"
        "$RUNNER_TEMP/pytest-tvm/bin/python" -m pip install --quiet "${GITHUB_ACTION_PATH}[hub,simplify]"
    - name: Check the zoo
      shell: bash
      # Through the environment, an input stays text whatever it holds.
      env:
        MODELS: ${{ inputs.models }}
        BASELINE: ${{ inputs.baseline }}
        RELEASES: ${{ inputs.tvm }}
        OPTIONS: ${{ inputs.options }}
        PACKAGES: ${{ inputs.packages }}
        RESULTS: ${{ inputs.name }}
      run: >-
        exec "$RUNNER_TEMP/pytest-tvm/bin/python" "$GITHUB_ACTION_PATH/action/check_zoo.py"
        --models="$MODELS" --baseline="$BASELINE" --tvm="$RELEASES" --options="$OPTIONS"
        --packages="$PACKAGES" --out="$RESULTS" --summary="$GITHUB_STEP_SUMMARY"
    - uses: actions/upload-artifact@v6
      if: ${{ always() }}
      with:
        name: ${{ inputs.name }}
        path: ${{ inputs.name }}
        overwrite: true
