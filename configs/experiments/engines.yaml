# paillier's traffic a row does not grow with the rows, but it computes far more.
title: Preparing 40 columns with each engine
job: join
fixed: {client.join.flow: shuffled, columns: 40, batch: 40}
sweep:
  rows: [100, 300, 1000]
  provider.join.shuffle: [switching, paillier]
  link: [{round_trip_ms: 0}, {mbit: 100, round_trip_ms: 40}]
plot: {x: rows, y: [prepare.wall_s, prepare.bytes], log_x: true, log_y: true}
