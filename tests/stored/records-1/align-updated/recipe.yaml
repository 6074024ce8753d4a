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
    left: crm.csv
    right: shop.csv
  rejected: 0
