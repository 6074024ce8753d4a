# mmea fit --recipe msnea_native --data.source FB15K_DB15K --protocol paper
description: MSNEA as its authors built it, with attribute values and attention over them that the image guides.
citation: Chen et al., Multi-modal Siamese Network for Entity Alignment, KDD 2022.

width: 100
featurizers:
  structure: adjacency
  image: images
encoders:
  structure: free
  image: {use: linear, start: xavier}

fusions:
  global: guided_attributes
losses:
  translation: {use: translation, modality: structure, also: [image]}
  joint: {use: inner_product, view: joint}
  modalities: {use: inner_product, view: embedding}
  facts: {use: inner_product, view: facts, raw: [facts]}

stages:
  1:
    epochs: 200
    passes:
      triples: {use: triples, copies: true, batch_size: 5000}
    batch_size: 20000  # of links, so that every step has them all
    rate: 1.0e-3
    warmup: 0
    curve: constant
    decay: 0
    clip: null
matcher: cosine
