# `mkdocs build` writes the manual to site/, and `mkdocs serve` previews it. Both need the `docs` extra.
site_name: tfcffi
site_description: TensorFlow's runtime without TensorFlow's Python
use_directory_urls: false  # So that the pages can be read straight from the disk.
strict: true

validation:
  nav:
    omitted_files: warn
    absolute_links: warn
  links:
    absolute_links: warn
    anchors: warn
    unrecognized_links: warn

nav:
  - Home: index.md
  - installation.md
  - models.md
  - fast-models.md
  - scoring.md
  - command-line.md
  - Tensors and graphs:
      - tensors.md
      - functions.md
      - gradients.md
      - graphs.md
  - Train and fine-tune:
      - training.md
      - fine-tuning.md
      - data.md
  - Export and save: saving.md
  - from-tensorflow.md
  - Devices and extensions:
      - runtime.md
      - devices.md
      - clusters.md
      - filesystems.md
      - extending.md
      - monitoring.md
  - API reference:
      - reference/index.md
      - reference/models.md
      - reference/loaded-objects.md
      - reference/tensors.md
      - reference/dtypes.md
      - reference/creation.md
      - reference/elementwise.md
      - reference/manipulation.md
      - reference/reductions.md
      - reference/linalg.md
      - reference/fft.md
      - reference/nn.md
      - reference/optimizers.md
      - reference/gradients.md
      - reference/data.md
      - reference/functions.md
      - reference/ops.md
      - reference/graphs.md
      - reference/sessions.md
      - reference/contexts.md
      - reference/devices.md
      - reference/filesystems.md
      - reference/extensions.md
      - reference/monitoring.md
      - reference/errors.md
      - reference/low-level.md
  - About:
      - Performance: performance.md
      - Graph optimisation: optimization.md
      - Architecture: architecture.md
      - C API coverage: coverage.md
      - Changelog: changelog.md

theme:
  name: material
  font: false  # The site loads nothing from other hosts.
  features:
    - content.code.copy
    - navigation.footer
    - navigation.indexes
    - navigation.top
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [manual.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 4
      # GitHub's rule for anchors, so that a link to a section works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

hooks: [tools/manual/repository_pages.py]
watch: [README.md, CHANGELOG.md, tfcffi]

plugins:
  - search:
      separator: '[\s\-.,()]+'  # So that "score" finds `SavedModel.score`.
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [tools/manual/docstrings.py]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            line_length: 80
            merge_init_into_class: true
            members_order: source
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_source: false
