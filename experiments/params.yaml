# What the experiments run on. A source may be any that `factwright edit` takes; paths start from this folder.
data:
  counterfact: multi_counterfact
  zsre: zsre
  # CounterFact records outside the first 2,000, for tuning. Put them here.
  counterfact_dev: ../data/counterfact_dev.json
  similar_subjects: ../data/similar_subjects.json
  # Yao et al.'s portability sets have no address to download from by name. Put them here.
  counterfact_one_hop: ../data/portability/counterfact_portability_gpt4.json
  zsre_one_hop: ../data/portability/zsre_mend_eval_portability_gpt4.json
  counterfact_subject_alias: ../data/portability/counterfact_subject_replace.json
  zsre_inverse_relation: ../data/portability/zsre_inverse_relation.json

settings:
  corpus.source: wikipedia
  evaluation.references: attribute_snippets
  guard.enabled: false
  baseline.records: [counterfact, zsre]

# `counts` says which of an experiment's two sets of fact counts a size takes.
sizes:
  gpt2:
    counts: small
    settings: {model.name: openai-community/gpt2, corpus.tokens: 100000, evaluation.generation_facts: 50}
  gpt2-medium:
    counts: small
    settings: {model.name: openai-community/gpt2-medium, corpus.tokens: 100000}
  smollm2:
    counts: small
    settings: {model.name: HuggingFaceTB/SmolLM2-360M-Instruct, corpus.tokens: 100000}
  gpt2-xl:
    counts: paper
    settings: {model.name: openai-community/gpt2-xl, targets.schedule: reference, evaluation.generation_facts: 2000}
  gpt-j:
    counts: paper
    settings: {model.name: EleutherAI/gpt-j-6b, targets.schedule: reference, evaluation.generation_facts: 2000}
  llama-3:
    counts: paper
    settings: {model.name: meta-llama/Meta-Llama-3-8B, targets.schedule: reference, evaluation.generation_facts: 2000}
  llama-2:
    counts: paper
    settings: {model.name: meta-llama/Llama-2-7b-hf, targets.schedule: reference, evaluation.generation_facts: 2000}
