# Runs every suite against its baseline. docs/nightly.md explains the files.
name: nightly

on:
  schedule:
    - cron: "23 2 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: A glob of the suites whose change was meant; if they pass, this run is their baseline
        default: ""

permissions:
  contents: read

concurrency:
  group: nightly

jobs:
  suites:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      MEMORY: |
        reports/nightly/baseline
        reports/nightly/history.jsonl
        ~/.cache/qcheck
    steps:
      # The schedule runs on the default branch, and cannot read a cache that another branch saved.
      - name: Refuse to accept a change on another branch
        if: ${{ inputs.accept && github.ref_name != github.event.repository.default_branch }}
        run: |
          echo "::error::A baseline accepted on this branch would never reach the nightly run. Merge first, then accept on the default branch."
          exit 1

      - uses: actions/checkout@v6

      # A cache entry never changes, so each night saves a new one and restores the newest.
      - name: Restore the baselines, the history and downloaded weights
        uses: actions/cache/restore@v5
        with:
          path: ${{ env.MEMORY }}
          key: nightly-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nightly-

      - name: Build
        run: scripts/qcheck --version

      - name: Run the suites
        env:
          ACCEPT: ${{ inputs.accept }}
        run: scripts/qcheck nightly --accept "$ACCEPT" suites

      - name: Publish the summary
        if: ${{ !cancelled() && hashFiles('reports/nightly/summary.md') != '' }}
        run: cat reports/nightly/summary.md >> "$GITHUB_STEP_SUMMARY"

      - name: Save the baselines and the history
        if: ${{ !cancelled() && hashFiles('reports/nightly/summary.md') != '' }}
        uses: actions/cache/save@v5
        with:
          path: ${{ env.MEMORY }}
          key: nightly-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Upload the runs
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: nightly
          path: reports/nightly
          retention-days: 14
          overwrite: true
