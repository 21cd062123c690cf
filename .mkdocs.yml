site_name: batchtree
theme:
  name: material
  font: false
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
nav:
  - index.md
  - concepts.md
  - ragged.md
  - packed.md
  - collating.md
  - lists.md
  - replay.md
  - jit.md
  - frameworks.md
  - classes.md
  - looking.md
  - Files and scale:
      - files.md
      - datasets.md
      - arrow.md
      - distributed.md
  - limits.md
  - performance.md
  - migrating.md
  - architecture.md
  - reference.md
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
