site_name: capsx
site_description: Explain capsule networks, and measure how far each explanation can be trusted
strict: true
use_directory_urls: false # so that site/index.html also works from disk
extra_css: [tables.css]
hooks: [docs/home_page.py]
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
  - index.md
  - tutorial.md
  - Use:
      - concepts.md
      - explaining.md
      - own-model.md
      - metrics.md
      - inspecting.md
      - robustness.md
      - ranking.md
      - folds.md
      - training.md
      - backbones.md
      - devices.md
      - data.md
      - pixel-range.md
      - listings.md
      - image-files.md
      - benchmarking.md
      - reports.md
      - troubleshooting.md
  - Evidence:
      - choosing.md
      - known-evidence.md
      - routing.md
      - reproduction.md
      - speed.md
  - Extend:
      - plugins/index.md
      - plugins/explainer.md
      - plugins/metric.md
      - plugins/router.md
      - plugins/architecture.md
      - plugins/dataset.md
      - plugins/hook.md
      - toolkit.md
  - Reference:
      - api.md
      - formats.md
      - code-map.md
