site_name: ffx
site_dir: build/site
use_directory_urls: false  # so that the site also opens from disk

theme:
  name: material
  font: false  # the site makes no requests to other hosts
  features: [content.code.copy, navigation.sections]

# Adds the README as the home page, the files that pages link to, and the API reference.
hooks: [scripts/mkdocs_hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options:
              warn_missing_types: false  # the signature gives the types
              warn_unknown_params: false  # it rejects "left, right:"; a test checks the names
            docstring_section_style: list
            extensions: [scripts/griffe_shared_entries.py]
            filters: ["!^_", "^__call__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

not_in_nav: /repository/

nav:
  - Home: index.md
  - Getting started: [install.md, tutorial.md, glossary.md]
  - Depth from your sensors: [calibrate.md, rigs.md, tof.md, phones.md, sequences.md, recordings.md, temporal.md, checks.md, models.md, own_models.md]
  - Training: [adapt.md, nerf.md, labels.md, training.md, evaluation.md, simulation.md, rendering.md]
  - Interfaces: [api.md, cli.md, ops.md, export.md, conventions.md, formats.md]
  - Background: [method.md, papers.md, architecture.md, benchmarks.md, speed.md]
  # One page for each public package. tests/test_docstrings.py checks the same ones.
  - API reference:
      - reference/ffx.md
      - reference/ffx.adaptation.md
      - reference/ffx.boards.md
      - reference/ffx.evaluation.md
      - reference/ffx.export.md
      - reference/ffx.io.md
      - reference/ffx.labels.md
      - reference/ffx.models.md
      - reference/ffx.nerf.md
      - reference/ffx.ops.md
      - reference/ffx.photos.md
      - reference/ffx.rectification.md
      - reference/ffx.rendering.md
      - reference/ffx.sequences.md
      - reference/ffx.sim.md
      - reference/ffx.tof.md
      - reference/ffx.training.md
