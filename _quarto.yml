# `nbdev-docs` builds the site into _docs/. It reads this file through the link nbs/_quarto.yml,
# so the paths below are relative to nbs/.
project:
  type: website
  output-dir: _docs
  resources: [katex/]

lang: en-GB

format:
  html:
    theme: [default, book.scss]
    html-math-method:
      method: katex
      # KaTeX 0.19.6, unchanged: its script, its style sheet and its woff2 fonts.
      url: /katex/
    include-in-header: book.html
    tbl-colwidths: false
    highlight-style: a11y
    toc: true
    toc-depth: 3
    code-copy: hover
    grid:
      sidebar-width: 290px
      body-width: 860px
      margin-width: 220px

website:
  title: selectlit
  description: Choosing the regressors of a model, as a textbook and a Python package
  page-navigation: true
  bread-crumbs: false
  search:
    location: sidebar
    type: overlay
  sidebar:
    style: docked
    collapse-level: 2
    contents:
      - href: index.ipynb
        text: A tour
      - notation.ipynb
      - section: "I. The question"
        contents:
          - 01_two_decisions.ipynb
          - 02_at_stake.ipynb
      - section: "II. Criteria and searches"
        contents:
          - 03_criteria.ipynb
          - 04_search.ipynb
          - 05_nested_addition.ipynb
          - 06_leamer.ipynb
          - 07_model_averaging.ipynb
          - 08_cross_validation.ipynb
          - 09_best_subset.ipynb
      - section: "III. Other models, other rivals"
        contents:
          - 10_likelihood.ipynb
          - 11_shrinkage.ipynb
      - section: "IV. After selection"
        contents:
          - 12_after_selection.ipynb
          - 13_controls.ipynb
          - 14_dependent_rows.ipynb
          - 15_case_studies.ipynb
      - section: Reference
        contents:
          - auto: "api/*.ipynb"
      - section: In practice
        contents:
          - coming_from.ipynb
          - saved_models.ipynb
          - speed.ipynb
          - limits.ipynb
          - references.ipynb
      - section: How it works
        contents:
          - auto: engine
          - auto: interface
