# mmea fit --recipe evidence --data.source DBP15K/zh_en
description: The evidence matcher on structure, relations, attribute types and pictures. It trains no embedding.
matcher:
  use: evidence
  sources:  # remove one with, for instance, --matcher.sources.pictures null
    neighbours: squares
    walks: walks
    relations: relations
    attributes: attributes
    translator: translator
    pictures: {use: vectors, features: images}
