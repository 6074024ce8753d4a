# The same as: mmea fit --recipe umaea --imputers.image random_normal --stages.2-1 '{train: null, rate: 2.0e-4}'
extends: ../umaea.yaml
description: UMAEA trained for as long, with random vectors in place of CMMI's.

imputers:
  image: random_normal
stages:
  2-1: {train: null, rate: 2.0e-4}  # with no imputer to train, these epochs go to the rest
