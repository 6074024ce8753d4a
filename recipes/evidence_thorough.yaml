# mmea fit --recipe evidence_thorough --data.source DBP15K/zh_en
extends: evidence
description: The evidence matcher with two more costly forecasts. They help a little on dense graphs, in twice the time.
matcher:
  sources:
    analogies: analogies
    translator: {use: translator, tokens: 3000}
