# Builds a wheel and an executable for each platform, and attaches them to a draft of the release.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    name: ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x86_64, runner: ubuntu-22.04, features: "kafka,sql" }
          - { platform: linux-aarch64, runner: ubuntu-22.04-arm, features: "kafka,sql" }
          - { platform: macos-aarch64, runner: macos-14, features: "kafka,sql" }
          # Kafka's client is built with make, so Windows goes without `ingest`.
          - { platform: windows-x86_64, runner: windows-2022, features: sql }
    defaults:
      run:
        shell: bash
    env:
      FEATURES: ${{ matrix.features }}
      PLATFORM: ${{ matrix.platform }}
      OPENSSL_STATIC: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Build
        run: |
          pip install 'maturin>=1.9.4,<2' 'patchelf; sys_platform == "linux"'
          maturin build --locked --profile dist --no-default-features --features "$FEATURES" --out dist
          cargo build --locked --profile dist -p lakelatch-cli --no-default-features --features "$FEATURES"
          tar -czf "dist/lakelatch-$PLATFORM.tar.gz" LICENSE -C target/dist "lakelatch$([ "$RUNNER_OS" != Windows ] || echo .exe)"
      - name: Load the examples twice with each
        run: |
          pip install dist/*.whl
          for command in lakelatch target/dist/lakelatch; do
            "$command" load "$RUNNER_TEMP/trips" examples/data --job march
            "$command" check "$RUNNER_TEMP/trips" --rows
          done
          python -c 'import sys, lakelatch; assert lakelatch.Table.open(sys.argv[1]).to_arrow().num_rows == 90' "$RUNNER_TEMP/trips"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist/

  draft:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
