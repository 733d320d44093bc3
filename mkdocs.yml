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
  - Get started:
      - Home: index.md
      - loaders.md
      - resuming.md
      - migrating.md
  - Get data in:
      - sources.md
      - user-code.md
      - getting-data-in.md
      - templates.md
      - tables.md
      - shards.md
      - stores.md
  - Train:
      - training.md
      - padding.md
      - sampling.md
      - transforms.md
      - images.md
      - recipes.md
      - audio.md
      - video.md
      - sequences.md
  - Scale:
      - prefetch.md
      - sharding.md
      - gpu.md
      - remote.md
      - performance.md
  - Reference:
      - api.md
      - command-line.md
      - store-format.md
      - changelog.md
      - architecture.md
