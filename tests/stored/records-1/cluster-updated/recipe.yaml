name: evidence_text
description: The evidence matcher, with names and attribute values as well.
citation: ''
published: {}
plugins: []
seed: 0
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
      tables: false
    words:
      use: words
    text:
      use: text
    values:
      use: values
      names: true
    classes:
      use: classes
  candidates: 40
  hidden: 0.25
  rounds: 25
  final_rounds: 3
data:
  clusters:
    left_key: null
    left_encoding: null
    types: {}
    ignore: []
  clean: []
  rejected: 0
