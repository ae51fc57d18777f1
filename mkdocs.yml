site_name: capsx
site_description: Explain capsule networks, and measure how far each explanation can be trusted
strict: true
use_directory_urls: false # so that site/index.html also works from disk
extra_css: [tables.css]
hooks: [docs/root_pages.py]
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: { permalink: true }
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            separate_signature: true
            members_order: source
            merge_init_into_class: true
            extensions: [griffe_sphinx] # reads the #: comments on attributes

nav:
  - Overview: index.md
  - Guides:
      - tutorial.md
      - own-model.md
      - keras.md
      - explaining.md
      - data.md
      - signals-and-volumes.md
      - labels.md
      - training.md
      - folds.md
      - inspecting.md
      - ranking.md
      - benchmarking.md
      - cluster.md
      - reports.md
      - paper.md
      - devices.md
      - troubleshooting.md
  - Write a plugin:
      - plugins/index.md
      - plugins/explainer.md
      - plugins/metric.md
      - plugins/architecture.md
      - plugins/dataset.md
      - plugins/analysis.md
  - Concepts:
      - concepts.md
      - explainers.md
      - metrics.md
      - statistics.md
  - Measurements:
      - choosing.md
      - routing.md
      - reproduction.md
      - speed.md
  - Reference:
      - api.md
      - data-formats.md
      - formats.md
      - code-map.md
      - changelog.md
