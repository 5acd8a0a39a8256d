site_name: monai_fmri
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_root_heading: true
            merge_init_into_class: true
            heading_level: 3
nav:
  - index.md
  - tutorial.md
  - Jobs:
      - data.md
      - spaces.md
      - decoding.md
      - transfer.md
      - outcome.md
      - prognosis.md
      - clusters.md
      - sharing.md
      - transforms.md
      - python.md
      - haxby.md
  - Reference:
      - settings.md
      - evaluation.md
      - papers.md
      - benchmarks.md
      - architecture.md
      - troubleshooting.md
      - api.md
