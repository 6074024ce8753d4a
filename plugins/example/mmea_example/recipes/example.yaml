# mmea fit --recipe example
extends: mclea
description: MCLEA with one part of each kind taken from the example plugin.

encoders:
  image: perceptron
imputers:
  image: placeholder
fusions:
  global: gate
losses:
  pull: {use: pull, scale: 0.5}
schedule: {use: restarts, cycles: 2}
stages:
  1: {epochs: 100}
