# Preparing is paid once, and each session adds a little.
title: Prepare 200,000 x 20, then sessions of 10,000 ids
job: join
fixed: {rows: 200000, columns: 20, batch: 10000}
sweep:
  sessions: [1, 10, 25, 50]
plot: {x: sessions, y: [total.wall_s, total.bytes]}
