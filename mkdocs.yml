site_name: bayeskern
site_description: Sparse Bayesian kernel models in Python
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions: [tables, pymdownx.superfences]
plugins:
  - search
  - mkdocs-jupyter:
      notebook_dirs: {notebooks: notebooks}
      include: ["*.ipynb"]
      no_prompt: true
      ignore_h1_titles: true
      cache: false
      # They hold no TeX, so readers need fetch no MathJax.
      mathjax_version: 2
      custom_mathjax_url: "data:,"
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
hooks: [docs/hooks.py]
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
  - Notebooks:
      - Overview: notebooks/README.md
      - A first RVM: notebooks/01_first_rvm.ipynb
      - Comparing kernels: notebooks/02_comparing_kernels.ipynb
      - Posterior diagnostics: notebooks/03_posterior_diagnostics.ipynb
      - The validation study: notebooks/04_validation_study.ipynb
      - Classification: notebooks/05_classification.ipynb
      - Several outputs: notebooks/06_multi_output.ipynb
      - A time series: notebooks/07_time_series.ipynb
      - Sparse linear models: notebooks/08_sparse_linear.ipynb
      - Noise, and your own model: notebooks/09_your_own_model.ipynb
      - Novelty detection: notebooks/10_novelty_detection.ipynb
      - A randomised trial: notebooks/11_randomised_trial.ipynb
  - Reference:
      - Mathematics: mathematics.md
      - Moving from other packages: migrating.md
      - Limits and scale: limits.md
      - Benchmarks: benchmarks.md
      - API: api.md
      - Architecture: architecture.md
exclude_docs: "*.py"
