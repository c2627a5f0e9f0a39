"""From a file or a data frame to chunks of cells."""
