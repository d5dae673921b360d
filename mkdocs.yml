site_name: border-hydra
use_directory_urls: false  # so that site/index.html opens from the disk
hooks: [tools/hooks.py]
watch: [README.md, conf, src]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the site loads nothing from a network
  features: [content.code.copy, navigation.footer, navigation.tabs, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: teal}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal}

extra_css: [assets/site.css]
extra:
  generator: false
  polyfills: [assets/iframe-worker.js]  # in place of the one that the offline plugin would fetch

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search:
      separator: '[\s\-,:=/()\[\]]+|\.(?!\d)'  # finds `eval_interval` in `trainer.eval_interval=500`
  - offline
  - mkdocstrings:
      enable_inventory: false
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: null
            filters: ['!^_', '^__(init|call)__$', '!^(kept|following|linked|computed|in_rewards|added|fields)$']
            heading_level: 3
            line_length: 100
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false

nav:
  - Home: README.md
  - Tutorial: [tutorial/environment.md, tutorial/log.md, tutorial/compare.md]
  - Guides:
      - Training: [agents.md, trainer.md, configuration.md, units.md, reliability.md, tracking.md, export.md]
      - Tasks: [environments.md, tasks.md, simulators.md, logs.md, datasets.md, offline.md]
      - Many runs: [sweeps.md, tuning.md, report.md, compiling.md, gpu.md]
      - Your own code: [extending.md, callbacks.md, lightning.md, hydra.md]
      - Switching: [switching.md, border.md]
  - Reference: [reference/keys.md, reference/agents.md, reference/commands.md, reference/python.md, formats.md]
  - Measured: [results.md, performance.md]
  - Project: [architecture.md, CONTRIBUTING.md, CHANGELOG.md]
