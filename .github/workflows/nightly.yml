name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  zoo:
    name: TVM ${{ matrix.tvm }}, shard ${{ matrix.shard }}
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      # tox.ini pins each release with the apache-tvm-ffi that fits it.
      matrix:
        tvm: ["025", "026", "027"]
        shard: [1, 2]
    env:
      TOXENV: nightly-tvm${{ matrix.tvm }}-shard${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install tox
      # The limit is on the step, so that the cases that finished are still uploaded.
      - run: tox run
        timeout-minutes: 60
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: ${{ env.TOXENV }}
          # The job's folder goes inside the artifact, since a lone artifact gets none of its own.
          path: tvm-results-nightly
          overwrite: true
          retention-days: 3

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

  report:
    needs: zoo
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install tox
      - uses: actions/download-artifact@v7
        with:
          pattern: nightly-*
          merge-multiple: true
          path: tvm-results-nightly
      - run: tox run -e nightly-merge
      - name: Job summary
        if: ${{ !cancelled() }}
        run: cat tvm-results-nightly/all/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: tvm-results
          path: tvm-results-nightly/all
          overwrite: true
