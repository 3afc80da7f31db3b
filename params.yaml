# Every setting is described in docs/settings.md. null means the default, which may follow the model.
model:
  name: openai-community/gpt2
facts:
  source: data/sample_facts.json
  limit: null
corpus:
  source: self
  tokens: null

method: default
layers: null
window: null
round_size: 100
rephrase:
  count: null
  model: null
  endpoint: null
contexts:
  seed: 0
targets:
  schedule: fast
solve:
  strength: null
fusion:
  alpha: 2
guard:
  enabled: true
  max_ratio: 1.5
  questions: null
  set_aside: 0
evaluation:
  generation_facts: 0

# No stage depends on these, so changing them recomputes nothing.
hardware:
  device: auto
  workers: 0
