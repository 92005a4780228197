site_name: stanflow
site_description: One plain Stan program and one table in; the Bayesian workflow and a report out.
site_dir: out/docs
use_directory_urls: false  # so that the pages open from a folder; the search needs a server
exclude_docs: "*.py"
strict: true
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # Pygments colours the code, so a page asks nothing of another host
  navigation_depth: 2
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Start: index.md
  - tutorial.md
  - How to:
      - how-to/own-program.md
      - how-to/groups.md
      - how-to/warnings.md
      - how-to/choose.md
      - how-to/predict.md
      - how-to/paper.md
  - Guides:
      - report.md
      - advice.md
      - watching.md
      - effects.md
      - forecasts.md
      - simulation.md
      - comparing.md
      - evidence.md
      - calibration.md
      - methods.md
      - library.md
      - course.md
      - book.md
  - Reference:
      - api.md
      - signatures.md
      - commands.md
      - data.md
      - files.md
      - formulas.md
      - deriving.md
      - mending.md
      - saved-fits.md
      - toolchain.md
      - performance.md
      - architecture.md
