# Every setting is described in docs/settings.md. An empty section takes its defaults.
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
round_size: 100
contexts:
  seed: 0
targets:
  schedule: fast
solve:
  strength: 2000
fusion:
  alpha: 2
guard:
  enabled: true
  max_ratio: 1.5

# No stage depends on these, so changing them recomputes nothing.
hardware:
  device: auto
