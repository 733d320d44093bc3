site_name: eqloader
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            filters: ["!^_", "^__call__$", "^__len__$"]
            docstring_options:
              warn_missing_types: false
nav:
  - index.md
  - padding.md
  - sources.md
  - stores.md
  - remote.md
  - getting-data-in.md
  - tables.md
  - command-line.md
  - images.md
  - recipes.md
  - gpu.md
  - transforms.md
  - sampling.md
  - sequences.md
  - sharding.md
  - prefetch.md
  - migrating.md
  - performance.md
  - architecture.md
  - api.md
