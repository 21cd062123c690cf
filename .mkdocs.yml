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
  - tutorial.md
  - Tasks:
      - rl.md
      - replay.md
      - language.md
      - vision.md
      - frameworks.md
      - looking.md
  - How it works:
      - concepts.md
      - collating.md
      - ragged.md
      - packed.md
      - arrays.md
      - functions.md
      - lists.md
      - jit.md
      - classes.md
  - Files and scale:
      - files.md
      - datasets.md
      - arrow.md
      - distributed.md
  - migrating.md
  - changelog.md
  - limits.md
  - performance.md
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
