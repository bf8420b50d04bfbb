# Tests the project, builds the book, and publishes it. See docs/contributing.md.
name: book

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: book-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: make test CLAIMS=--claims

  build:
    if: github.event_name != 'pull_request' && github.ref == 'refs/heads/main'
    needs: test
    runs-on: ubuntu-latest
    timeout-minutes: 45
    permissions:
      contents: write # for the branch that Colab opens
    env:
      REPO: ${{ github.repository }}
      BRANCH: published-notebooks
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Write this repository's address into the notebooks
        run: make colab
      - uses: actions/cache@v6
        with:
          path: build/book-cache
          key: book-${{ github.sha }}
          restore-keys: book-
      - run: make book
      - name: Push the notebooks that the Open in Colab buttons lead to
        run: |
          git -c user.name="$GITHUB_ACTOR" -c user.email="$GITHUB_ACTOR@users.noreply.github.com" \
            commit --all --allow-empty --message "Write the address into the notebooks"
          git push --force origin "HEAD:refs/heads/$BRANCH"
      - uses: actions/upload-pages-artifact@v5
        with:
          path: build/book

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v5
