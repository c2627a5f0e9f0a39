# How far training on shares ends from the plaintext optimum. The bound is 1e-4.
title: Training on shares against the plaintext optimum
job: train
repeats: 3
fixed: {rows: 30000, client_columns: 3, overlap: 1, exact: true}
sweep:
  batch: [300, 3000, 30000]
  columns: [5, 20, 50]
plot: {x: batch, y: [log_loss_gap, train.wall_s], log_x: true, log_y: true}
