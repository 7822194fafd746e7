# Shows who gains and who loses what in a pull request. Save it as .github/workflows/access.yaml in the
# repository that holds legation.toml, and set the variable LEGATION_GIT_URL to where legation's source is.
name: access
on: pull_request
permissions:
  contents: read
jobs:
  review:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Install legation
        env:
          URL: ${{ vars.LEGATION_GIT_URL }}
        run: cargo install --locked --git "$URL" legation
      - name: Compare with the target branch
        shell: bash
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          git worktree add --quiet --detach "$RUNNER_TEMP/base" "$BASE"
          echo '```diff' >> "$GITHUB_STEP_SUMMARY"
          legation check --against "$RUNNER_TEMP/base/legation.toml" 2>&1 | tee -a "$GITHUB_STEP_SUMMARY"
