site_name: keras-lipconv
theme: readthedocs
exclude_docs: "*.py"
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Getting started: index.md
  - Concepts: concepts.md
  - Tasks:
      - tasks/images.md
      - tasks/few-labels.md
      - tasks/own-model.md
      - tasks/search.md
      - tasks/compress.md
      - tasks/deployment.md
      - tasks/tables.md
      - tasks/signals.md
      - tasks/segmentation.md
      - tasks/other-jobs.md
  - Reference:
      - reference/layers.md
      - reference/models.md
      - reference/cifar10.md
      - reference/certificates.md
      - reference/data.md
      - reference/samples.md
      - reference/tables.md
      - reference/teachers.md
      - reference/runs.md
      - reference/devices.md
      - reference/commands.md
      - reference/deel-lip.md
  - API:
      - reference/api/index.md
      - reference/api/attacks.md
      - reference/api/callbacks.md
      - reference/api/certification.md
      - reference/api/constraints.md
      - reference/api/data.md
      - reference/api/initializers.md
      - reference/api/layers.md
      - reference/api/losses.md
      - reference/api/metrics.md
      - reference/api/models.md
      - reference/api/optimizers.md
      - reference/api/tuning.md
  - Evidence:
      - evidence/measurements.md
      - evidence/speed.md
      - results/speed.md
      - results/shapes.md
      - evidence/proofs.md
      - evidence/local.md
      - evidence/paper.md
      - evidence/experiments.md
      - results/experiments/index.md
  - Contributing: contributing.md
