"""Reading the files that users bring, and the data sets that can be asked for by name."""
