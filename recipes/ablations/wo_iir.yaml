# The same as: mmea fit --recipe umaea --losses.iir null
extends: ../umaea.yaml
description: UMAEA without the loss on the Transformer's outputs.

losses:
  iir: null
