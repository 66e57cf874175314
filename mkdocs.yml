site_name: fabneso_plus
theme: readthedocs
# A broken link or anchor, or a page that is not listed here, fails the build.
strict: true
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
nav:
  - index.md
  - tutorial.md
  - How to:
      - config.md
      - reading-files.md
      - analysed-outputs.md
      - priors.md
      - experiments.md
      - runs.md
      - reuse.md
      - machines.md
      - python.md
      - figures.md
      - coming-from-fabneso.md
  - Methods:
      - designs.md
      - sensitivity.md
      - emulators.md
      - hard-outputs.md
      - jumps-and-many-inputs.md
      - sequential-design.md
      - history-matching.md
      - calibration.md
      - fields.md
      - assimilation.md
      - fidelities.md
      - reliability.md
      - optimisation.md
  - Reference:
      - tasks.md
      - config-keys.md
      - python-objects.md
      - formats.md
      - benchmarks.md
      - architecture.md
