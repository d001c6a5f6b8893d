site_name: gputrees
site_dir: build/site
strict: true
exclude_docs: "*.py"
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # The estimators' docstrings and signatures are completed when they are imported.
            force_inspection: true
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warnings: false }
            filters: ["!^_", "!_$", "!^set_.*_request$"]
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Learn: [start.md, auto.md, guide.md, boosting.md, recipes.md, forests.md]
  - Data: [tables.md, reading.md, cli.md]
  - Explain: [explain.md, tour.md]
  - Deploy: [files.md, serving.md, machines.md, dask.md]
  - Compare: [xgboost-lightgbm.md, differences.md, works-with.md, performance.md]
  - API reference:
      [api/auto.md, api/boosting.md, api/forests.md, api/trees.md, api/unsupervised.md, api/functions.md, api/dask.md]
  - Internals: [architecture.md, cuda.md, format.md]
