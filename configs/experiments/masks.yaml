# An aes correction grows with the columns, and an lwr correction does not.
title: Traffic of a session with 50 matches
job: join
fixed: {client.join.flow: shuffled, rows: 200, batch: 100, overlap: 0.5}
sweep:
  columns: [10, 100, 1000, 4000, 10000]
  provider.join.mask: [aes, lwr]
plot: {x: columns, y: [join.bytes, join.wall_s], log_x: true, log_y: true}
