# dvc repro experiments/dvc.yaml:run@table2-gpt2
stages:
  run:
    matrix:
      experiment: [table1, table2, table3, table4, table5, figure1, figure3]
      size: [gpt2, gpt2-xl, gpt-j, llama-3]
    cmd: factwright experiment ${item.experiment}.yaml --size ${item.size} --out results/${item.experiment}-${item.size}
    # The store knows what has changed, the content of local sources included, and recomputes nothing else.
    always_changed: true
    deps:
      - ${item.experiment}.yaml
      - params.yaml
    outs:
      - results/${item.experiment}-${item.size}
