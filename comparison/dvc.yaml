# dvc repro comparison/dvc.yaml
# The project's facts under three methods. The store shares its statistics and rounds with the main pipeline.
stages:
  compare:
    wdir: ..
    cmd: factwright compare default specedit tailoredke --out comparison/results
    deps:
      - data/stamps/facts.json
      - data/stamps/rephrasings.json
      - data/stamps/rounds.json
      - data/stamps/evaluation.json
      - data/statistics
    params:
      - params.yaml:
    outs:
      # Were it cached, `dvc pull` would fail in every project that has not run this stage.
      - comparison/results:
          cache: false
