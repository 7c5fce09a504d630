site_name: jaxrfde
site_dir: build/site
theme:
  name: readthedocs
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
nav:
  - Start: index.md
  - Jobs:
      - tables.md
      - rules.md
      - groups.md
      - databases.md
      - synthetic.md
      - privacy.md
      - compare.md
      - intervals.md
      - gaps.md
      - outliers.md
      - simulators.md
  - Arrays:
      - fit.md
      - forests.md
      - destructors.md
      - inputs.md
      - grids.md
      - research.md
      - questions.md
      - scale.md
  - Around a model:
      - saving.md
      - libraries.md
      - cli.md
  - Evidence:
      - performance.md
      - papers.md
      - data.md
  - Reference:
      - limits.md
      - api.md
      - architecture.md
