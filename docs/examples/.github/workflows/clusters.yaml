name: clusters
on: pull_request

permissions:
  contents: read
  pull-requests: write  # For the comment.
  security-events: write  # For the annotations.

env:
  # Name each stage. A glob would miss one that the pull request deletes.
  STAGES: -k clusters/dev -k clusters/staging -k clusters/prod

jobs:
  check:
    runs-on: ubuntu-latest  # It has kustomize and gh.
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # --base needs the commit that the branch started from.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install
        run: python -m pip install "$TOPOLOGIST_WHEEL"
        env:
          TOPOLOGIST_WHEEL: ${{ vars.TOPOLOGIST_WHEEL }}
      - name: Lint
        run: topologist lint $STAGES --strict -o sarif > lint.sarif
      - name: Annotate
        if: ${{ !cancelled() }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: lint.sarif
      - name: Test
        if: ${{ !cancelled() }}
        run: topologist test tests -k class --coverage
      - name: Plan
        if: ${{ !cancelled() }}
        run: >-
          topologist plan $STAGES --base "origin/$GITHUB_BASE_REF"
          --group-by stage --fail-on delete -o markdown > plan.md
      - name: Comment
        if: ${{ !cancelled() }}
        run: |
          test -s plan.md || echo "**The plan failed.** The job's log has the cause." > plan.md
          gh pr comment "$NUMBER" --body-file plan.md --edit-last --create-if-none
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
