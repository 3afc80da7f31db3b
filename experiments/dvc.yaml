# dvc repro experiments/dvc.yaml:specedit@table2-gpt2
# The store knows what has changed, the content of local sources included, and recomputes nothing else.
stages:
  default:
    matrix:
      experiment: [strengths, counterfact, zsre, rounds, ablation, rephrasing]
      size: [gpt2]
    cmd: >-
      factwright experiment default-${item.experiment}.yaml --size ${item.size}
      --out results/default-${item.experiment}-${item.size}
    always_changed: true
    deps:
      - default-${item.experiment}.yaml
      - params.yaml
    outs:
      - results/default-${item.experiment}-${item.size}

  # The published methods' best strengths differ by model, so each has its own files.
  larger:
    matrix:
      experiment: [default-strengths, default]
      size: [gpt2-medium, smollm2]
    cmd: >-
      factwright experiment ${item.experiment}-${item.size}.yaml --size ${item.size}
      --out results/${item.experiment}-${item.size}
    always_changed: true
    deps:
      - ${item.experiment}-${item.size}.yaml
      - params.yaml
    outs:
      - results/${item.experiment}-${item.size}

  specedit:
    matrix:
      experiment: [table1, table2, table3, table4, table5, figure1, figure3]
      size: [gpt2, gpt2-xl, gpt-j, llama-3]
    cmd: >-
      factwright experiment specedit-${item.experiment}.yaml --size ${item.size}
      --out results/specedit-${item.experiment}-${item.size}
    always_changed: true
    deps:
      - specedit-${item.experiment}.yaml
      - params.yaml
    outs:
      - results/specedit-${item.experiment}-${item.size}

  tailoredke:
    matrix:
      experiment: [halves, table2, table4, table5, table6, portability, figure2]
      size: [gpt2, gpt-j, llama-2]
    cmd: >-
      factwright experiment tailoredke-${item.experiment}.yaml --size ${item.size}
      --out results/tailoredke-${item.experiment}-${item.size}
    always_changed: true
    deps:
      - tailoredke-${item.experiment}.yaml
      - params.yaml
    outs:
      - results/tailoredke-${item.experiment}-${item.size}
