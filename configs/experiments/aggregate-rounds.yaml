# One upload ranks nearly as well as the optimum. Further rounds reach it.
title: Aggregated models against the pooled plaintext optimum
job: aggregate
fixed: {rows: 2000, columns: 10}
sweep:
  cloud.aggregate.rounds: [1, 2, 4, 6, 8]
  parties: [3, 6]
plot: {x: cloud.aggregate.rounds, y: [log_loss_gap, aggregate.wall_s], log_y: true}
