# The checks that take too long for each change.
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    timeout-minutes: 350
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: model
            command: cargo run --locked --release -p lakelatch-model -- check --mutants
          - name: simulation
            command: LAKELATCH_SIM_SEEDS=0..100000 cargo test --locked --release -p lakelatch --test library simulation
          - name: fuzzers
            command: scripts/fuzz 600
          - name: installs
            command: scripts/check-install --debug
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: ${{ matrix.command }}
      - if: failure() && matrix.name == 'fuzzers'
        uses: actions/upload-artifact@v4
        with:
          name: fuzz-findings
          path: target/fuzz/
