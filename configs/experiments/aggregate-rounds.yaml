# Owners with enough rows upload once. Smaller ones take further rounds, and end even nearer to the pooled fit.
title: Aggregated models against the pooled plaintext fit
job: aggregate
fixed: {columns: 10}
sweep:
  rows: [200, 1000, 5000, 20000]
  parties: [3, 6]
plot: {x: rows, y: [rounds_taken, coefficient_gap], log_x: true}
