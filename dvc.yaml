stages:
  # Checks params.yaml, pins its models, fingerprints the files that it names, and takes pulled work into the store.
  stamp:
    cmd: factwright stage stamp
    always_changed: true
    outs:
      - data/stamps/facts.json
      - data/stamps/rephrasings.json
      - data/stamps/statistics.json
      - data/stamps/rounds.json
      - data/stamps/evaluation.json

  facts:
    cmd: factwright stage facts
    deps:
      - data/stamps/facts.json
    params:
      - facts
    outs:
      - data/facts

  # Its table is empty unless the method rephrases.
  rephrase:
    cmd: factwright stage rephrase
    deps:
      - data/facts
      - data/stamps/rephrasings.json
    params:
      - rephrase
    outs:
      - data/rephrasings.parquet
      - data/replies
      - data/timings/rephrase.json

  statistics:
    cmd: factwright stage statistics
    deps:
      - data/stamps/statistics.json
    params:
      - model
      - corpus
      - layers
    outs:
      - data/statistics
      - data/timings/statistics.json

  edit:
    cmd: factwright stage edit
    deps:
      - data/facts
      - data/rephrasings.parquet
      - data/statistics
      - data/stamps/rounds.json
    params:
      - model
      - method
      - layers
      - window
      - rephrase
      - round_size
      - contexts
      - targets
      - solve
      - fusion
      - guard
    outs:
      - data/rounds
      - data/edit
      - data/plots/rounds.csv
      - data/timings/edit.json

  evaluate:
    cmd: factwright stage evaluate
    deps:
      - data/edit
      - data/statistics/text
      - data/stamps/evaluation.json
      - data/timings/rephrase.json
      - data/timings/statistics.json
      - data/timings/edit.json
    params:
      - evaluation
    outs:
      - data/scores
      - data/evaluation
      - data/plots/metrics.csv

  # Until it runs, data/run holds the last good model.
  publish:
    cmd: factwright stage publish
    deps:
      - data/edit
      - data/evaluation
    outs:
      - data/run/patch.safetensors
      - data/run/facts.parquet
      - data/run/rephrasings.parquet
      - data/run/rounds.parquet
      - data/run/set_aside.parquet
      - data/run/run.json
      - data/run/cases.parquet
      - data/run/retention.parquet
      - data/run/report.html
    metrics:
      - data/run/metrics.json

plots:
  - damage:
      title: Perplexity after each round, over the unedited model's
      x: total_facts
      y:
        data/plots/rounds.csv: perplexity_ratio
  - data/plots/metrics.csv:
      title: Before and after
      template: bar_horizontal
      x: percent
      y: metric
