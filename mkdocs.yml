# scripts/docs builds or serves this site.
site_name: ctxwire
site_description: Let the microservices behind an API gateway share one LLM conversation.
# So that the built pages also open from the disk.
use_directory_urls: false
hooks: [scripts/mkdocs_hooks.py]
watch: [src, examples, README.md, CHANGELOG.md, CONTRIBUTING.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # Material's fonts would come from Google.
  font: false
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light mode}
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]

extra_css: [site.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 4
      # The anchors that GitHub makes, so that a link works in the repository too.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Getting started:
          - concepts.md
          - demo.md
          - testing.md
      - Holding a conversation:
          - conversations.md
          - live.md
          - formats.md
      - Connecting services:
          - propagation.md
          - integrations.md
          - agents.md
      - Building prompts:
          - prompts.md
          - recall.md
          - policies.md
          - search.md
      - Using tools:
          - tool-results.md
          - compression.md
          - queues.md
      - Storing conversations:
          - storage.md
          - lifecycle.md
      - Using the servers:
          - gateway.md
          - chat.md
          - history.md
          - responses.md
          - context-server.md
      - Debugging:
          - inspector.md
          - snapshots.md
          - observability.md
      - Running in production:
          - operations.md
          - security.md
          - docker.md
  - Reference:
      - Python API: api.md
      - Command line: cli.md
      - errors.md
      - wire-format.md
      - format.md
      - benchmarks.md
      - Changelog: repository/CHANGELOG.md
      - Contributing: repository/CONTRIBUTING.md
