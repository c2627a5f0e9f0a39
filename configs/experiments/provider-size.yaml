# A session's cost does not depend on the provider's row count. Run it with:
#   run-party experiment configs/experiments/provider-size.yaml
title: One session of 10,000 ids, against the provider's size
job: join
repeats: 3
fixed: {columns: 20, batch: 10000, overlap: 0.5}
sweep:
  rows: [10000, 100000, 1000000]
plot: {x: rows, y: [join.wall_s, join.bytes, prepare.wall_s], log_x: true}
