# mmea fit --recipe umaea_fast --data.source DBP15K/zh_en --protocol paper
extends: umaea.yaml
description: UMAEA's parts on a short schedule, with steps that suit large graphs.

validate_every: 1000  # only at the end of a stage, since ranking all entities costs more than its epochs
encoders:
  structure: {sparse: true, fanout: 32}
fusions:
  entity: {inner: 64}
stages:
  1: {epochs: 24, least_steps: 72, batch_size: 1500, group_size: 512, rate: 3.5e-3}
  2-1: {epochs: 8, least_steps: 24, batch_size: 1500, group_size: 512, rate: 1.0e-2}
  2-2: {epochs: 10, least_steps: 30, batch_size: 1500, group_size: 512, rate: 1.0e-3}
