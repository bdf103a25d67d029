name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Make room for NVIDIA's packages
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      - run: rustup default 1.100 && rustup component add clippy rustfmt
      - run: .ci/run
