site_name: bayeskern
site_description: Sparse Bayesian kernel models in Python
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions: [tables, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            extensions: [docs/api_hooks.py]
            show_source: false
            show_root_heading: true
            show_root_full_path: true
            show_bases: false
            heading_level: 3
            inherited_members: true
            # Fitted attributes stand in their class's own docstring.
            filters: ["!^_", "!_$"]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Getting started: index.md
  - Models:
      - Estimators: estimators.md
      - Selecting variables: selection.md
      - Gaussian processes: gaussian-processes.md
      - Kernels: kernels.md
      - Engines and priors: engines.md
      - Likelihoods: likelihoods.md
      - What the defaults do: defaults.md
      - Custom models: custom-models.md
      - Classical kernel methods: classical.md
      - Sparse codes and reduction: reduction.md
  - Judging models:
      - Comparing: comparing.md
      - Checking the evidence: checking.md
      - Method studies: studies.md
      - Plots: plots.md
  - Using models:
      - Command line: command-line.md
      - Data files: files.md
      - Saving: saving.md
      - Decisions: decisions.md
      - Forecasting: forecasting.md
  - Reference:
      - Mathematics: mathematics.md
      - Moving from other packages: migrating.md
      - Limits and scale: limits.md
      - Benchmarks: benchmarks.md
      - API: api.md
      - Architecture: architecture.md
exclude_docs: "*.py"
