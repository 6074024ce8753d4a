name: evidence_text
description: The evidence matcher, with names and attribute values as well.
citation: ''
published: {}
plugins: []
protocol: strict
seed: 0
epoch_scale: 1.0
validate_every: 10
width: 300
data:
  own:
    left_reader: null
    right_reader: null
    left_images: null
    right_images: null
    image_features:
      use: pictures
      model: facebook/dinov2-small
      size: null
      placeholder: 10
      device: auto
    left: examples/countries/atlas.ttl
    right: examples/countries/laender.csv
  rejected: 0
featurizers: {}
encoders: {}
imputers: {}
fusions: {}
losses: {}
weightings: {}
stages: {}
schedule:
  use: staged
  start_from: null
  start_links: 6000
backend:
  use: torch
matcher:
  use: evidence
  sources:
    neighbours:
      use: squares
    walks:
      use: walks
      reach: 48
    relations:
      use: relations
    attributes:
      use: attributes
    translator:
      use: translator
      tokens: 1024
      ridge: 8.0
      attributes: true
    pictures:
      use: vectors
      features:
        use: images
      width: 256
    names:
      use: names
    words:
      use: words
    values:
      use: values
      names: false
  candidates: 40
  hidden: 0.25
  rounds: 25
  final_rounds: 3
