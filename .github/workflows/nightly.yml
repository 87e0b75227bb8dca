name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  zoo:
    name: The bundled zoo
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./
        with:
          models: models
          baseline: models/baseline.toml
          tvm: 0.25 0.26 0.27

  generate:
    name: Generated graphs
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install tox
      # A new seed each night, and the same one when a job is run again.
      - run: tox run -e nightly-generate -- --tvm-seed="$GITHUB_RUN_NUMBER"
        timeout-minutes: 60
      - name: Job summary
        if: ${{ !cancelled() }}
        run: cat tvm-results-generated/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: tvm-results-generated
          path: tvm-results-generated
          overwrite: true

  passes:
    name: Optimising passes
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install tox
      - run: tox run -e nightly-passes -- --tvm-seed="$GITHUB_RUN_NUMBER"
        timeout-minutes: 60
      - name: Job summary
        if: ${{ !cancelled() }}
        run: cat tvm-results-passes/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: tvm-results-passes
          path: tvm-results-passes
          overwrite: true

  qemu:
    name: AArch64 under qemu
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install -y qemu-user g++-aarch64-linux-gnu
      - run: python -m pip install tox
      - run: tox run -e qemu
