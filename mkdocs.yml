site_name: keras-lipconv
theme: readthedocs
hooks: [docs/hooks.py]
exclude_docs: "*.py"
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: google
            docstring_options: {warnings: false}
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
nav:
  - Getting started: index.md
  - Train, predict and fine-tune: python.md
  - Layers: layers.md
  - Models and recipes: models.md
  - Certificates: certificates.md
  - Beyond one label per image: jobs.md
  - Proofs: proofs.md
  - Departures from the COCK paper: paper.md
  - Data: data.md
  - Runs and reports: runs.md
  - Tuning and scale-out: tuning.md
  - Export: export.md
  - Coming from deel-lip: deel-lip.md
  - Speed: speed.md
  - Speed results: results/speed.md
  - Speed by shape: results/shapes.md
  - The papers' experiments: experiments.md
  - Experiment results: results/experiments/index.md
  - Measurements: measurements.md
  - Commands: commands.md
  - API: api.md
  - Contributing: contributing.md
